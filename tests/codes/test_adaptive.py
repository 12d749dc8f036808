"""Tests the message sizes of the adaptive code, and its choice of a method for each row."""

import itertools

import numpy as np
import pytest

from qnet.codes.adaptive import Adaptive
from qnet.codes.bitstream import decode, encode
from qnet.codes.blocks import BLOCK_SIZE
from tests.codes.support import Loopback, compute_entropy_bytes, draw_row

DISTRIBUTIONS = {
    "one in a hundred": lambda rng, n: (rng.random(n) < 0.01) * rng.choice([-1, 1], n),
    "sparse": lambda rng, n: rng.normal(0, 0.3, n),
    "a quarter": lambda rng, n: rng.normal(0, 0.435, n),
    "narrow": lambda rng, n: rng.normal(0, 2, n),
    "wide": lambda rng, n: rng.laplace(0, 300, n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "one-sided": lambda rng, n: rng.integers(0, 1000, n),
    "gaps, then values": lambda rng, n: np.r_[rng.geometric(0.01, n // 2), rng.normal(0, 2, n // 2)],
}


@pytest.mark.parametrize("count", [1, 5, 6, 784, 10**5])
def test_zero_row_encodes_to_empty_message(count):
    link = Loopback("adaptive", [count])
    link.send_rows([np.full(count, 3)])
    assert link.send_rows([np.zeros(count, int)]) == [b""]


def test_five_ternary_integers_encode_to_one_byte():
    rows = [row for row in itertools.product([0, 1, -1], repeat=5) if any(row)]
    assert {len(message) for message in Loopback("adaptive", [5] * len(rows)).send_rows(rows)} == {1}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("count", [60_000, 10**6])
def test_first_long_message_is_within_three_percent_of_entropy(distribution, count):
    integers = np.rint(DISTRIBUTIONS[distribution](np.random.default_rng(1), count)).astype(np.int64)
    message = encode(integers, "adaptive")
    assert message.nbytes <= 1.03 * compute_entropy_bytes(integers)
    assert np.array_equal(decode(message, count, "adaptive"), integers)


def test_short_messages_exceed_entropy_by_less_than_one_byte():
    rows, link = np.rint(np.random.default_rng(2).normal(0, 20, (2000, 5))), Loopback("adaptive", [5])
    assert sum(len(link.send_rows([row])[0]) for row in rows) < compute_entropy_bytes(rows) + len(rows)


def test_coordinate_history_compresses_below_histogram_entropy():
    """Half of the coordinates are constant; the others drift at individual rates and are rounded."""
    rng, link = np.random.default_rng(3), Loopback("adaptive", [2000])
    drift = rng.normal(0, 0.2, 2000) * (rng.random(2000) < 0.5)
    rows = np.diff(np.rint(np.cumsum(drift * rng.exponential(1, (200, 2000)), axis=0)), axis=0)
    assert sum(len(link.send_rows([row])[0]) for row in rows) < 0.65 * compute_entropy_bytes(rows)


def test_worst_case_misprediction_stays_within_capacity():
    link, rng = Loopback("adaptive", [100]), np.random.default_rng(4)
    for _ in range(700):
        link.send_rows([np.r_[1, np.zeros(99, int)]])
    (message,) = link.send_rows([rng.integers(2**62, 2**63, 100)])
    assert len(message) <= Adaptive().capacity(np.array([100]))[0]


def test_mixed_dense_and_sparse_blocks_round_trip():
    rng, count = np.random.default_rng(5), 6 * BLOCK_SIZE + 1
    link = Loopback("adaptive", [count])
    for _ in range(25):
        part_sizes = np.diff([0, *np.sort(rng.integers(0, count, 3)), count])
        link.send_rows([np.concatenate([draw_row(rng, size) for size in part_sizes])])


@pytest.mark.parametrize("nonzero_count", [1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1])
@pytest.mark.parametrize("trailing_zeros", [0, 1, 3 * BLOCK_SIZE])
def test_sparse_blocks_round_trip_at_block_boundaries(nonzero_count, trailing_zeros):
    row = np.r_[np.tile([0, 0, 0, 0, -1], nonzero_count), np.zeros(trailing_zeros, int)]
    Loopback({"kind": "adaptive", "learn_up_to": 0}, [len(row)]).send_rows([row])


@pytest.mark.parametrize("sigma", [0.5, 2, 100])
def test_dense_homogeneous_row_uses_marked_blocks_and_preserves_model(sigma):
    rng, link = np.random.default_rng(6), Loopback("adaptive", [10_000])
    range_coded_link = Loopback({"kind": "adaptive", "blocks_from": 2**16}, [10_000])
    for _ in range(3):
        homogeneous = np.rint(rng.normal(0, sigma, 10_000)).astype(np.int64)
        (message,) = link.send_rows([homogeneous])
        assert message == encode(homogeneous, {"kind": "adaptive", "learn_up_to": 0}).tobytes() + b"\0"
        assert len(message) <= 1.03 * compute_entropy_bytes(homogeneous)
        sparse, heterogeneous = (
            homogeneous * (rng.random(10_000) < 0.2),
            homogeneous * np.repeat([1, 8], 5000),
        )
        for row in (sparse, heterogeneous):
            assert link.send_rows([row]) == range_coded_link.send_rows([row])


def test_very_long_rows_have_no_model():
    assert Adaptive().count_model_bytes(np.array([10**7])).tolist() == [0]
