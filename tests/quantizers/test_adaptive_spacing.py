"""Tests the adaptive spacing: its keys, its arithmetic, and the messages between two ends of a link."""

from decimal import Decimal

import numpy as np
import pytest

from qnet.codes.base import Code
from qnet.codes.plain import PlainCode
from qnet.comm.messages import MessageCodec
from qnet.core.errors import AgentDivergedError, RunError
from qnet.quantizers.base import Quantizer
from qnet.quantizers.exponents import compute_spacings
from tests.quantizers.support import (
    ADAPTIVE_ANQ,
    ADAPTIVE_SPECS,
    ThreeSegments,
    build_rows,
    draw_gaussian,
    resolve_quantizer,
)

MARKER = b"\xf5"
WRAPPED_SPECS = [
    {"kind": "rand-k", "k": 9, "then": ADAPTIVE_ANQ},
    {"kind": "top-k", "k": 9, "then": ADAPTIVE_ANQ},
    ThreeSegments(then=ADAPTIVE_ANQ),
]


class MarkerCode(PlainCode):
    """A user's code whose every message starts with the header's marker."""

    kind: str = "marker"

    def encode(self, integers):
        return [int(bit) for byte in (0xF5, *integers) for bit in f"{byte & 255:08b}"]

    def decode(self, bits, count):
        return np.frombuffer(bits.tobytes()[1:], np.int8)


class Link:
    """A sender and a receiver of `rows` that share nothing but bytes."""

    def __init__(self, spec, rows, code="terminator"):
        quantizer, code = resolve_quantizer(spec), Code.model_validate(code)
        self.sender, self.receiver = (MessageCodec(quantizer, code, rows, n) for n in (len(rows.agents), 0))
        self.x, self.sent, self.received = (rows.allocate_zeros() for _ in range(3))
        self.sender.allocate_buffer(np.zeros(0, np.int64))
        self.offsets = self.receiver.allocate_buffer(self.receiver.capacities)
        self.encode = self.sender.bind_encode(self.x)
        (self.rebuild_sent,) = self.sender.bind_decoders([(self.sent, 1.0)], decode_hosted=False)
        _, self.decode = self.receiver.bind_decoders([(self.received, 1.0)], decode_hosted=False)
        self.round_index = 0

    def send_vector(self, x, is_active=True):
        """Return each row's message, and assert that both ends rebuild the same values."""
        sender = self.sender
        self.x[:], self.sent[:], sender.send_rounds[:] = x, 0, np.where(is_active, self.round_index, -1)
        self.encode()
        self.rebuild_sent()
        messages = [sender.data[b:e].tobytes() for b, e in zip(sender.begins, sender.ends, strict=True)]
        self.receive_messages(messages)
        assert np.array_equal(self.sent, self.received)
        assert np.array_equal(sender.expected_exponents, self.receiver.expected_exponents)
        self.round_index += 1
        return messages

    def receive_messages(self, messages):
        receiver = self.receiver
        receiver.send_rounds[:], self.received[:] = self.sender.send_rounds, 0
        for row, (offset, message) in enumerate(zip(self.offsets, messages, strict=True)):
            receiver.begins[row], receiver.ends[row] = offset, offset + len(message)
            receiver.data[offset : offset + len(message)] = list(message)
        self.decode()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, {"eta": "adaptive"}),
        ({"eta": 0.5}, {"eta": 0.5}),
        ({"eta": "paper"}, {"eta": 0.1}),
        ("dithered", {"width": "adaptive"}),
        ("deadzone", {"width": "adaptive"}),
        ({"kind": "deadzone", "width": 2}, {"width": 2}),
        ("qsgd", {"kind": "qsgd"}),
    ],
    ids=str,
)
def test_only_omitted_spacing_becomes_adaptive(spec, expected):
    quantizer = Quantizer.model_validate(spec).with_adaptive_spacing().resolved(0.4, 8)
    assert quantizer.dump_config().items() >= expected.items()
    wrapper = Quantizer.model_validate(
        {"kind": "per-segment", "then": {"kind": "top-k", "k": 8, "then": spec}}
    )
    assert wrapper.with_adaptive_spacing().resolved(0.4, 8).then.then == quantizer


