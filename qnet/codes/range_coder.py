"""A binary range coder with adaptive probabilities. The caller's model selects each bit's context.

Each `code_*` function reads and returns a value if `decoding`, and otherwise writes and returns its
argument. A model is thus implemented once, and the encoder and the decoder cannot diverge.
"""

import math

import numpy as np

from qnet.codes.bits import bit_length, read_bits
from qnet.codes.intrinsics import i64, store_word, swap_bytes, u64
from qnet.core.arrays import Array, Bytes
from qnet.core.jit import inlined

# A context is a uint32: the probability of a one in the high bits, and its observation count in the low.
PROBABILITY_BITS = 23
_COUNT_BITS = 9
_MAX_COUNT = 2**_COUNT_BITS - 1
_MAX_WORD = u64(2**64 - 1)

# The interval's lower bound (in a decoder, the message's offset from it) and size, both uint64; the byte
# offset at which those two words start; and, in a decoder, the end of the message.
Coder = tuple[int, int, int, int]


@inlined
def pack_context(probability: int, count: int) -> int:
    return probability << _COUNT_BITS | count


@inlined
def _read_uint32(data: Bytes, byte: int, end: int) -> np.uint64:
    """Bytes from `end` on read as zero, so a message omits its trailing zeros."""
    if byte >= end:
        return u64(0)
    width = 8 * min(end - byte, 4)
    return read_bits(data, 8 * byte, width) << u64(32 - width)


@inlined
def start_encoding(begin: int) -> Coder:
    return u64(0), _MAX_WORD, begin, 0


@inlined
def start_decoding(data: Bytes, begin: int, end: int) -> Coder:
    offset = _read_uint32(data, begin, end) << u64(32) | _read_uint32(data, begin + 4, end)
    return offset, _MAX_WORD, begin, end


@inlined
def _add_with_carry(data: Bytes, byte: int, low: np.uint64, offset: np.uint64) -> np.uint64:
    """Return `low` + `offset`, and propagate any carry into the bytes written before `byte`."""
    carry = low + offset < low
    while carry:
        byte -= 1
        data[u64(byte)] += 1
        carry = data[u64(byte)] == 0
    return low + offset


@inlined
def _narrow_interval(data: Bytes, coder: Coder, offset: int, size: int, decoding: bool) -> Coder:
    low, _, byte, end = coder
    low = low - offset if decoding else _add_with_carry(data, byte, low, offset)
    if size >> u64(32):
        return low, size, byte, end
    if decoding:
        return low << u64(32) | _read_uint32(data, byte + 8, end), size << u64(32), byte + 4, end
    store_word(data, byte, swap_bytes(low))
    return low << u64(32), size << u64(32), byte + 4, end


@inlined
def code_bit(
    data: Bytes, coder: Coder, model: Array, index: int, bit: bool, decoding: bool
) -> tuple[Coder, bool]:
    """Code `bit` in the context ``model[index]``, whose probability then moves about 1/count towards it."""
    probability, count = i64(model[u64(index)] >> _COUNT_BITS), i64(model[u64(index)] & _MAX_COUNT)
    ones = (coder[1] >> u64(PROBABILITY_BITS)) * u64(probability)
    zeros = coder[1] - ones
    if decoding:
        bit = coder[0] >= zeros
    shift = bit_length(u64(count + 1))
    probability += (2**PROBABILITY_BITS - probability) >> shift if bit else -(probability >> shift)
    model[u64(index)] = pack_context(probability, min(count + 1, _MAX_COUNT))
    return _narrow_interval(data, coder, zeros if bit else u64(0), ones if bit else zeros, decoding), bit


@inlined
def code_raw(data: Bytes, coder: Coder, word: int, width: int, decoding: bool) -> tuple[Coder, np.uint64]:
    """Code the `width` lowest bits of the uint64 `word`, with a uniform distribution."""
    result = u64(0)
    while width > 0:
        step = min(width, 16)
        width -= step
        unit, mask = coder[1] >> u64(step), u64((1 << step) - 1)
        chunk = min(coder[0] // unit, mask) if decoding else (word >> u64(width)) & mask
        coder = _narrow_interval(data, coder, unit * chunk, unit, decoding)
        result = result << u64(step) | chunk
    return coder, result


@inlined
def count_ideal_bits(coder: Coder, begin: int) -> float:
    return 8 * (coder[2] - begin) + 64 - math.log2(coder[1])


@inlined
def finish_encoding(data: Bytes, coder: Coder, min_end: int) -> int:
    """Write the fewest bytes that identify the interval. Return the message's end, at least `min_end`."""
    low, size, byte, _ = coder
    omitted_mask = _MAX_WORD
    while (u64(0) - low) & omitted_mask >= size:
        omitted_mask >>= u64(8)
    store_word(data, byte, swap_bytes(_add_with_carry(data, byte, low, (u64(0) - low) & omitted_mask)))
    end = byte + 4
    while end > min_end and data[u64(end - 1)] == 0:
        end -= 1
    return end


@inlined
def is_finished(data: Bytes, coder: Coder, min_end: int) -> bool:
    """Return whether `finish_encoding` could have ended the message here: its last byte must be needed."""
    offset, size, byte, end = coder
    if end == min_end or end <= byte:
        return offset < size and (end == min_end or data[u64(end - 1)] != 0)
    return end <= byte + 4 and offset < min(size, u64(data[u64(end - 1)]) << u64(64 - 8 * (end - byte)))
