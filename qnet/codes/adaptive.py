"""The adaptive code: selects a one-byte format, range coding or block coding for each row."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from qnet.codes import blocks, contexts, range_coder
from qnet.codes.base import Batch, BatchArrays, Code
from qnet.codes.bits import count_bytes, decode_zigzag, encode_zigzag
from qnet.codes.blocks import Scratch
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Array, Floats, Ints
from qnet.core.jit import bind_kernel, inlined, kernel
from qnet.core.kinds import NonNegativeInt

_MAX_TINY_LENGTH = 5  # a tiny row fits one byte if its zigzag indices are below _RADIX[its length]
_RADIX = np.array([1, 255, 15, 5, 3, 3])
_TINY_BITS = np.arange(_MAX_TINY_LENGTH + 1) * np.log2(_RADIX)
_RECIPROCAL = -(-(2**16) // _RADIX)  # byte * reciprocal >> 16 equals byte // radix

Layout = tuple[Ints, int]  # the offsets of the rows' models in uint32 words, and `blocks_from`


class Adaptive(Code):
    """A code that adapts to the data. All zeros take no bytes, and up to five small integers take one.

    Other rows are range-coded with a model of each coordinate's earlier messages. Very long rows, and
    long ones that are dense and homogeneous, are coded in blocks with histograms, which is far faster.
    """

    kind: str = "adaptive"

    learn_up_to: NonNegativeInt = 2**16
    """The maximum length of a range-coded row. Its model takes 4 bytes of memory per component."""
    blocks_from: Annotated[NonNegativeInt, Field(ge=64)] = 2**12
    """The minimum length at which a dense, homogeneous row is block-coded instead of range-coded."""

    def capacity(self, counts: Ints) -> Ints:
        range_bytes, block_bytes = counts * contexts.MAX_BYTES + 4, blocks.count_max_bytes(counts) + 1
        return np.maximum(range_bytes * self._has_model(counts), block_bytes * self._may_use_blocks(counts))

    def count_model_bytes(self, counts: Ints) -> Ints:
        return 4 * contexts.count_model_words(counts) * (self._has_model(counts) & (counts > 0))

    def encoder(self, batch: Batch) -> Callable[[], None]:
        return self._bind_kernel(_encode_rows, batch, batch.ideal_bits)

    def decoder(self, batch: Batch) -> Callable[[], int]:
        return self._bind_kernel(_decode_rows, batch)

    def _has_model(self, counts: Ints) -> Array:
        return counts <= max(self.learn_up_to, _MAX_TINY_LENGTH)

    def _may_use_blocks(self, counts: Ints) -> Array:
        return ~self._has_model(counts) | (counts >= self.blocks_from)

    def _bind_kernel[T](self, compiled: Callable[..., T], batch: Batch, *outputs: Floats) -> Callable[[], T]:
        """Pass None as `models` or `scratch` if no row needs it, so that Numba omits that branch."""
        counts, starts = np.diff(batch.starts), batch.model_starts
        models = batch.models[: starts[-1]].view(np.uint32) if self._has_model(counts).any() else None
        scratch = blocks.allocate_scratch(batch.integers) if self._may_use_blocks(counts).any() else None
        return bind_kernel(compiled, batch.arrays, (starts // 4, self.blocks_from), models, scratch, *outputs)


@inlined
def _pack_tiny_row(values: Ints) -> int:
    """Return 0 for an all-zero row of any length, the byte for a tiny row that fits one, or else -1."""
    if len(values) > _MAX_TINY_LENGTH:
        for i in range(len(values)):
            if values[i]:
                return -1
        return 0
    radix, packed, max_index = u64(_RADIX[len(values)]), u64(0), u64(0)
    for i in range(len(values)):
        index = encode_zigzag(values[i])
        packed, max_index = packed * radix + index, max(max_index, index)
    return i64(packed) if max_index < radix else -1


@inlined
def _unpack_tiny_row(values: Ints, packed: int) -> bool:
    """Invert `_pack_tiny_row` into `values`, and return whether `packed` is a valid byte."""
    radix, reciprocal, remainder = _RADIX[len(values)], _RECIPROCAL[len(values)], i64(packed)
    for i in range(len(values) - 1, -1, -1):
        quotient = remainder * reciprocal >> 16
        values[u64(i)], remainder = decode_zigzag(u64(remainder - quotient * radix)), quotient
    return packed > 0 and remainder == 0


@inlined
def _get_min_bytes(values: Ints) -> int:
    """Return the minimum size of a range-coded message. Shorter ones are all-zero or tiny rows."""
    return 2 if len(values) <= _MAX_TINY_LENGTH else 1


@kernel
def _encode_rows(
    arrays: BatchArrays, layout: Layout, models: Array | None, scratch: Scratch | None, ideal_bits: Floats
) -> None:
    (integers, starts, send_rounds, data, begins, ends), (model_starts, blocks_from) = arrays, layout
    end = 0
    for row in range(len(send_rounds)):
        begins[row] = ends[row] = begin = end
        ideal_bits[row] = 0
        values = integers[u64(starts[row]) : u64(starts[row + 1])]
        packed = _pack_tiny_row(values) if send_rounds[row] >= 0 else 0
        if packed == 0:
            continue
        has_model = model_starts[row] < model_starts[row + 1]
        if packed > 0:
            data[u64(begin)] = packed
            end, ideal_bits[row] = begin + 1, _TINY_BITS[len(values)]
        elif has_model and (scratch is None or len(values) < blocks_from or not blocks.is_suitable(values)):
            if models is not None:
                model = models[u64(model_starts[row]) : u64(model_starts[row + 1])]
                coder = contexts.code_row(data, range_coder.start_encoding(begin), model, values, False)
                end = range_coder.finish_encoding(data, coder, begin + _get_min_bytes(values))
                ideal_bits[row] = min(range_coder.count_ideal_bits(coder, begin), 8 * (end - begin))
        elif scratch is not None:
            position = blocks.write_row(data, begin, values, scratch)[0]
            end, ideal_bits[row] = count_bytes(position), position - 8 * begin
            if has_model:  # append a marker: no range-coded message of two or more bytes ends in a zero
                data[u64(end)] = 0
                end, ideal_bits[row] = end + 1, ideal_bits[row] + 8
        ends[row] = end


@kernel
def _decode_rows(arrays: BatchArrays, layout: Layout, models: Array | None, scratch: Scratch | None) -> int:
    (integers, starts, send_rounds, data, begins, ends), (model_starts, blocks_from) = arrays, layout
    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        values, begin, end = integers[u64(starts[row]) : u64(starts[row + 1])], begins[row], ends[row]
        min_end, is_valid = begin + _get_min_bytes(values), begin == end
        has_model = model_starts[row] < model_starts[row + 1]
        has_marker = has_model and len(values) >= blocks_from and end > min_end and data[u64(end - 1)] == 0
        if begin == end:
            for i in range(len(values)):
                values[i] = 0
        elif end < min_end:
            is_valid = _unpack_tiny_row(values, data[u64(begin)])
        elif has_model and not has_marker:
            if models is not None:
                model = models[u64(model_starts[row]) : u64(model_starts[row + 1])]
                coder = range_coder.start_decoding(data, begin, end)
                coder = contexts.code_row(data, coder, model, values, True)
                is_valid = range_coder.is_finished(data, coder, min_end)
        elif scratch is not None:
            is_valid = blocks.read_row(data, begin, end - has_marker, values, scratch)
        if not is_valid:
            return row
    return -1
