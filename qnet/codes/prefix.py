"""A prefix code defined by a user-supplied table of codewords."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from bitarray import bitarray
from pydantic import BeforeValidator, Field, field_validator

from qnet.codes import bits
from qnet.codes.base import Batch, BatchArrays, Code
from qnet.codes.bits import MAX_WIDTH, Writer, read_gamma, write_gamma
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Bytes, Floats, Ints
from qnet.core.jit import bind_kernel, inlined, kernel

_LOOKUP_BITS = 10  # leading bits that select the entry at which the decoder's linear search starts
_PATTERN, _WIDTH, _INTEGER = range(3)  # columns of the decoder's table


def _parse_codeword(word: Any) -> str:
    if not isinstance(word, str | bitarray):
        raise ValueError('write each codeword in quotes, as in "010": a number loses its leading zeros')
    word = bitarray(word)
    if not 1 <= len(word) <= MAX_WIDTH:
        raise ValueError(f"a codeword must have from 1 to {MAX_WIDTH} bits, not {len(word)}")
    return word.to01()


class Prefix(Code):
    """Concatenate the codewords of `table`.

    An integer outside the table is sent as the shortest codeword, and corrected by a list of exceptions
    at the end of the message. A message without such integers holds only codewords.
    """

    kind: str = "prefix"

    table: dict[Annotated[int, Field(ge=-32768, le=32768)], Annotated[str, BeforeValidator(_parse_codeword)]]
    """Integers and their codewords, such as {0: "0", 1: "10", -1: "11"}. None may be a prefix of another."""

    @field_validator("table")
    @classmethod
    def _check_prefix_free(cls, table: dict[int, str]) -> dict[int, str]:
        if not table:
            raise ValueError('the table is empty; give one such as {0: "0", 1: "10", -1: "11"}')
        for (word, integer), (next_word, next_integer) in pairwise(sorted((w, n) for n, w in table.items())):
            if next_word.startswith(word):
                raise ValueError(
                    f"the codeword of {next_integer}, {next_word}, starts with that of {integer}, {word}, "
                    "so the table is not prefix-free; change one of them"
                )
        return table

    @property
    def _placeholder(self) -> str:
        return min(self.table.values(), key=lambda word: (len(word), word))

    def capacity(self, counts: Ints) -> Ints:
        # The gaps between exceptions take up to 3 bits per integer.
        return counts * (MAX_WIDTH + 3 + bits.MAX_GAMMA_BITS) // 8 + 2

    def encoder(self, batch: Batch) -> Callable[[], None]:
        # Integers outside the table get the placeholder's entry, negated.
        max_magnitude = max(map(abs, self.table))
        entries = np.full(2 * max_magnitude + 2, -_pack_entry(self._placeholder), np.int64)
        entries[np.array(list(self.table)) + max_magnitude] = list(map(_pack_entry, self.table.values()))
        return bind_kernel(_encode_rows, batch.arrays, batch.ideal_bits, entries)

    def decoder(self, batch: Batch) -> Callable[[], int]:
        # Entries are sorted by their zero-padded codewords, and a final sentinel ends every search.
        entries = [(int(word.ljust(MAX_WIDTH, "0"), 2), len(word), n) for n, word in self.table.items()]
        table = np.array([*sorted(entries), (2**MAX_WIDTH, 0, 0)])
        prefixes = np.arange(2**_LOOKUP_BITS) << (MAX_WIDTH - _LOOKUP_BITS)
        search_starts = np.maximum(np.searchsorted(table[:, _PATTERN], prefixes, "right") - 1, 0)
        return bind_kernel(_decode_rows, batch.arrays, table, search_starts)

    def spell(self, integers: Sequence[int]) -> list[str]:
        """An asterisk marks the placeholder codeword of an integer outside the table."""
        placeholder = self._placeholder + "*"
        return [self.table.get(int(integer), placeholder) for integer in integers]


def _pack_entry(word: str) -> int:
    return int(word, 2) << 6 | len(word)


@inlined
def _get_entry(entries: Ints, integer: int) -> int:
    return entries[min(u64(integer) + u64((len(entries) - 1) // 2), u64(len(entries) - 1))]


@inlined
def _write_exceptions(data: Bytes, writer: Writer, values: Ints, entries: Ints) -> Writer:
    previous = -1
    for i, integer in enumerate(values):
        if _get_entry(entries, integer) < 0:
            writer = write_gamma(data, writer, u64(i - previous - 1))
            writer, previous = write_gamma(data, writer, bits.encode_zigzag(integer)), i
    return writer


@kernel
def _encode_rows(arrays: BatchArrays, ideal_bits: Floats, entries: Ints) -> None:
    integers, starts, send_rounds, data, begins, ends = arrays
    end = 0
    for row in range(len(send_rounds)):
        begins[row] = end
        if send_rounds[row] >= 0:
            values = integers[u64(starts[row]) : u64(starts[row + 1])]
            writer, min_entry = bits.create_writer(end), 0
            for i in range(len(values)):
                entry = _get_entry(entries, values[i])
                writer = bits.write_bits(data, writer, u64(abs(entry) >> 6), abs(entry) & 63)
                min_entry = min(min_entry, entry)
            if min_entry < 0:
                writer = _write_exceptions(data, writer, values, entries)
            end, ideal_bits[row] = bits.count_bytes(writer[0]), writer[0] - 8 * end
        ends[row] = end


@kernel
def _decode_rows(arrays: BatchArrays, table: Ints, search_starts: Ints) -> int:
    integers, starts, send_rounds, data, begins, ends = arrays
    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        values, position, end = integers[u64(starts[row]) : u64(starts[row + 1])], 8 * begins[row], ends[row]
        for i in range(len(values)):
            lookahead = i64(bits.read_bits(data, position, MAX_WIDTH))
            entry = search_starts[u64(lookahead >> (MAX_WIDTH - _LOOKUP_BITS))]
            while table[u64(entry + 1), _PATTERN] <= lookahead:
                entry += 1
            pattern, width = table[u64(entry), _PATTERN], table[u64(entry), _WIDTH]
            values[i] = table[u64(entry), _INTEGER]
            position += width
            if (lookahead ^ pattern) >> (MAX_WIDTH - width) or position > 8 * end:
                return row
        index = -1
        while not bits.is_at_end(data, position, end):
            gap, position = read_gamma(data, position, end)
            zigzag, position = read_gamma(data, position, end)
            if position > 8 * end or gap >= u64(len(values) - index - 1):
                return row
            index += i64(gap) + 1
            values[index] = bits.decode_zigzag(zigzag)
    return -1
