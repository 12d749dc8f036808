"""Delayed rounds, momentum on the mixing and output averaging, against plain NumPy and the optimum."""

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError

AGENT_COUNT, STEP, MIXING, INTEGRAL, LOCAL_STEPS = 6, 0.1, 0.5, 0.2, 2
VALUES = np.random.default_rng(0).normal(size=(AGENT_COUNT, 3))
AVERAGE = {"graph": {"kind": "ring", "agents": AGENT_COUNT}, "problem": {"kind": "average", "values": VALUES}}
RING_WEIGHTS = sum(np.roll(np.eye(AGENT_COUNT), shift, axis=0) for shift in (-1, 0, 1)) / 3


def simulate_exact_diffusion(round_count, delay_rounds=0, mixing_momentum=0, output_averaging=1):
    w, d, m, average = np.zeros((4, *VALUES.shape))
    in_flight = [0 * w] * delay_rounds
    for round_index in range(round_count):
        for _ in range(LOCAL_STEPS):
            w = w - STEP * (w - VALUES) - d / LOCAL_STEPS
        e = in_flight.pop(0) if delay_rounds else MIXING / 2 * (w - RING_WEIGHTS @ w)
        m = mixing_momentum * m + (1 + mixing_momentum) * e
        w, d = w - m - delay_rounds * INTEGRAL * e, d + INTEGRAL * e
        in_flight.append(MIXING / 2 * (w - RING_WEIGHTS @ w))
        average = average + max(output_averaging, 1 / (round_index + 1)) * (w - average)
    return average


@pytest.mark.parametrize(
    "keys",
    [
        {"delay_rounds": 0},
        {"delay_rounds": 1},
        {"delay_rounds": 3},
        {"mixing_momentum": 0.6},
        {"output_averaging": 0.2},
        {"delay_rounds": 1, "mixing_momentum": 0.6, "output_averaging": 0.2},
    ],
    ids=str,
)
def test_exact_diffusion_follows_its_equations(keys, tmp_path):
    gains = {"step": STEP, "mixing": MIXING, "integral": INTEGRAL, "local_steps": LOCAL_STEPS}
    algorithm = {"kind": "exact-diffusion", **gains, **keys}
    config = AVERAGE | {"algorithm": algorithm, "quantizer": "none", "run": {"iterations": 12 * LOCAL_STEPS}}
    result = qnet.run(config, tmp_path / "out")
    np.testing.assert_allclose(result.estimates[0], simulate_exact_diffusion(12, **keys), atol=1e-12)
    assert result.link_traffic[0].tolist() == [12] * 2 * AGENT_COUNT  # the rounds in flight are counted too


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(
    "algorithm",
    [
        {"delay_rounds": 1},
        {"delay_rounds": 4},
        {"delay_rounds": 2, "local_steps": 5},
        {"links": "sparse", "output_averaging": 0.1},
        {"kind": "exact-diffusion", "step": 0.05, "mixing_momentum": 0.7},
        {"kind": "exact-diffusion", "step": 0.05, "mixing_momentum": 0.9, "delay_rounds": 1},
    ],
    ids=str,
)
def test_default_gains_reach_the_optimum_in_any_units(algorithm, scale, tmp_path):
    config = AVERAGE | {"problem": {"kind": "average", "values": scale * VALUES}, "algorithm": algorithm}
    result = qnet.run(config, tmp_path / "out")
    assert np.abs(result.estimates[0] / scale - VALUES.mean(axis=0)).max() < 1e-6
    assert result.summary()["converged"]


def test_preconditioned_run_with_delay_and_averaging_reaches_least_squares(tmp_path):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(120, 3)) * [1e-3, 1, 1e4]
    y = x @ [1e3, 1, 1e-4] + rng.normal(size=120)
    problem = {"kind": "least-squares", "data": {"x": x, "y": y}}
    algorithm = {"delay_rounds": 1, "output_averaging": 0.2}
    result = qnet.run(AVERAGE | {"problem": problem, "algorithm": algorithm}, tmp_path / "out")
    np.testing.assert_allclose(result.estimates[0], np.tile(np.linalg.lstsq(x, y)[0], (6, 1)), rtol=1e-6)


@pytest.mark.parametrize("kind", ["diffusion", "choco", "error-feedback"])
def test_delay_keeps_the_mean_of_the_agents(kind, tmp_path):
    algorithm = {"kind": kind, "step": 0.05, "delay_rounds": 1}
    config = AVERAGE | {"algorithm": algorithm, "quantizer": "none", "run": {"iterations": 800}}
    estimates = qnet.run(config, tmp_path / "out").estimates[0]
    np.testing.assert_allclose(estimates.mean(axis=0), VALUES.mean(axis=0), atol=1e-9)


def test_checkpoints_change_neither_estimates_nor_curves(tmp_path):
    config = AVERAGE | {"algorithm": {"delay_rounds": 3}, "run": {"iterations": 40}}
    expected = qnet.run(config, tmp_path / "expected")
    result = qnet.run(config | {"run": {"iterations": 40, "checkpoint_every": 7}}, tmp_path / "out")
    assert np.array_equal(result.history.msd, expected.history.msd)
    assert np.array_equal(result.history.payload_bytes, expected.history.payload_bytes)


def test_peer_applies_a_delayed_round_in_the_next_exchange():
    algorithm = {"kind": "diffusion", "mixing": 1, "delay_rounds": 1}
    network = {"graph": {"kind": "complete", "agents": 2}, "algorithm": algorithm, "quantizer": "none"}
    with qnet.Peer(network, start=np.zeros(1)) as peer:
        w = peer.exchange(np.array([[1.0], [3.0]]))
        assert w.tolist() == [[1.0], [3.0]]
        assert peer.exchange(w + 10).tolist() == [[12.0], [12.0]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algorithm": {"kind": "beer", "delay_rounds": 1}}, "'beer' allows at most 0"),
        ({"algorithm": {"kind": "error-feedback", "delay_rounds": 2}}, "allows at most 1, not 2"),
        ({"algorithm": {"delay_rounds": 17}}, "delay_rounds"),
        ({"algorithm": {"delay_rounds": 1}, "outages": {"probability": 0.1}}, "outages"),
        ({"algorithm": {"links": "sparse"}, "outages": {"probability": 0.1}}, "outages"),
        ({"algorithm": {"kind": "exact-diffusion", "delay_rounds": 2, "mixing_momentum": 0.5}}, "at most 1"),
    ],
)
def test_invalid_combination_is_refused(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        qnet.run(AVERAGE | keys, tmp_path / "out")
