"""`algorithm: sharded`: its recursion, its stability, and the links and sizes of its messages."""

import numpy as np
import pytest

import qnet

GRAPHS = [
    {"kind": "complete", "agents": 2},
    {"kind": "complete", "agents": 6},
    {"kind": "ring", "agents": 8},
    {"kind": "erdos-renyi", "agents": 7, "probability": 0.3, "directed": True},
]


def build_config(graph, dim, iterations, **algorithm):
    values = np.random.default_rng(0).normal(size=(graph["agents"], dim))
    return {
        "graph": graph,
        "problem": {"kind": "average", "values": values},
        "algorithm": {"kind": "sharded", "step": 0.1, **algorithm},
        "run": {"iterations": iterations},
    }


@pytest.mark.parametrize("graph", GRAPHS, ids=str)
@pytest.mark.parametrize("dim", [3, 601])
def test_uncompressed_round_extrapolates_the_mean_change(graph, dim, tmp_path):
    config = build_config(graph, dim, 12, local_steps=4, outer_rate=1.5) | {"quantizer": "none"}
    result, mean = qnet.run(config, tmp_path), config["problem"]["values"].mean(axis=0)
    expected = (1 - (1 - 1.5 * (1 - 0.9**4)) ** 3) * mean
    np.testing.assert_allclose(result.estimates[0, 0], expected, rtol=0, atol=1e-14)
    assert np.ptp(result.estimates, axis=1).max() == 0
    assert result.payload_bytes == 3 * 2 * (graph["agents"] - 1) * 8 * dim  # an optimal all-reduce's


@pytest.mark.parametrize("graph", GRAPHS, ids=str)
@pytest.mark.parametrize("dim", [1, 600])
def test_defaults_are_stable_where_local_steps_converge(graph, dim, tmp_path):
    """Half of the components reach their target within a round, and the others take many rounds."""
    target = np.random.default_rng(0).normal(size=dim)
    fractions, w = np.resize([1.0, 0.1], dim), np.zeros((graph["agents"], dim))
    experiment = {"graph": graph, "algorithm": {"kind": "sharded", "local_steps": 1}}
    with qnet.Peer(experiment, np.zeros(dim), tmp_path) as peer:
        for _ in range(300):
            peer.exchange(np.add(w, fractions * (target - w), out=w))
    assert abs(w - target).max() < 1e-6


def test_bytes_of_an_agent_stay_flat_on_a_complete_graph(tmp_path):
    for count in (2, 4, 12):
        result = qnet.run(
            build_config({"kind": "complete", "agents": count}, 24_000, 60), tmp_path / str(count)
        )
        sent = np.bincount(result.manifest["links"][:, 0], result.link_traffic[1])
        bits = 8 * sent / (10 * 24_000 * 2 * (count - 1) / count)  # for each component of an all-reduce
        assert bits.max() < min(0.7, 1.2 * bits.min())  # a Gaussian vector's integers have 0.6 bits each
        assert result.experiment["code"]["kind"] == "adaptive"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outages.probability": 0.1}, "outages"),
        ({"subspace": "smooth"}, "subspace"),
        ({"algorithm.mixing": 0.5}, "algorithm.mixing"),
        ({"algorithm.delay_rounds": 1}, "delay_rounds"),
        ({"algorithm.max_local_steps": 50}, "outside DecentralizedOptimizer"),
        ({"algorithm.threshold": 1, "quantizer": "sign"}, "replace `quantizer`"),
    ],
)
def test_unsupported_keys_are_rejected(keys, message, tmp_path):
    with pytest.raises(qnet.InputError, match=message):
        qnet.run(build_config({"kind": "path", "agents": 5}, 3, 6), tmp_path, overrides=keys)