def test_spacings_are_correctly_rounded_powers_of_two():
    exponents = [*range(-17, 18), -14400, 14399]
    expected = [float(2 ** (Decimal(exponent) / 16)) for exponent in exponents]
    assert compute_spacings(np.array(exponents, np.int16)).tolist() == expected


def test_header_holds_marker_and_little_endian_exponent():
    """rms(x)/1.3 = 1.09 · 2⁻³, so e = −47; then rms(n) = 0.71 is below 0.8, so e = −48 and n = 2."""
    link = Link({"kind": "deadzone", "width": "adaptive"}, build_rows([2]), {"kind": "fixed", "width": 8})
    assert link.send_vector([0.25, 0]) == [MARKER + (-47).to_bytes(2, "little", signed=True) + b"\1\0"]
    assert link.send_vector([0.25, 0]) == [b"\3\0"]


@pytest.mark.parametrize(
    ("spec", "expected_messages", "expected_exponent"),
    [
        (ADAPTIVE_SPECS[0], ["0078", "f51100012f", "5f1db85f", "016f", "f5b000137276", "0078"], 167),
        (ADAPTIVE_SPECS[1], ["0078", "f50500526676", "c224c576", "0076", "f5a500136476", "0078"], 153),
        (ADAPTIVE_SPECS[2], ["0078", "f51100012f", "5f1db85f", "016f", "f5b000137276", "0078"], 167),
        (ADAPTIVE_SPECS[3], ["0078", "f513000160", "afd88178", "0078", "f5b3000160", "0078"], 172),
    ],
    ids=str,
)
def test_messages_are_pinned(spec, expected_messages, expected_exponent):
    link, x = Link(spec, build_rows([6])), np.array([3, -1, 0, 0.5, -2, 7])
    messages = [link.send_vector(scale * x)[0].hex() for scale in (0, 1, 4, 0.25, 1000, 0)]
    assert (messages, link.sender.expected_exponents.item()) == (expected_messages, expected_exponent)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("spec", ADAPTIVE_SPECS + WRAPPED_SPECS, ids=str)
def test_ends_agree_through_jumps_silence_and_inactive_rows(spec, dtype):
    rows, rng = build_rows([20, 0, 1, 70], 2, dtype), np.random.default_rng(0)
    link = Link(spec, rows)
    for seed in range(60):
        scale = rng.choice([0, 1e-38, 1e-20, 1, 1, 1, 1e25])
        is_active, before = rng.random(len(rows)) < 0.7, link.sender.expected_exponents.copy()
        link.send_vector(scale * draw_gaussian(rows, seed), is_active)
        is_changed = (link.sender.expected_exponents != before).reshape(len(rows), -1).any(axis=1)
        assert not is_changed[~is_active].any() and np.isfinite(link.received).all()


@pytest.mark.parametrize("scale", [1e-200, 1e-8, 1e7, 1e200])
@pytest.mark.parametrize("spec", ADAPTIVE_SPECS, ids=str)
def test_spacing_follows_shrinking_input_within_bounds_without_headers(spec, scale):
    rows = build_rows([200])
    link, beta2 = Link(spec, rows), resolve_quantizer(spec).bounds(200)[0]
    for seed in range(100):
        size, x = scale * 0.98**seed, draw_gaussian(rows, seed)
        (message,) = link.send_vector(size * x)
        assert message.startswith(MARKER) == (seed == 0) and 8 * len(message) < 4 * 200
        assert np.sum((link.received / size - x) ** 2) <= beta2 * (x @ x)


