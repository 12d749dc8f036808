"""Tests the terminator code against a pure-Python reference implementation."""

import itertools
import math

import numpy as np
import pytest

from qnet.codes.bitstream import decode, encode, spell
from qnet.codes.terminator_groups import group_shape
from qnet.core.errors import InputError
from tests.codes.support import Loopback, draw_row

BASES = [2, 3, 4, 5, 8, 15, 16, 255, 1000, 65535]


def generate_reference_symbols(integers, base):
    """Digit strings are ordered by length, and lexicographically within a length."""
    for n in map(int, integers):
        rank, length = min(2 * n - 1 if n > 0 else -2 * n, 2**64 - 1), 0
        while rank >= base**length:
            rank, length = rank - base**length, length + 1
        yield from (rank // base**i % base + 1 for i in reversed(range(length)))
        yield 0


def encode_reference(integers, base):
    size, _ = group_shape(base)

    def pack_symbols(symbols):
        text = ""
        for start in range(0, len(symbols), size):
            group = symbols[start : start + size]
            width = ((base + 1) ** len(group) - 1).bit_length()
            text += f"{sum(symbol * (base + 1) ** i for i, symbol in enumerate(group)):0{width}b}"
        return text

    symbols = list(generate_reference_symbols(integers, base))
    length = math.ceil(len(pack_symbols(symbols)) / 8)
    while len(pack_symbols([*symbols, 1])) <= 8 * length:
        symbols.append(1)
    return int("0" + pack_symbols(symbols).ljust(8 * length, "0"), 2).to_bytes(length)


@pytest.mark.parametrize("base", BASES)
def test_bytes_and_ideal_bits_match_reference(base):
    rng, counts = np.random.default_rng(base), [*range(12), 40]
    link = Loopback({"base": base}, counts)
    for _ in range(15):
        rows = [draw_row(rng, count) for count in counts]
        assert link.send_rows(rows) == [encode_reference(row, base) for row in rows]
        symbols = list(generate_reference_symbols(np.concatenate(rows), base))
        assert link.ideal_bits == pytest.approx(len(symbols) * math.log2(base + 1))


@pytest.mark.parametrize(("base", "per_byte"), [(2, 5), (3, 4)])
def test_small_bases_pack_one_group_per_byte(base, per_byte):
    integers = np.arange(-9000, 9000)
    symbols = len(list(generate_reference_symbols(integers, base)))
    assert encode(integers, {"base": base}).nbytes == math.ceil(symbols / per_byte)
    assert 8 / per_byte <= 1.01 * math.log2(base + 1)


def test_packing_overhead_is_bounded_for_every_base():
    for base in [*range(2, 1100), *range(1100, 65536, 97)]:
        size, width = group_shape(base)
        assert width / size <= (1.01 if base < 16 else 1.025) * math.log2(base + 1)


def test_base_two_codeword_lengths_match_paper():
    integers = range(-300, 300)
    assert [len(word) for word in spell(integers)] == [1 + math.ceil(math.log2(abs(n) + 1)) for n in integers]


@pytest.mark.parametrize("base", [2, 3, 15, 255, 65535])
def test_truncated_or_extended_message_is_rejected(base):
    """This holds only for byte-aligned groups: part of any other group decodes as different symbols."""
    rng, code = np.random.default_rng(base), {"base": base}
    for count, extra in itertools.product(range(1, 9), [0, 1, 85, 121, 255]):
        message = encode(draw_row(rng, count), code).tobytes()
        for corrupted in (message[:-1], message + bytes([extra])):
            with pytest.raises(InputError, match="corrupt"):
                decode(corrupted, count, code)


@pytest.mark.parametrize("base", [1, 0, 65536, 2.5, True])
def test_invalid_base_is_rejected(base):
    with pytest.raises(InputError, match=r"code\.base"):
        encode([1], {"base": base})


@pytest.mark.parametrize("count", [1, 2, 5, 8])
def test_unrolled_path_matches_general_path(count):
    """Adding an empty row to the batch disables the unrolled fast paths."""
    rng = np.random.default_rng(count)
    links = [Loopback("terminator", counts) for counts in ([count], [count, 0])]
    rejected_count = 0
    for _ in range(1500):
        row = np.rint(rng.normal(0, rng.choice([0.5, 3, 20, 200]), count)).astype(int)
        message = bytearray(encode_reference(row, 2))
        assert links[0].send_rows([row])[0] == links[1].send_rows([row, row[:0]])[0] == message
        message[rng.integers(len(message))] = rng.integers(256)
        corrupted = (message + rng.bytes(1))[: len(message) + rng.integers(-1, 2)]
        outcomes = []
        for link in links:
            link.receiver.data[: len(corrupted)], link.receiver.ends[0] = (
                memoryview(corrupted),
                len(corrupted),
            )
            outcomes.append(link.receiver.integers.tolist() if link.decode() == -1 else None)
        assert outcomes[0] == outcomes[1]
        rejected_count += outcomes[0] is None
    assert 0 < rejected_count < 1500
