"""Implements the terminator code for any base, by packing each group of k symbols into w bits."""

import math
from functools import cache

import numpy as np

from qnet.codes import bits
from qnet.codes.base import BatchArrays
from qnet.codes.bits import MAX_WIDTH, Writer, count_bytes, read_bits, write_bits
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Bytes, Floats, Ints
from qnet.core.jit import inlined, kernel

PADDING_DIGIT = 1  # padding with the terminator, 0, would decode as additional integers

Group = tuple[Writer, int, int]  # the writer, and the value and symbol count of the incomplete group


@cache
def group_shape(base: int) -> tuple[int, int]:
    """Return (k, w): a byte or else the smallest group within 1% of the ideal rate, or else the densest."""
    shapes = [(k, w) for k in range(1, MAX_WIDTH) if (w := _count_group_bits(k, base)) <= MAX_WIDTH]
    if efficient := [(k, w) for k, w in shapes if w <= 1.01 * k * math.log2(base + 1)]:
        return min(efficient, key=lambda shape: (shape[1] != 8, shape))
    return min(shapes, key=lambda shape: shape[1] / shape[0])


def _count_group_bits(symbol_count: int, base: int) -> int:
    return ((base + 1) ** symbol_count - 1).bit_length()


@cache
def build_tables(base: int) -> tuple[Ints, Ints]:
    """Return `powers` and `widths`: the value count and the bit count of a group of 0 to k symbols."""
    sizes = range(group_shape(base)[0] + 1)
    return np.array([(base + 1) ** k for k in sizes]), np.array([_count_group_bits(k, base) for k in sizes])


@inlined
def _append_symbol(data: Bytes, group: Group, symbol: int, powers: Ints, widths: Ints) -> Group:
    writer, value, size = group
    value += symbol * powers[u64(size)]
    if size + 2 == len(powers):
        return write_bits(data, writer, value, widths[-1]), 0, 0
    return writer, value, size + 1


@kernel
def encode_rows(arrays: BatchArrays, ideal_bits: Floats, powers: Ints, widths: Ints, digits: Ints) -> None:
    integers, starts, send_rounds, data, begins, ends = arrays
    base, symbol_bits, end = u64(powers[1] - 1), math.log2(powers[1]), 0
    for row in range(len(send_rounds)):
        begins[row] = end
        if send_rounds[row] >= 0:
            group, symbol_count = (bits.create_writer(end), 0, 0), 0
            for integer in integers[starts[row] : starts[row + 1]]:
                index, length = bits.encode_zigzag(integer), 0
                while index > base:
                    index, digit = divmod(index - u64(1), base)
                    digits[u64(length)] = digit + u64(1)
                    length += 1
                if index:
                    group = _append_symbol(data, group, i64(index), powers, widths)
                for i in range(length - 1, -1, -1):
                    group = _append_symbol(data, group, digits[u64(i)], powers, widths)
                group = _append_symbol(data, group, 0, powers, widths)
                symbol_count += length + (index > 0) + 1
            ideal_bits[row] = symbol_count * symbol_bits
            end = count_bytes(group[0][0] + widths[group[2]])
            while group[0][0] + widths[group[2] + 1] <= 8 * end:
                group = _append_symbol(data, group, PADDING_DIGIT, powers, widths)
            write_bits(data, group[0], group[1], widths[group[2]])
        ends[row] = end


@inlined
def _get_group_size(remaining_bits: int, widths: Ints) -> int:
    """Return the symbol count of the next group, which is below k only at the end of a message."""
    size = len(widths) - 1
    while widths[u64(size)] > remaining_bits:
        size -= 1
    return size


@kernel
def decode_rows(arrays: BatchArrays, powers: Ints, widths: Ints) -> int:
    integers, starts, send_rounds, data, begins, ends = arrays
    radix = u64(powers[1])
    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        i, stop = starts[row], starts[row + 1]
        position = payload_end = 8 * begins[row]
        index, size = u64(0), len(widths) - 1
        while size == len(widths) - 1:
            size = _get_group_size(8 * ends[row] - position, widths)
            value = read_bits(data, position, widths[u64(size)])
            for symbol_count in range(1, size + 1):
                value, symbol = divmod(value, radix)
                if i < stop:
                    integers[u64(i)] = bits.decode_zigzag(index)
                    payload_end = position + widths[u64(symbol_count)]
                    i += symbol == 0
                    index = (index * (radix - u64(1)) + symbol) * u64(symbol != 0)
                elif symbol != PADDING_DIGIT:
                    return row
            if value:
                return row
            position += widths[u64(size)]
        if i < stop or count_bytes(payload_end) != ends[row] or not bits.is_at_end(data, position, ends[row]):
            return row
    return -1


@kernel
def count_terminators(data: Bytes, bit_count: int, powers: Ints, widths: Ints) -> int:
    count = 0
    for position in range(0, bit_count, widths[-1]):
        size = _get_group_size(bit_count - position, widths)
        value = read_bits(data, position, widths[size])
        for _ in range(size):
            value, symbol = divmod(value, u64(powers[1]))
            count += symbol == 0
    return count
