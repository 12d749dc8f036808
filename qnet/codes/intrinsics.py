"""LLVM intrinsics and unaligned memory accesses that Numba does not expose. None checks bounds."""

from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types

from qnet.core.jit import JIT_ENABLED

# Wrapping integer casts for kernels. An unsigned index avoids Numba's check for a negative index.
u64: Any = np.uint64
i64: Any = np.int64

_intrinsic: Any = numba.extending.intrinsic
_WORD = ir.IntType(64)


def _get_pointer(context: Any, builder: Any, pointee: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


@_intrinsic
def load_word(_: Any, data: Any, byte: Any) -> Any:
    """Return ``data[byte:byte + 8]`` as a little-endian uint64."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, _WORD, data, *arguments), align=1)

    return types.uint64(data, types.int64), generate_ir


@_intrinsic
def store_word(_: Any, data: Any, byte: Any, word: Any) -> Any:
    """Write `word` to ``data[byte:byte + 8]``, little-endian."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, _WORD, data, *arguments[:2]), align=1)

    return types.void(data, types.int64, types.uint64), generate_ir


@_intrinsic
def copy_four(_: Any, target: Any, offset: Any, source: Any, start: Any) -> Any:
    """``target[offset:offset + 4] = source[start:start + 4]`` as one vector move, for equal dtypes."""

    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_data_type(target.dtype), 4)
        values = builder.load(_get_pointer(context, builder, vector, source, *arguments[2:]), align=1)
        builder.store(values, _get_pointer(context, builder, vector, target, *arguments[:2]), align=1)

    signature = types.void(target, types.int64, source, types.int64)
    return (signature, generate_ir) if target.dtype == source.dtype else None


@_intrinsic
def swap_bytes(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, arguments: builder.bswap(arguments[0])


@_intrinsic
def count_leading_zeros(_: Any, word: Any) -> Any:
    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate_ir


@_intrinsic
def likely(_: Any, condition: Any) -> Any:
    """Return `condition`, with a hint to the compiler that it is usually true."""

    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        flag = ir.IntType(1)
        expect = builder.module.declare_intrinsic("llvm.expect", [flag], ir.FunctionType(flag, [flag, flag]))
        return builder.call(expect, [arguments[0], flag(1)])

    return types.boolean(types.boolean), generate_ir


if not JIT_ENABLED:  # equivalent Python implementations

    def u64(value: Any) -> np.uint64:
        return np.uint64(int(value) % 2**64)

    def i64(value: Any) -> int:
        return (int(value) + 2**63) % 2**64 - 2**63

    def load_word(data: Any, byte: int) -> np.uint64:
        return u64(int.from_bytes(data[byte : byte + 8].tobytes(), "little"))

    def store_word(data: Any, byte: int, word: np.uint64) -> None:
        data[byte : byte + 8] = np.array([u64(word)], "<u8").view(np.uint8)

    def copy_four(target: Any, offset: int, source: Any, start: int) -> None:
        target[offset : offset + 4] = source[start : start + 4]

    def swap_bytes(word: np.uint64) -> np.uint64:
        return u64(word).byteswap()

    def count_leading_zeros(word: np.uint64) -> int:
        return 64 - int(u64(word)).bit_length()

    def likely(condition: bool) -> bool:
        return condition
