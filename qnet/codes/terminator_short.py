"""A fast path of the terminator decoder for the paper's case: a few small integers in base 2.

The message is unpacked into one 64-bit word, at two bits per symbol, and each integer is one lookup.
"""

import numpy as np

from qnet.codes.digits import compute_digits, decode_zigzag
from qnet.codes.intrinsics import i64, u64
from qnet.codes.terminator_groups import PADDING_DIGIT
from qnet.core.arrays import Array, Bytes, Ints
from qnet.core.jit import inlined

_GROUP_BITS = 10  # the unpacked size of a byte's five symbols
_MAX_BYTES = 64 // _GROUP_BITS
_LOOKUP_BITS = 12  # enough for any codeword of up to five digits
_INVALID_WIDTH = 64  # the width stored for a longer codeword, which exceeds any unpacked message


def _join_symbols(symbols: list[int]) -> int:
    return sum(symbol << 2 * slot for slot, symbol in enumerate(symbols))


def _build_tables() -> tuple[Array, Array]:
    """Return the next integer and its codeword's width, indexed by the next `_LOOKUP_BITS` bits."""
    integers, widths = np.zeros(2**_LOOKUP_BITS, np.int8), np.full(2**_LOOKUP_BITS, _INVALID_WIDTH, np.uint8)
    for index in range(2 ** (_LOOKUP_BITS // 2) - 1):
        symbols = [*compute_digits(index, 2), 0]
        matches = slice(_join_symbols(symbols), None, 4 ** len(symbols))
        integers[matches], widths[matches] = decode_zigzag(index), 2 * len(symbols)
    return integers, widths


_INTEGERS, _WIDTHS = _build_tables()
_PADDING = _join_symbols([PADDING_DIGIT] * 5)
# Indexed by byte. An invalid byte unpacks to the symbol 3, which is in no codeword and is not padding.
_SYMBOLS = np.array([_join_symbols([b // 3**i % 3 if b < 243 else 3 for i in range(5)]) for b in range(256)])


@inlined
def read_short_row(data: Bytes, begin: int, end: int, out: Ints, start: int, count: int) -> bool:
    """Fill ``out[start:start + count]``. Return False if the message is too long for this path or corrupt."""
    max_bytes, word = min(count // 2 + 2, _MAX_BYTES), u64(0)
    for i in range(max_bytes):  # may read past `end`, to avoid an unpredictable branch
        word |= u64(_SYMBOLS[data[u64(begin + i)]]) << u64(i * _GROUP_BITS)
    unread = (end - begin) * _GROUP_BITS
    for i in range(count):
        lookahead = word & u64(2**_LOOKUP_BITS - 1)
        out[u64(start + i)] = _INTEGERS[lookahead]
        word, unread = word >> u64(_WIDTHS[lookahead] & 63), unread - i64(_WIDTHS[lookahead])
    is_complete = end - begin <= max_bytes and 0 <= unread < _GROUP_BITS
    return is_complete and (i64(word) ^ _PADDING) & ((1 << unread) - 1) == 0
