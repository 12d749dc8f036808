"""Implements the terminator code by table lookups, for the bases whose symbol groups are single bytes.

A byte is Σ symbol_i · (base + 1)^i, so a codeword's contribution to the next 8 bytes depends only on
the symbol slot in which it starts, and never carries from one byte into another.
"""

import math
from functools import cache

import numpy as np

from qnet.codes import digits
from qnet.codes.base import BatchArrays
from qnet.codes.bits import decode_zigzag, encode_zigzag, get_magnitude
from qnet.codes.intrinsics import copy_four, i64, likely, store_word, u64
from qnet.codes.terminator_groups import PADDING_DIGIT, group_shape
from qnet.codes.terminator_short import read_short_row
from qnet.core.arrays import Bytes, Floats, Ints
from qnet.core.jit import UnrolledLength, inlined, kernel

BASES = (2, 3)

# The encoder's table has an entry for each integer up to ±_MAX_SMALL, which takes at most 8 symbols, so
# four fit a word. An entry holds the codeword's contribution from each slot, and then its symbol count.
_MAX_SMALL = 127
_MAX_MEDIUM = 8191  # the largest magnitude that is written as two entries
_SLOT_COUNT = 40
_ENTRY_SIZE = _SLOT_COUNT + 1
_ENTRY_COUNT = 2 * _MAX_SMALL + 1  # by integer; as many follow by zigzag index, for chunks of large integers
_PADDING_OFFSET = 2 * _ENTRY_COUNT * _ENTRY_SIZE  # the last entry: the padding of a byte from each slot

# The decoder's table has an entry for each byte. Digits carried in from earlier bytes complete an integer
# as carry * _HEAD_SCALE + _HEAD, and are carried on as carry * _TAIL_SCALE + _TAIL.
_INNER, _HEAD_SCALE, _HEAD, _TAIL_SCALE, _TAIL, _COUNT, _MAY_END, _COLUMN_COUNT = 0, 4, 5, 6, 7, 8, 9, 10
_INVALID_BYTE = 2**31 - 1  # a terminator count that overruns any row

Pending = tuple[int, int, int]  # the next byte's offset, the word that starts there, and its used slots
Radix = tuple[int, int]  # the base, and the symbols per byte