@pytest.mark.parametrize(("jump", "is_restated"), [(1e-6, False), (10, False), (25, True), (1e100, True)])
@pytest.mark.parametrize("spec", [ADAPTIVE_ANQ, {"kind": "deadzone", "width": "adaptive"}], ids=str)
def test_far_larger_input_restates_spacing(spec, jump, is_restated):
    link, x = Link(spec, build_rows([200])), draw_gaussian(build_rows([200]))
    for _ in range(20):
        link.send_vector(x)
    assert link.send_vector(jump * x)[0].startswith(MARKER) == is_restated


def test_each_segment_has_its_own_spacing():
    rows, scales = build_rows([100]), np.repeat([1e-8, 1, 1e7], [20, 50, 30])
    link = Link(ThreeSegments(then=ADAPTIVE_ANQ), rows)
    for seed in range(10):
        link.send_vector(scales * (x := draw_gaussian(rows, seed)))
        spacings = compute_spacings(link.sender.hosted_symbols.exponents) / [1e-8, 1, 1e7]
        assert spacings.max() < 1 and abs(link.received / scales - x).max() < spacings.max()


@pytest.mark.parametrize(
    "code",
    [
        *("elias", "fixed", "adaptive"),
        {"kind": "fixed", "width": 2},
        {"kind": "prefix", "table": {0: "0", 1: "10", -1: "11"}},
        {"kind": "terminator", "base": 3},
        MarkerCode(),
    ],
    ids=str,
)
def test_values_are_independent_of_code(code):
    rows = build_rows([12], 50)
    link, reference = Link(ADAPTIVE_ANQ, rows, code), Link(ADAPTIVE_ANQ, rows)
    for seed, scale in enumerate([0, 1, 1, 8, 1e-3, 1e9, *[1e9] * 20]):
        for end in (link, reference):
            end.send_vector(scale * draw_gaussian(rows, seed))
        assert np.array_equal(link.received, reference.received)


def test_message_that_starts_with_marker_gets_header():
    link = Link(ADAPTIVE_ANQ, build_rows([3]), MarkerCode())
    for _ in range(3):
        (message,) = link.send_vector([1, 2, 3])
        assert len(message) == 3 + 4 and message[:1] == message[3:4] == MARKER
        assert link.sender.ideal_bits.item() == 8 * len(message)


@pytest.mark.parametrize("spec", ADAPTIVE_SPECS + WRAPPED_SPECS[:1], ids=str)
def test_zero_vector_is_empty_under_adaptive_code(spec):
    link = Link(spec, build_rows([20]), "adaptive")
    assert [link.send_vector(value) == [b""] for value in (0, 1, 0, 0)] == [True, False, True, True]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_long_silence_keeps_spacing_normal(dtype):
    link = Link(ADAPTIVE_ANQ, build_rows([3], dtype=dtype))
    for value in [1, *[0] * 4000]:
        link.send_vector(value)
    assert np.finfo(dtype).tiny < compute_spacings(link.sender.expected_exponents).item() < 1e-30
    assert link.send_vector(1)[0].startswith(MARKER) and link.received.all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("spec", ADAPTIVE_SPECS, ids=str)
def test_input_near_overflow_is_reported(spec, dtype):
    with pytest.raises(AgentDivergedError):
        Link(spec, build_rows([3], dtype=dtype)).send_vector(np.finfo(dtype).max)


@pytest.mark.parametrize("header", ["f5", "f500", "f5ff7f", "f50080"])
def test_truncated_or_out_of_range_header_is_rejected(header):
    """Under the adaptive code an empty body is valid, so only the header can be the cause."""
    link = Link(ADAPTIVE_ANQ, build_rows([3]), "adaptive")
    link.receive_messages([bytes.fromhex("f50000")])
    with pytest.raises(RunError, match=f"cannot decode agent 0's message: .* byte_count={len(header) // 2}"):
        link.receive_messages([bytes.fromhex(header)])
