"""Codes a column of integers with its own histogram, by tabled asymmetric numeral systems (tANS).

The encoder runs forwards and the decoder backwards. Both interleave four states to overlap table lookups.
"""

from typing import NamedTuple

import numpy as np

from qnet.codes import bits, histograms
from qnet.codes.bits import Writer, bit_length, get_magnitude, get_top_bits, read_bits, write_bits
from qnet.codes.histograms import COUNTER_COUNT, MAX_PRECISION, MAX_USED_TOKENS, TOKEN_COUNT
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Bytes, Ints
from qnet.core.jit import inlined, kernel

_MAX_STATE_BITS = 12
_MAX_FUSED_BITS = bits.MAX_WIDTH - _MAX_STATE_BITS  # raw bits that fit one access with a state's bits

MAX_BITS = _MAX_STATE_BITS + 62  # per integer
MAX_HEADER_BITS = 48 * MAX_USED_TOKENS + 128


class Tables(NamedTuple):
    weights: Ints  # per token: its count, then the square root of that, then its slot count
    cursors: Ints  # per token: an offset into `transitions`
    slot_tokens: Ints
    transitions: Ints  # the state transition table of the encoder or the decoder
    labels: Ints  # per integer: token << 8 | raw bit count


def allocate_tables(max_length: int) -> Tables:
    sizes = COUNTER_COUNT, TOKEN_COUNT, 1 << _MAX_STATE_BITS, 1 << _MAX_STATE_BITS, max_length
    return Tables(*(np.empty(size, np.int64) for size in sizes))