@cache
def build_encoder_table(base: int) -> Ints:
    per_byte, _ = group_shape(base)
    slots = np.arange(8 * per_byte)
    weights = np.zeros(2 * _SLOT_COUNT, np.int64)
    weights[slots] = (base + 1) ** (slots % per_byte) << 8 * (slots // per_byte)
    shifted_weights = np.lib.stride_tricks.sliding_window_view(weights, _SLOT_COUNT)
    table = np.zeros((2 * _ENTRY_COUNT + 1, _ENTRY_SIZE), np.int64)
    for index in range(_ENTRY_COUNT):
        symbols = [*digits.compute_digits(index, base), 0]
        entry = [*(symbols @ shifted_weights[: len(symbols)]), len(symbols)]
        table[[digits.decode_zigzag(index) + _MAX_SMALL, _ENTRY_COUNT + index]] = entry
    table[-1, slots] = [PADDING_DIGIT * weights[slot : slot + -slot % per_byte].sum() for slot in slots]
    return table.ravel()


@cache
def build_decoder_table(base: int, dtype: np.dtype) -> Ints:
    per_byte, _ = group_shape(base)
    table = np.zeros((256, _COLUMN_COUNT), dtype)
    table[:, _COUNT] = _INVALID_BYTE
    for byte, entry in enumerate(table[: (base + 1) ** per_byte]):
        text = np.base_repr(byte, base + 1).zfill(per_byte)[::-1]
        strings = text.split("0")
        indices = [sum(int(digit) * base**i for i, digit in enumerate(s[::-1])) for s in strings]
        inner_integers = [digits.decode_zigzag(index) for index in indices[1:-1]]
        entry[_INNER : _INNER + len(inner_integers)] = inner_integers
        entry[_HEAD_SCALE], entry[_HEAD] = base ** len(strings[0]), indices[0]
        entry[_TAIL_SCALE], entry[_TAIL] = 0 if "0" in text else base**per_byte, indices[-1]
        entry[_COUNT], entry[_MAY_END] = text.count("0"), text.rstrip(str(PADDING_DIGIT)).endswith("0")
    return table.ravel()


@inlined
def _append_entry(pending: Pending, table: Ints, entry: int) -> Pending:
    (byte, word, slot), offset = pending, entry * _ENTRY_SIZE
    return byte, word + table[u64(offset + slot)], slot + table[u64(offset + _SLOT_COUNT)]


@inlined
def _append_chunk(pending: Pending, table: Ints, index: np.uint64, is_last: bool) -> Pending:
    """Append part of a digit string. Only the last chunk keeps its terminator."""
    byte, word, slot = _append_entry(pending, table, _ENTRY_COUNT + i64(index))
    return byte, word, slot - (not is_last)


@inlined
def _flush_bytes(data: Bytes, pending: Pending, radix: Radix) -> Pending:
    (byte, word, slot), (_, per_byte) = pending, radix
    store_word(data, byte, word)
    full_bytes = (slot * (255 // per_byte + 1)) >> 8  # slot // per_byte
    return byte + full_bytes, i64(u64(word) >> u64(8 * full_bytes)), slot - full_bytes * per_byte


@inlined
def _get_chunk_range(base: int) -> tuple[np.uint64, np.uint64]:
    """Return the number of digit strings of a full chunk's length, and the zigzag index of the first."""
    string_count = u64(base ** (7 if base == 2 else 4))
    return string_count, (string_count - u64(1)) // u64(base - 1)


@inlined
def _append_medium(pending: Pending, table: Ints, integer: int, base: int) -> Pending:
    """Append two chunks, the first possibly empty. Branch-free, since mixed magnitudes mispredict."""
    (string_count, first), index = _get_chunk_range(base), encode_zigzag(integer)
    head = (max(index, first) - first) // string_count
    return _append_chunk(_append_chunk(pending, table, head, False), table, index - head * string_count, True)


@inlined
def _append_large(data: Bytes, pending: Pending, table: Ints, integer: int, radix: Radix) -> Pending:
    """Append an integer of any magnitude, as a sequence of chunks."""
    string_count, first = _get_chunk_range(radix[0])
    index, stack = encode_zigzag(integer), u64(1)  # `stack` holds 7-bit chunks below a sentinel bit
    while index > u64(2 * _MAX_SMALL):
        index, chunk = divmod(index - first, string_count)
        stack = (stack << u64(7)) | chunk
    while stack > u64(1):
        pending = _append_chunk(_flush_bytes(data, pending, radix), table, index, False)
        index, stack = first + (stack & u64(127)), stack >> u64(7)
    return _flush_bytes(data, _append_chunk(pending, table, index, True), radix)


@inlined
def _append_four(data: Bytes, pending: Pending, table: Ints, integers: Ints, i: int, radix: Radix) -> Pending:
    """Append ``integers[i:i + 4]``, with one branch on their largest magnitude."""
    used_bits = u64(0)
    for j in range(4):
        used_bits |= get_magnitude(integers[u64(i + j)])
    if likely(used_bits <= _MAX_SMALL):
        for j in range(4):
            pending = _append_entry(pending, table, integers[u64(i + j)] + _MAX_SMALL)
        return _flush_bytes(data, pending, radix)
    if used_bits <= _MAX_MEDIUM:
        for j in range(0, 4, 2):
            pending = _append_medium(pending, table, integers[u64(i + j)], radix[0])
            pending = _append_medium(pending, table, integers[u64(i + j + 1)], radix[0])
            pending = _flush_bytes(data, pending, radix)
        return pending
    for j in range(4):
        pending = _append_large(data, pending, table, integers[u64(i + j)], radix)
    return pending


@inlined
def _encode_rows(
    arrays: BatchArrays, ideal_bits: Floats, table: Ints, unrolled: UnrolledLength, radix: Radix
) -> None:
    (integers, starts, send_rounds, data, begins, ends), (base, per_byte) = arrays, radix
    end = 0
    for row in range(len(send_rounds)):
        begins[row] = begin = end
        if send_rounds[row] >= 0:
            start, count, pending = starts[row], len(unrolled) or starts[row + 1] - starts[row], (begin, 0, 0)
            for i in range(count >> 2):
                pending = _append_four(data, pending, table, integers, start + 4 * i, radix)
            for i in range(count & -4, count):
                integer = integers[u64(start + i)]
                if likely(u64(integer) + u64(_MAX_SMALL) <= u64(2 * _MAX_SMALL)):
                    pending = _append_entry(pending, table, integer + _MAX_SMALL)
                else:
                    pending = _append_large(data, pending, table, integer, radix)
            byte, word, slot = pending
            ideal_bits[row] = ((byte - begin) * per_byte + slot) * math.log2(base + 1)
            padded = byte, word + table[u64(_PADDING_OFFSET + slot)], slot + per_byte - 1
            end = _flush_bytes(data, padded, radix)[0]
        ends[row] = end


# One kernel per base, so that the compiler divides by constants.
@kernel
def encode_base_2(arrays: BatchArrays, ideal_bits: Floats, table: Ints, unrolled: UnrolledLength) -> None:
    _encode_rows(arrays, ideal_bits, table, unrolled, (2, 5))


@kernel
def encode_base_3(arrays: BatchArrays, ideal_bits: Floats, table: Ints, unrolled: UnrolledLength) -> None:
    _encode_rows(arrays, ideal_bits, table, unrolled, (3, 4))


@kernel
def decode_rows(arrays: BatchArrays, table: Ints, unrolled: UnrolledLength) -> int:
    integers, starts, send_rounds, data, begins, ends = arrays
    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        i, stop = starts[row], starts[row + 1]
        if len(unrolled) and likely(read_short_row(data, begins[row], ends[row], integers, i, len(unrolled))):
            continue
        # Five integers are stored per byte; the excess may spill into the next row if that is active.
        writable_stop = starts[row + 2] if row + 1 < len(send_rounds) and send_rounds[row + 1] >= 0 else stop
        carry, entry, fast_stop = u64(0), 0, min(stop, writable_stop - 4)
        for byte in range(u64(begins[row]), u64(ends[row])):
            entry = data[byte] * _COLUMN_COUNT
            count = table[u64(entry + _COUNT)]
            if likely(i < fast_stop):
                copy_four(integers, i + 1, table, entry + _INNER)
            elif i >= stop:
                return row
            else:
                for j in range(min(count, stop - i) - 1):
                    integers[u64(i + 1 + j)] = table[u64(entry + _INNER + j)]
            index = carry * u64(table[u64(entry + _HEAD_SCALE)]) + u64(table[u64(entry + _HEAD)])
            integers[u64(i)] = decode_zigzag(index)
            carry = carry * u64(table[u64(entry + _TAIL_SCALE)]) + u64(table[u64(entry + _TAIL)])
            i += count
        if i != stop or not table[u64(entry + _MAY_END)]:
            return row
    return -1


@kernel
def count_terminators(message: bytes, table: Ints) -> int:
    total = 0
    for i in range(len(message)):
        count = table[u64(message[i] * _COLUMN_COUNT + _COUNT)]
        total += count * (count != _INVALID_BYTE)
    return total
