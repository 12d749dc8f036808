"""`quantizer.max_message_bytes` holds for every message, and runs still reach the optimum."""

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError
from qnet.results.captures import decode_captured
from tests.launching import run_on_ranks
from tests.runner.experiments import BASE, COUPLED, RELAYED, assert_identical_results

RNG = np.random.default_rng(0)
VALUES = 1e4 * (3 + RNG.normal(size=(6, 200))) * 10 ** RNG.uniform(-1, 1, 200)
AVERAGE = {"graph": {"kind": "ring", "agents": 6}, "problem": {"kind": "average", "values": VALUES.tolist()}}
X = (5 + RNG.normal(size=(100, 6))) * 10.0 ** np.arange(-3, 3)
LEAST_SQUARES = {"kind": "least-squares", "data": {"x": X.tolist(), "y": RNG.normal(size=100).tolist()}}
CAPPED = BASE | {
    "problem": {"kind": "regression", "dim": 40},
    "algorithm": {"kind": "auto", "step": 0.01},
    "quantizer": {"max_message_bytes": 6},
    "cases": {
        "default": {},
        "outages": {"code": "adaptive", "outages": {"probability": 0.4, "period": 7}},
        "all components": {"algorithm.kind": "beer", "code": "adaptive", "quantizer.max_message_bytes": 16},
        "blocks": {"subspace": COUPLED, "problem.dim": None, "quantizer.max_components": 3},
        "relays": RELAYED | {"code": "elias", "algorithm.kind": "error-feedback"},
        "set-up": {"problem": LEAST_SQUARES, "algorithm.preconditioner": "full", "run.repeats": 1},
    },
}


def list_message_sizes(result):
    return [len(data) for record in result.ledgers[0].read_records("messages") for data in record["data"]]


@pytest.mark.parametrize(
    ("cap", "kind", "code"),
    [
        (12, "anq", "terminator"),
        (32, "anq", "terminator"),
        (51, "anq", "adaptive"),
        (12, "deadzone", "adaptive"),
        (12, "dithered", "fixed"),
    ],
)
def test_defaults_reach_the_optimum_within_the_cap(cap, kind, code, tmp_path):
    sections = {
        "quantizer": {"kind": kind, "max_message_bytes": cap},
        "code": code,
        "run": {"capture": 10**6},
    }
    result = qnet.run(AVERAGE | sections, tmp_path)
    sizes = list_message_sizes(result)
    assert len(sizes) == 6 * result.iterations and 0.9 * cap < max(sizes) <= cap
    assert result.converged
    np.testing.assert_allclose(result.estimates[0], np.tile(VALUES.mean(axis=0), (6, 1)), rtol=1e-9)
    (message,) = decode_captured(result, round_=20)
    assert 0 < np.count_nonzero(message.values) <= result.experiment["quantizer"]["max_components"]


def test_cap_that_never_binds_changes_nothing(tmp_path):
    expected = qnet.run(AVERAGE, tmp_path / "uncapped")
    assert "max_message_bytes" not in expected.experiment["quantizer"]
    result = qnet.run(AVERAGE | {"quantizer": {"max_message_bytes": 10**5}}, tmp_path / "capped")
    assert_identical_results(result, expected)


def test_setup_messages_are_split(tmp_path):
    config = {"graph": {"kind": "path", "agents": 2}, "problem": LEAST_SQUARES, "run": {"iterations": 1}}
    summary = qnet.run(config | {"quantizer": {"max_message_bytes": 5}}, tmp_path).summary()
    # Each of two links carries 2, 21 and 1 floats before the loop, and then one message.
    assert summary["setup_bytes"] == 2 * (16 + 168 + 8)
    assert summary["messages"] == 2 * (4 + 34 + 2 + 1)


@pytest.mark.mpi
def test_results_are_identical_across_ranks_and_resumes(tmp_path):
    expected = qnet.run(CAPPED, tmp_path / "expected")
    run_on_ranks(5, CAPPED, tmp_path / "out", "--set", "run.iterations=33")
    for name, result in run_on_ranks(2, CAPPED, tmp_path / "out", "--resume").items():
        assert_identical_results(result, expected[name])


def test_peer_keeps_the_steps_that_do_not_fit(tmp_path):
    w = np.zeros_like(VALUES)
    with qnet.Peer(
        {"graph": AVERAGE["graph"], "quantizer": {"max_message_bytes": 12}}, w[0], tmp_path
    ) as peer:
        w += VALUES
        for _ in range(3000):
            peer.exchange(w)
    np.testing.assert_allclose(w, np.tile(VALUES.mean(axis=0), (6, 1)), rtol=1e-9)


@pytest.mark.parametrize(
    ("quantizer", "sections", "message"),
    [
        ({"max_message_bytes": 3}, {}, "give at least 4"),
        ({"eta": 0.1}, {}, "leave out 'eta'"),
        ({"max_components": 100}, {}, "at most 45 fit"),
        ({"max_message_bytes": None, "max_components": 5}, {}, "needs 'max_message_bytes'"),
        ({"kind": "qsgd"}, {}, "set a kind that has it: anq"),
        (
            {"kind": "top-k", "max_message_bytes": None, "then": {"max_message_bytes": 12}},
            {},
            "whole message",
        ),
        ({}, {"algorithm": "diffusion"}, "with max_message_bytes' is biased"),
        ({}, {"algorithm": "actc"}, "with max_message_bytes' is biased"),
        ({}, {"algorithm": "qlsd", "problem": {"kind": "gaussian", "data": "digits"}}, "biases its draws"),
        ({"max_message_bytes": 7}, {"graph": {"kind": "ring", "agents": 6, "directed": True}}, "unquantized"),
    ],
)
def test_cap_that_cannot_be_honoured_is_rejected(quantizer, sections, message, tmp_path):
    keys = {key: x for key, x in ({"max_message_bytes": 12} | quantizer).items() if x is not None}
    with pytest.raises(InputError, match=message):
        qnet.run(AVERAGE | sections | {"quantizer": keys}, tmp_path)
