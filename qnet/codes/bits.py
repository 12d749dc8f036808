"""Writes and reads bit fields and Elias gamma codewords inside kernels.

Bytes are filled from the most significant bit, as in a default `bitarray`. Loads and stores move 64-bit
words and may reach 12 bytes past a message, which `PADDING_BYTES` allows for. A `position` counts bits
and an `end` counts bytes; readers report corrupt data by returning a position beyond `end`.
"""

import numpy as np

from qnet.codes.base import PADDING_BYTES
from qnet.codes.intrinsics import count_leading_zeros, i64, load_word, store_word, swap_bytes, u64
from qnet.core.arrays import Bytes
from qnet.core.jit import inlined

MAX_WIDTH = 56  # the maximum `width` of `write_bits` and `read_bits`
MAX_GAMMA_BITS = 129

Writer = tuple[int, np.uint64]  # the position, and the most recently written bits


def pad_message(message: bytes) -> Bytes:
    return np.frombuffer(message + bytes(PADDING_BYTES), np.uint8)


@inlined
def bit_length(word: np.uint64) -> int:
    return 64 - count_leading_zeros(word)


@inlined
def encode_zigzag(integer: int) -> np.uint64:
    """Return the index of `integer` in the order 0, 1, −1, 2, −2, …; −2⁶³ takes the index of 2⁶³."""
    negated = i64(u64(0) - u64(integer))
    return (u64(negated) << u64(1)) ^ u64(negated >> 63)


@inlined
def decode_zigzag(index: np.uint64) -> np.int64:
    return i64(u64(0) - ((index >> u64(1)) ^ (u64(0) - (index & u64(1)))))


@inlined
def get_magnitude(integer: int) -> np.uint64:
    return u64(abs(i64(integer)))


@inlined
def apply_sign(magnitude: np.uint64, negative: int) -> np.int64:
    return i64((magnitude ^ u64(-negative)) + u64(negative))


@inlined
def create_writer(byte_offset: int) -> Writer:
    return 8 * byte_offset, u64(0)


@inlined
def write_bits(data: Bytes, writer: Writer, value: np.uint64, width: int) -> Writer:
    """Append `value` < 2^width, for `width` up to `MAX_WIDTH`, and zero the rest of the last byte."""
    position, recent_bits = writer
    recent_bits = (recent_bits << u64(width)) | u64(value)
    store_word(data, position >> 3, swap_bytes(recent_bits << u64(-((position & 7) + width) & 63)))
    return position + width, recent_bits


@inlined
def write_wide(data: Bytes, writer: Writer, value: np.uint64, width: int) -> Writer:
    """Like `write_bits`, for `width` up to 64."""
    if width > MAX_WIDTH:
        writer = write_bits(data, writer, value >> u64(32), width - 32)
        value, width = value & u64(0xFFFFFFFF), 32
    return write_bits(data, writer, value, width)


@inlined
def count_bytes(bit_count: int) -> int:
    return (bit_count + 7) >> 3


@inlined
def load_window(data: Bytes, position: int) -> np.uint64:
    """Return a word whose top `MAX_WIDTH` bits are the bits from `position` on."""
    return swap_bytes(load_word(data, position >> 3)) << u64(position & 7)


@inlined
def get_top_bits(word: np.uint64, width: int) -> np.uint64:
    """Return the `width` most significant bits of `word`, for `width` from 0 to 63."""
    return (word >> u64(1)) >> u64(63 - width)


@inlined
def read_bits(data: Bytes, position: int, width: int) -> np.uint64:
    return get_top_bits(load_window(data, position), width)


@inlined
def read_wide(data: Bytes, position: int, width: int) -> np.uint64:
    """Like `read_bits`, for `width` up to 64."""
    if width > MAX_WIDTH:
        return (read_bits(data, position, width - 32) << u64(32)) | read_bits(data, position + width - 32, 32)
    return read_bits(data, position, width)


@inlined
def patch_bits(data: Bytes, writer: Writer, stop: int, value: np.uint64, width: int) -> Writer:
    """Overwrite the `width` zero bits that were written just before position `stop` with `value`."""
    byte = (stop - width) >> 3
    store_word(data, byte, load_word(data, byte) | swap_bytes(value << u64(8 * byte + 64 - stop)))
    return writer[0], read_bits(data, writer[0] & ~7, writer[0] & 7)


@inlined
def is_at_end(data: Bytes, position: int, end: int) -> bool:
    """Return whether only the zero padding of the last byte lies between `position` and `end`."""
    return count_bytes(position) == end and read_bits(data, position, -position & 7) == 0


@inlined
def split_tail(number: np.uint64) -> tuple[int, np.uint64]:
    """Return the length and the value of the tail: the bits of `number` + 1 below its leading one."""
    successor = u64(number) + u64(1)
    if successor == 0:
        return 64, successor
    length = bit_length(successor) - 1
    return length, successor ^ (u64(1) << u64(length))


@inlined
def read_tail(data: Bytes, position: int, end: int, length: int) -> tuple[np.uint64, int]:
    """Invert `split_tail`: read a tail of `length` bits, and return the number and the next position."""
    if length > 64 or position + length > 8 * end:
        return u64(0), 8 * end + 1
    leading_one = u64(1) << u64(length) if length < 64 else u64(0)
    return leading_one + read_wide(data, position, length) - u64(1), position + length


@inlined
def write_gamma(data: Bytes, writer: Writer, number: np.uint64) -> Writer:
    """Append the Elias gamma codeword of `number` + 1."""
    length, tail = split_tail(number)
    if 2 * length < MAX_WIDTH:
        return write_bits(data, writer, u64(number) + u64(1), 2 * length + 1)
    writer = write_bits(data, write_wide(data, writer, u64(0), length), u64(1), 1)
    return write_wide(data, writer, tail, length)


@inlined
def read_gamma(data: Bytes, position: int, end: int) -> tuple[np.uint64, int]:
    """Invert `write_gamma`: return the number and the next position. `position` may be beyond `end`."""
    if position >= 8 * end:
        return u64(0), 8 * end + 1
    word = load_window(data, position)
    length = count_leading_zeros(word)
    if 2 * length < MAX_WIDTH:
        return get_top_bits(word, 2 * length + 1) - u64(1), position + 2 * length + 1
    length = 28 + count_leading_zeros(load_window(data, position + 28))
    return read_tail(data, position + length + 1, end, length)
