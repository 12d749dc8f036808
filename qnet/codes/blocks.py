"""Codes the adaptive code's long rows in blocks: one column if dense, or gaps and nonzeros if sparse."""

import numpy as np

from qnet.codes import bits, columns
from qnet.codes.bits import Writer, bit_length, get_magnitude, read_gamma, write_gamma
from qnet.codes.columns import Tables, read_column, write_column
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Bytes, Ints
from qnet.core.jit import inlined

BLOCK_SIZE = 2**15  # integers in a dense block, or nonzero integers in a sparse block
_DENSE_HEADER = 0  # the header of a sparse block is 1 + its nonzero count
_RUN_LENGTH = 64  # consecutive integers whose bit lengths are summed in the homogeneity test

Scratch = tuple[Ints, Ints, Tables]  # a sparse block's gaps and nonzero integers, and a column's tables


def allocate_scratch(integers: Ints) -> Scratch:
    gaps, nonzeros = np.empty((2, BLOCK_SIZE), integers.dtype)
    return gaps, nonzeros, columns.allocate_tables(BLOCK_SIZE)


def count_max_bytes(counts: Ints) -> Ints:
    """Bound the message size, allowing 16 bits per integer for a gap's token and raw bits."""
    header_bits = (counts // BLOCK_SIZE + 3) * 2 * columns.MAX_HEADER_BITS
    return (counts * (columns.MAX_BITS + 16) + header_bits) // 8


@inlined
def _get_dense_stop(values: Ints, start: int) -> int:
    """A block does not cross the row's midpoint, where a sparsifier's gaps end and its values begin."""
    midpoint = len(values) // 2
    return min(start + BLOCK_SIZE, midpoint if start < midpoint else len(values))


@inlined
def _is_dense(values: Ints) -> bool:
    nonzero_count = 0
    for i in range(len(values)):
        nonzero_count += values[i] != 0
    return 4 * nonzero_count > len(values)


@inlined
def is_suitable(values: Ints) -> bool:
    """Return whether the row is dense and homogeneous: run sums vary at most twice as much as if i.i.d."""
    run_count, total, squares, run_squares = len(values) // _RUN_LENGTH, 0, 0, 0
    if not _is_dense(values):
        return False
    for run in range(run_count):
        run_total = 0
        for i in range(_RUN_LENGTH):
            length = bit_length(get_magnitude(values[u64(run * _RUN_LENGTH + i)]))
            run_total, squares = run_total + length, squares + length * length
        total, run_squares = total + run_total, run_squares + run_total * run_total
    mean = total / (run_count * _RUN_LENGTH)
    return run_squares - _RUN_LENGTH * mean * total <= 2 * (squares - mean * total)


@inlined
def _gather_nonzeros(values: Ints, gaps: Ints, nonzeros: Ints) -> tuple[int, int]:
    """Collect a block of `nonzeros` and the zero count before each. Return their count and their span."""
    count = span = 0
    while span + 64 <= len(values) and count + 64 < BLOCK_SIZE:  # a mask from SIMD skips the zeros
        mask, run = u64(0), values[u64(span) :]
        for i in range(64):
            mask |= u64(run[i] != 0) << u64(i)
        while mask:
            gaps[u64(count)] = span + bit_length(mask & ~(mask - u64(1))) - 1
            mask, count = mask & (mask - u64(1)), count + 1
        span += 64
    while span < len(values) and count < BLOCK_SIZE:
        gaps[u64(count)] = span
        count += values[u64(span)] != 0
        span += 1
    previous = -1
    for i in range(count):
        index = i64(gaps[i])
        gaps[i], nonzeros[i], previous = index - previous - 1, values[u64(index)], index
    return count, span


@inlined
def _scatter_nonzeros(values: Ints, gaps: Ints, nonzeros: Ints) -> int:
    """Invert `_gather_nonzeros`. Return the span, or -1 if `gaps` leads outside `values`."""
    span = len(gaps)
    for gap in gaps:
        if not 0 <= gap < len(values):
            return -1
        span += gap
    if span > len(values):
        return -1
    if len(gaps) < BLOCK_SIZE:
        span = len(values)
    for i in range(span):
        values[i] = 0
    index = -1
    for i in range(len(gaps)):
        index += gaps[i] + 1
        values[u64(index)] = nonzeros[i]
    return span


@inlined
def write_row(data: Bytes, begin: int, values: Ints, scratch: Scratch) -> Writer:
    gaps, nonzeros, tables = scratch
    writer, start = bits.create_writer(begin), 0
    while start < len(values):
        block = values[start : _get_dense_stop(values, start)]
        if _is_dense(block):
            writer = write_column(data, write_gamma(data, writer, u64(_DENSE_HEADER)), block, tables)
            start += len(block)
        else:
            count, span = _gather_nonzeros(values[start:], gaps, nonzeros)
            writer = write_gamma(data, writer, u64(1 + count))
            if count:
                writer = write_column(data, writer, gaps[:count], tables)
                writer = write_column(data, writer, nonzeros[:count], tables)
            start += span
    return writer


@inlined
def read_row(data: Bytes, begin: int, end: int, values: Ints, scratch: Scratch) -> bool:
    """Decode ``data[begin:end]`` into `values`, and return whether the message is valid."""
    gaps, nonzeros, tables = scratch
    position, start = 8 * begin, 0
    while start < len(values):
        header, position = read_gamma(data, position, end)
        if header > u64(1 + BLOCK_SIZE) or position > 8 * end:
            return False
        if header == _DENSE_HEADER:
            block = values[start : _get_dense_stop(values, start)]
            position, span = read_column(data, position, end, block, tables), len(block)
        else:
            count = i64(header) - 1
            if count:
                position = read_column(data, position, end, gaps[:count], tables)
                position = read_column(data, position, end, nonzeros[:count], tables)
            span = _scatter_nonzeros(values[start:], gaps[:count], nonzeros[:count])
        if span < 0:
            return False
        start += span
    return bits.is_at_end(data, position, end)
