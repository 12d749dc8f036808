"""Tests the public functions `encode`, `decode` and `spell`."""

import doctest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bitarray import bitarray

from qnet.codes import bitstream
from qnet.codes.bitstream import decode, encode, spell
from qnet.core.errors import InputError, RunError
from tests.codes.support import draw_row

UNARY_SOURCE = """
from bitarray import bitarray
from qnet.codes.plain import PlainCode

class Unary(PlainCode):
    kind: str = "unary"

    def encode(self, integers):
        return bitarray("".join("1" * n + "0" for n in integers), endian="little")

    def decode(self, bits, count):
        return map(len, bits.to01().split("0")[:-1])
"""


def test_module_doctest_passes():
    assert doctest.testmod(bitstream) == (0, 2)


@pytest.mark.parametrize("code", ["terminator", {"base": 7}, "elias", {"kind": "elias", "variant": "delta"}])
def test_decode_infers_count(code):
    rng = np.random.default_rng(1)
    for count in [*range(30), 5000]:
        integers = draw_row(rng, count)
        assert np.array_equal(decode(encode(integers, code), code=code), integers)


@pytest.mark.parametrize("count", [3, 5000])
def test_encode_accepts_any_integer_array_like(count):
    integers = np.arange(count) % 100
    read_only = np.frombuffer(integers.tobytes(), integers.dtype)
    variants = [
        integers.tolist(),
        read_only,
        np.repeat(integers, 2)[::2],
        *map(integers.astype, ["u1", "i4", "u8", ">i8"]),
    ]
    assert all(encode(variant) == encode(integers) for variant in variants)


def test_decode_accepts_any_bytes_like():
    bits = encode([4, -9, 0])
    variants = [
        bits,
        bitarray(bits, endian="little"),
        bits.tobytes(),
        bytearray(bits),
        np.frombuffer(bits, np.uint8),
    ]
    assert all(decode(variant).tolist() == [4, -9, 0] for variant in variants)


def test_concurrent_calls_share_no_state():
    def run_round_trip(n):
        message = encode([n, 7, -n], "adaptive")
        return message, decode(message, 3, "adaptive")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run_round_trip, [*range(200)] * 2))
    for n, (message, integers) in enumerate(results[:200]):
        assert integers.tolist() == [n, 7, -n] and message == results[200 + n][0]


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: encode([0.5]), "float64"),
        (lambda: encode([2**63]), "fit int64"),
        (lambda: encode([2**70]), "fit int64"),
        (lambda: encode([[1, 2]]), "flatten"),
        (lambda: encode([1], "elais"), "did you mean 'elias'"),
        (lambda: encode([1], {"bass": 3}), "did you mean 'base'"),
        (lambda: decode(b"\x01", code="adaptive"), "pass count"),
        (lambda: decode(b"", -1), "0 or more"),
        (lambda: decode(bitarray("101")), "not a multiple of 8"),
        (lambda: decode(encode([1, 2]), 3), "corrupt"),
        (lambda: decode(bytes(10**4), 1), "corrupt"),
        (lambda: decode(b"\xff"), "corrupt"),
    ],
)
def test_invalid_input_raises_input_error(call, pattern):
    with pytest.raises(InputError, match=pattern):
        call()


def test_spell_returns_none_for_adaptive_code():
    assert spell([1, 2], "adaptive") is None


def test_entry_point_registers_code(tmp_path, monkeypatch):
    (tmp_path / "unary_code.py").write_text(UNARY_SOURCE)
    dist_info = tmp_path / "unary_code-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: unary-code\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[qnet.codes]\nunary = unary_code:Unary\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert encode([2, 0, 1], "unary") == bitarray("11001000")
    assert decode(bitarray("11001000"), 3, "unary").tolist() == [2, 0, 1]
    with pytest.raises(InputError, match="corrupt"):
        decode(b"\xff", 3, "unary")
    with pytest.raises(RunError, match="capacity"):
        encode([10**4], "unary")