@inlined
def _assign_slots(weights: Ints, slot_tokens: Ints, integer_count: int) -> int:
    """Turn the roots in `weights` into slot counts that sum to 2^n, fill `slot_tokens`, and return n."""
    used = total = 0
    for root in weights:
        used += root > 0
        total += root * root
    min_bits = bit_length(u64(used - 1))
    max_bits = min(min_bits + 8, _MAX_STATE_BITS) if used > 1 else 0
    state_bits = min(max(bit_length(u64(integer_count)) - 2, min_bits + 2), max_bits)
    size = free = 1 << state_bits
    slot, stride = 0, (5 * size // 8 + 3) | 1
    # Large integers are rare. They are assigned first, so that frequent ones absorb the rounding error.
    for token in range(len(weights) - 1, -1, -1):
        weight = weights[token] * weights[token]
        if weight:
            used -= 1
            weights[token] = slot_count = min(max((2 * weight * free + total) // (2 * total), 1), free - used)
            free, total = free - slot_count, total - weight
            for _ in range(slot_count):
                slot_tokens[u64(slot)] = token
                slot = (slot + stride) & (size - 1)
    return state_bits


@inlined
def _get_length_width(integer_count: int) -> int:
    """Return the width of the header field that holds the number of coded bits."""
    return bit_length(u64(integer_count * MAX_BITS))


@inlined
def _prepare_encoder(slot_counts: Ints, tables: Tables, state_bits: int) -> None:
    """List each token's next states in `transitions`, from index cursor + slot count.

    `slot_counts` is overwritten so that (state + slot_counts[token]) >> 16 is the number of bits to emit.
    """
    _, cursors, slot_tokens, transitions, _ = tables
    offset = 0
    for token in range(len(slot_counts)):
        cursors[token] = offset
        offset += slot_counts[token]
    for slot in range(1 << state_bits):
        token = u64(slot_tokens[slot])
        transitions[u64(cursors[token])] = slot + (1 << state_bits)
        cursors[token] += 1
    for token in range(len(slot_counts)):
        max_width = state_bits + 1 - bit_length(u64(slot_counts[token]))
        cursors[token] -= 2 * slot_counts[token]
        slot_counts[token] = (max_width << 16) - (slot_counts[token] << max_width)


@inlined
def _write_integers(
    data: Bytes, writer: Writer, values: Ints, tables: Tables, state_bits: int, has_raw: bool
) -> tuple[Writer, tuple[int, int, int, int]]:
    """Return the writer and the final states. A literal ``has_raw=False`` compiles to a shorter loop."""
    weights, cursors, _, transitions, labels = tables
    a = b = c = d = 1 << state_bits
    for i in range(len(values)):
        token, raw_width = labels[i] >> 8, labels[i] & 255 if has_raw else 0
        width = (a + weights[u64(token)]) >> 16
        emitted = u64(a & ((1 << width) - 1))
        raw = get_magnitude(values[i]) & ((u64(1) << u64(raw_width)) - u64(1))
        if raw_width <= _MAX_FUSED_BITS:
            writer = write_bits(data, writer, emitted << u64(raw_width) | raw, width + raw_width)
        else:
            writer = bits.write_wide(data, write_bits(data, writer, emitted, width), raw, raw_width)
        a, b, c, d = b, c, d, transitions[u64((a >> width) + cursors[u64(token)])]
    return writer, (a, b, c, d)


@kernel
def write_column(data: Bytes, writer: Writer, values: Ints, tables: Tables) -> Writer:
    """Write the precision, histogram, bit count, coded bits and final states of non-empty `values`."""
    weights, _, slot_tokens, _, labels = tables
    precision, token_count = histograms.count_tokens(values, weights, labels)
    if precision < MAX_PRECISION:
        histograms.label_integers(values, precision, labels)
    writer = histograms.write_roots(data, write_bits(data, writer, u64(precision), 3), weights[:token_count])
    state_bits = _assign_slots(weights[:token_count], slot_tokens, len(values))
    _prepare_encoder(weights[:token_count], tables, state_bits)

    writer = write_bits(data, writer, u64(0), _get_length_width(len(values)))
    start = writer[0]
    if histograms.has_raw_bits(token_count, precision):
        writer, states = _write_integers(data, writer, values, tables, state_bits, True)
    else:
        writer, states = _write_integers(data, writer, values, tables, state_bits, False)
    writer = bits.patch_bits(data, writer, start, u64(writer[0] - start), _get_length_width(len(values)))
    for state in states:
        writer = write_bits(data, writer, u64(state - (1 << state_bits)), state_bits)
    return writer


@inlined
def _prepare_decoder(tables: Tables, state_bits: int, precision: int) -> None:
    """Pack each slot's transition: a byte each for width, raw width, sign and leading bits, then a state."""
    slot_counts, _, slot_tokens, transitions, _ = tables
    for slot in range(1 << state_bits):
        token = slot_tokens[slot]
        rank = slot_counts[u64(token)]
        slot_counts[u64(token)] += 1
        width = state_bits + 1 - bit_length(u64(rank))
        leading_bits, raw_width = histograms.decode_token(token, precision)
        state = (rank << width) - (1 << state_bits)
        transitions[slot] = width | raw_width << 8 | (token & 1) << 16 | leading_bits << 24 | state << 32


@inlined
def _read_integers(
    data: Bytes, start: int, position: int, values: Ints, transitions: Ints, state_bits: int, has_raw: bool
) -> bool:
    """Invert `_write_integers`, from the states at `position` back to `start`. Return whether valid."""
    a, b = read_bits(data, position, state_bits), read_bits(data, position + state_bits, state_bits)
    c = read_bits(data, position + 2 * state_bits, state_bits)
    d = read_bits(data, position + 3 * state_bits, state_bits)
    for i in range(len(values) - 1, -1, -1):
        entry = transitions[d]
        width, raw_width = entry & 255, entry >> 8 & 255 if has_raw else 0
        position -= width + raw_width
        if position < start:
            return False
        word = bits.load_window(data, position)
        if raw_width <= _MAX_FUSED_BITS:
            raw = get_top_bits(word << u64(width), raw_width)
        else:
            raw = bits.read_wide(data, position + width, raw_width)
        values[u64(i)] = bits.apply_sign(u64(entry >> 24 & 255) << u64(raw_width) | raw, entry >> 16 & 1)
        a, b, c, d = u64(entry >> 32) + get_top_bits(word, width), a, b, c
    return position == start and not a | b | c | d


@kernel
def read_column(data: Bytes, position: int, end: int, values: Ints, tables: Tables) -> int:
    """Fill `values` and return the next bit position, which is beyond byte `end` if the data is corrupt."""
    error_position = 8 * end + 1
    if position >= 8 * end:
        return error_position
    weights, _, slot_tokens, transitions, _ = tables
    precision = i64(read_bits(data, position, 3))
    if not 1 <= precision <= MAX_PRECISION:
        return error_position
    max_token = histograms.encode_token(u64(2**63), 1, precision)[0]
    token_count, position = histograms.read_roots(data, position + 3, end, weights[: max_token + 1])
    if token_count == 0 or position > 8 * end:
        return error_position
    state_bits = _assign_slots(weights[:token_count], slot_tokens, len(values))
    _prepare_decoder(tables, state_bits, precision)

    start = position + _get_length_width(len(values))
    position = start + i64(read_bits(data, position, start - position))
    next_position = position + 4 * state_bits
    if next_position > 8 * end:
        return error_position
    if histograms.has_raw_bits(token_count, precision):
        is_valid = _read_integers(data, start, position, values, transitions, state_bits, True)
    else:
        is_valid = _read_integers(data, start, position, values, transitions, state_bits, False)
    return next_position if is_valid else error_position
