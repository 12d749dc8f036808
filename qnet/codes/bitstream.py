"""Encodes and decodes single messages as `bitarray`s: the public interface to codes outside a run.

Each call starts from a zeroed model, so the adaptive code learns nothing from earlier calls.

>>> bits = encode([0, 1, -1, 2])
>>> len(bits), decode(bits).tolist(), spell([0, 1, -1, 2])
(16, [0, 1, -1, 2], ['#', '1#', '2#', '11#'])
"""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np
from bitarray import bitarray
from numpy.typing import ArrayLike

from qnet.codes.base import PADDING_BYTES, Batch, Code
from qnet.core.arrays import Ints
from qnet.core.errors import InputError
from qnet.core.validation_errors import validate_kind

CodeSpec = str | Mapping[str, Any] | Code  # a kind's name, the keys of `code:`, or an instance
BoundBatch = tuple[Batch, Callable[[], int | None]]  # a batch of one row, and its encoder or decoder

_MAX_CACHED_COUNT = 4096  # buffers for up to this many integers are reused between calls
_validate_cached: Callable[[type[Code], str], Code] = lru_cache(validate_kind)


def encode(integers: ArrayLike, code: CodeSpec = "terminator") -> bitarray:
    """Return the message for `integers`, padded to a byte boundary, exactly as a run would send it."""
    code, values = _resolve_code(code), _validate_integers(integers)
    if len(values) <= _MAX_CACHED_COUNT:
        batch, encode_row = _get_cached_batch(code, len(values), get_ident(), decoding=False)
        batch.integers[:], batch.models[:] = values, 0
    else:
        dtype = np.int32 if values.dtype == np.int32 else np.int64
        batch, encode_row = _bind_batch(code, np.require(values, dtype, ["C", "A", "W"]), decoding=False)
    encode_row()
    return bitarray(batch.data[: batch.ends[0]].tobytes(), endian="big")


def decode(message: bitarray | bytes, count: int | None = None, code: CodeSpec = "terminator") -> Ints:
    """Return the `count` integers in `message`. `count` is optional for `terminator` and `elias`."""
    code, payload = _resolve_code(code), _convert_to_bytes(message)
    if count is None and (count := code.count_integers(payload)) is None:
        raise InputError(f"code '{code.kind}' does not store the number of integers in a message; pass count")
    if operator.index(count) < 0:
        raise InputError(f"count is {count}; it must be 0 or more")
    if count <= _MAX_CACHED_COUNT:
        batch, decode_row = _get_cached_batch(code, count, get_ident(), decoding=True)
    else:
        batch, decode_row = _bind_batch(code, np.empty(count, np.int64), decoding=True)
    fits_buffer = len(payload) <= len(batch.data) - PADDING_BYTES
    if fits_buffer:
        batch.data.data[: len(payload)] = payload
        batch.ends[0], batch.models[:] = len(payload), 0
    if not fits_buffer or decode_row() != -1:
        raise InputError(
            f"cannot decode {len(payload)} bytes with count={count}, code={code.kind}: "
            "the message is corrupt, or count or code differs from the encoder's"
        )
    return batch.integers.copy() if count <= _MAX_CACHED_COUNT else batch.integers


def spell(integers: ArrayLike, code: CodeSpec = "terminator") -> list[str] | None:
    """Return each integer's codeword as text, or None if `code` has no per-integer codewords."""
    return _resolve_code(code).spell(_validate_integers(integers).tolist())


def _resolve_code(code: CodeSpec) -> Code:
    if isinstance(code, Code):
        return code
    return _validate_cached(Code, code) if isinstance(code, str) else validate_kind(Code, code)


def _validate_integers(integers: ArrayLike) -> Ints:
    values = np.asarray(integers)
    if values.ndim != 1:
        raise InputError(f"expected one row of integers, not an array of shape {values.shape}; flatten it")
    if values.dtype.kind in "ib" or not values.size or (values.dtype.kind == "u" and values.max() < 2**63):
        return values
    raise InputError(f"expected integers that fit int64, not {values.dtype} values; round and convert them")


def _convert_to_bytes(message: bitarray | bytes) -> bytes:
    if not isinstance(message, bitarray):
        return memoryview(message).tobytes()
    if len(message) % 8:
        raise InputError(f"message has {len(message)} bits, not a multiple of 8; it may be truncated")
    return bitarray(message, endian="big").tobytes()


@lru_cache(maxsize=256)
def _get_cached_batch(code: Code, count: int, thread_id: int, decoding: bool) -> BoundBatch:
    """`thread_id` is part of the cache key, so that threads do not share buffers."""
    return _bind_batch(code, np.empty(count, np.int64), decoding)


def _bind_batch(code: Code, integers: Ints, decoding: bool) -> BoundBatch:
    batch = code.allocate_batch(integers, np.array([0, len(integers)]))
    return batch, code.decoder(batch) if decoding else code.encoder(batch)
