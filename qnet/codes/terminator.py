"""The terminator code, the paper's variable-rate code: each integer's digits, then a terminator symbol.

`terminator_groups` implements it for any base, and `terminator_bytes` is faster but supports few bases.
"""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from qnet.codes import terminator_bytes, terminator_groups
from qnet.codes.base import Batch, Code
from qnet.codes.bits import pad_message
from qnet.codes.digits import compute_digits, encode_zigzag
from qnet.core.arrays import Ints
from qnet.core.jit import bind_kernel, get_unrolled_length
from qnet.core.kinds import Count


class Terminator(Code):
    """Integers in the order 0, 1, −1, 2, −2, … take the digit strings in order of increasing length.

    A terminator follows each string, and every symbol is packed into about log₂(base + 1) bits.

    >>> Terminator(base=3).spell([0, 1, -1, 2, -2])
    ['#', '1#', '2#', '3#', '11#']
    """

    kind: str = "terminator"

    base: Annotated[Count, Field(ge=2, le=65535)] = 2
    """The number of distinct digits, excluding the terminator."""

    def capacity(self, counts: Ints) -> Ints:
        group_size, group_bits = terminator_groups.group_shape(self.base)
        max_symbols = len(compute_digits(2**64 - 1, self.base)) + 1
        return (counts * max_symbols // group_size + 1) * group_bits // 8 + 1

    def encoder(self, batch: Batch) -> Callable[[], None]:
        if self.base not in terminator_bytes.BASES:
            tables, digits = terminator_groups.build_tables(self.base), np.empty(64, np.int64)
            return bind_kernel(terminator_groups.encode_rows, batch.arrays, batch.ideal_bits, *tables, digits)
        encode_rows = terminator_bytes.encode_base_2 if self.base == 2 else terminator_bytes.encode_base_3
        table = terminator_bytes.build_encoder_table(self.base)
        unrolled = get_unrolled_length(np.diff(batch.starts))
        return bind_kernel(encode_rows, batch.arrays, batch.ideal_bits, table, unrolled)

    def decoder(self, batch: Batch) -> Callable[[], int]:
        if self.base not in terminator_bytes.BASES:
            tables = terminator_groups.build_tables(self.base)
            return bind_kernel(terminator_groups.decode_rows, batch.arrays, *tables)
        table = terminator_bytes.build_decoder_table(self.base, batch.integers.dtype)
        unrolled = get_unrolled_length(np.diff(batch.starts)) if self.base == 2 else ()
        return bind_kernel(terminator_bytes.decode_rows, batch.arrays, table, unrolled)

    def count_integers(self, message: bytes) -> int:
        if self.base not in terminator_bytes.BASES:
            tables = terminator_groups.build_tables(self.base)
            return terminator_groups.count_terminators(pad_message(message), 8 * len(message), *tables)
        table = terminator_bytes.build_decoder_table(self.base, np.dtype(np.int64))
        return terminator_bytes.count_terminators(message, table)

    def spell(self, integers: Sequence[int]) -> list[str]:
        """Show digits from 1 to `base`, and `#` for the terminator."""
        digits = (compute_digits(encode_zigzag(int(integer)), self.base) for integer in integers)
        return [("." if self.base > 9 else "").join(map(str, string)) + "#" for string in digits]
