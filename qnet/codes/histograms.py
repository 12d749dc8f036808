"""Maps a column's integers to tokens, and writes and reads the histogram of the tokens.

A token holds an integer's sign, its leading one and the next `precision` bits. Lower bits are sent raw.
"""

import math

import numpy as np

from qnet.codes import bits
from qnet.codes.bits import Writer, bit_length, get_magnitude, read_gamma, write_gamma
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Bytes, Ints
from qnet.core.jit import inlined

MAX_PRECISION = 6
TOKEN_COUNT = 2 * (65 - MAX_PRECISION) << MAX_PRECISION
COUNTER_COUNT = 4 * TOKEN_COUNT  # the length of `counts` in `count_tokens`
MAX_USED_TOKENS = 512  # distinct tokens in one column
_END_OF_LIST = 1  # a reserved step, which terminates a list of tokens


@inlined
def encode_token(magnitude: np.uint64, negative: int, precision: int) -> tuple[int, int]:
    """Return an integer's token and its number of raw bits."""
    raw_width = bit_length(magnitude | u64(1 << precision)) - 1 - precision
    return 2 * ((raw_width << precision) + i64(magnitude >> u64(raw_width))) + negative, raw_width


@inlined
def decode_token(token: int, precision: int) -> tuple[int, int]:
    """Return the token's leading bits and the number of raw bits that follow them."""
    raw_width = max((token >> (precision + 1)) - 1, 0)
    return (token >> 1) - (raw_width << precision), raw_width


@inlined
def has_raw_bits(token_count: int, precision: int) -> bool:
    return decode_token(token_count - 1, precision)[1] > 0


@inlined
def label_integers(values: Ints, precision: int, labels: Ints) -> np.uint64:
    """Fill `labels`, in a separate loop so that it vectorises. Return the bitwise OR of the magnitudes."""
    used_bits = u64(0)
    for i in range(len(values)):
        token, raw_width = encode_token(get_magnitude(values[i]), values[i] < 0, precision)
        labels[i], used_bits = token << 8 | raw_width, used_bits | get_magnitude(values[i])
    return used_bits


@inlined
def count_tokens(values: Ints, counts: Ints, labels: Ints) -> tuple[int, int]:
    """Fill `counts` at the highest precision with few rare tokens. Return it, and a bound on the tokens."""
    used_bits = label_integers(values, MAX_PRECISION, labels)
    token_count = encode_token(used_bits, 1, MAX_PRECISION)[0] + 1
    # Four counters per token, so that a run of one token does not serialise on a single counter.
    for i in range(4 * token_count):
        counts[i] = 0
    for i in range(len(values)):
        counts[u64(4 * (labels[i] >> 8) + (i & 3))] += 1
    for token in range(token_count):
        counts[token] = counts[4 * token : 4 * token + 4].sum()
    for precision in range(MAX_PRECISION, 1, -1):
        used_count = rare_count = 0
        for count in counts[:token_count]:
            used_count += count > 0
            rare_count += 0 < count < 16
        if used_count <= MAX_USED_TOKENS and rare_count <= max(len(values) >> 9, 12):
            return precision, token_count
        for token in range(token_count):
            leading_bits, raw_width = decode_token(token, precision)
            count, counts[token] = counts[token], 0
            counts[encode_token(u64(leading_bits) << u64(raw_width), token & 1, precision - 1)[0]] += count
        token_count = encode_token(used_bits, 1, precision - 1)[0] + 1
    return 1, token_count


@inlined
def write_roots(data: Bytes, writer: Writer, weights: Ints) -> Writer:
    """Replace the counts in `weights` by rounded square roots, which match their noise, and write those.

    Each sign has a list of pairs: the step to the next used token (0 if adjacent), and the change in root.
    """
    for negative in range(2):
        previous = root = 0
        for index, token in enumerate(range(negative, len(weights), 2), 1):
            if weights[token]:
                weights[token] = int(math.sqrt(weights[token]) + 0.5)
                writer = write_gamma(data, writer, u64(0 if index == previous + 1 else index - previous))
                writer = write_gamma(data, writer, bits.encode_zigzag(weights[token] - root))
                previous, root = index, weights[token]
        writer = write_gamma(data, writer, u64(_END_OF_LIST))
    return writer


@inlined
def read_roots(data: Bytes, position: int, end: int, weights: Ints) -> tuple[int, int]:
    """Invert `write_roots`. Return the highest token + 1 (0 if the data is corrupt) and the next position."""
    for token in range(len(weights)):
        weights[token] = 0
    token_count = used = 0
    for negative in range(2):
        token, root = negative - 2, 0
        while True:
            step, position = read_gamma(data, position, end)
            if step == _END_OF_LIST:
                break
            change, position = read_gamma(data, position, end)
            token += 2 * i64(min(max(step, u64(1)), u64(TOKEN_COUNT)))
            root += bits.decode_zigzag(min(change, u64(2**13)))
            used += 1
            if position > 8 * end or token >= len(weights) or used > MAX_USED_TOKENS or not 0 < root < 2**12:
                return 0, position
            weights[token], token_count = root, max(token_count, token + 1)
    return token_count, position
