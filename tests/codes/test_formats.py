"""Pins the wire formats. Changing one invalidates captured messages and published byte counts."""

import zlib

import numpy as np
import pytest
from bitarray import bitarray

from qnet.codes.bitstream import decode, encode, spell
from qnet.core.errors import InputError
from tests.codes.support import EXTREMES, Loopback

TABLE = {0: "0", 1: "10", -1: "110", 2: "111"}
INTEGERS = [0, 1, -1, 2, 0, -7, 100]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("terminator", "39a68f7c78"),
        ({"base": 3}, "840c25fd51"),
        ({"base": 4}, "0b365b4a85"),
        ({"base": 65535}, "00000001000000020000000300000000000e000000c70000"),
        ("fixed", "1200020406001d8e"),
        ({"kind": "fixed", "width": 4}, "01230ef01720"),
        ("elias", "a648f01900"),
        ({"kind": "elias", "variant": "delta"}, "a2b24e2240"),
        ({"kind": "prefix", "table": TABLE}, "5b830f80c8"),
        ("adaptive", "483e1c485b"),
        ({"kind": "adaptive", "learn_up_to": 0}, "ead3480c062d753818e84a4080023100"),
    ],
)
def test_message_bytes_are_pinned(code, expected):
    assert encode(INTEGERS, code).tobytes().hex() == expected


@pytest.mark.parametrize(("count", "checksum"), [(5, 3713732676), (1000, 1895404071), (70000, 2676678174)])
def test_adaptive_stream_checksum_is_pinned(count, checksum):
    link, steps = Loopback("adaptive", [count]), np.arange(1, count + 1)
    rows = [
        (steps * steps * (t + 3) % 1009 - 504) // 7 ** (t % 3) * (steps % (t % 7 + 1) == 0) for t in range(70)
    ]
    assert zlib.crc32(b"".join(link.send_rows([row])[0] for row in rows)) == checksum


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("terminator", "# 1# 2# 11# # 222# 2112111#"),
        ({"base": 12}, "# 1# 2# 3# # 1.2# 1.4.7#"),
        ("elias", "1 010 011 00100 1 0001111 000000011001000"),
        ({"kind": "elias", "variant": "delta"}, "1 0100 0101 01100 1 00100111 00010001001000"),
        ("fixed", "00000000 00000001 00000010 00000011 00000000 00001110 11000111"),
        ({"kind": "prefix", "table": TABLE}, "0 10 110 111 0 0* 0*"),
    ],
)
def test_spell_returns_expected_codewords(code, words):
    assert spell(INTEGERS, code) == words.split()


@pytest.mark.parametrize(
    "code",
    ["elias", {"kind": "elias", "variant": "delta"}, *({"kind": "fixed", "width": w} for w in (1, 5, 64))],
)
def test_message_is_concatenation_of_codewords(code):
    integers = [*range(-40, 40), *EXTREMES, *(2**k for k in range(63))]
    assert encode(integers, code).tobytes() == bitarray("".join(spell(integers, code))).tobytes()


def test_prefix_message_matches_bitarray_encode():
    integers, expected = np.random.default_rng(1).integers(-1, 3, 999), bitarray()
    table = {integer: bitarray(word) for integer, word in TABLE.items()}
    expected.encode(table, integers.tolist())
    assert encode(integers, {"kind": "prefix", "table": table}).tobytes() == expected.tobytes()


def test_prefix_decoder_rejects_unknown_codeword():
    with pytest.raises(InputError, match="corrupt"):
        decode(b"\x00", 1, {"kind": "prefix", "table": {0: "01", 1: "1"}})


@pytest.mark.parametrize(
    ("table", "pattern"),
    [
        ({0: "0", 1: "1", 5: "01"}, "codeword of 5, 01, starts with that of 0"),
        ({0: "1", 1: "1"}, "not prefix-free"),
        ({0: 0, 1: 10}, "in quotes"),
        ({0: "012"}, "'2'"),
        ({0: ""}, "from 1 to 56 bits"),
        ({0: "0" * 57}, "from 1 to 56 bits"),
        ({10**9: "0"}, "32768"),
        ({}, "empty"),
    ],
)
def test_invalid_prefix_table_is_rejected(table, pattern):
    with pytest.raises(InputError, match=pattern):
        encode([0], {"kind": "prefix", "table": table})
