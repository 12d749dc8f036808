"""Small experiment configurations that together cover every code path of the runtime."""

from pathlib import Path

import numpy as np

COSTS = Path(__file__).with_name("costs.py")
BASE = {
    "graph": {"kind": "ring", "agents": 5},
    "problem": {"kind": "regression", "dim": 7},
    "algorithm": {"kind": "diffusion", "step": 0.02},
    "run": {"iterations": 120, "repeats": 2, "seed": 3},
}
COUPLED = {
    "kind": "coupled",
    "blocks": {"a": {"size": 2, "agents": [0, 1, 2]}, "b": {"size": 3, "agents": [2, 3, 4]}},
}
RELAYED = {"graph": {"kind": "path"}, "subspace": {"kind": "smooth", "rank": 2, "hops": 3}}
BLOCK_BASIS = np.random.default_rng(0).normal(size=(10, 2)).round(2).tolist()
CASES = {
    "paper": {"quantizer.omega": "paper"},
    "one repeat": {"run.repeats": 1},
    "floats": {"quantizer": {"kind": "none", "precision": "float32"}},
    "blocks": {"subspace": COUPLED, "problem.dim": None},
    "relays": RELAYED | {"code": "elias"},
    "scales": {"algorithm.kind": "actc", "quantizer": "qsgd", "code": "fixed"},
    "memory": {
        "algorithm.kind": "error-feedback",
        "quantizer": "top-k",
        "code": "adaptive",
        "problem.dim": 40,
    },
    "local steps": {"algorithm": {"kind": "exact-diffusion", "local_steps": 7}, "quantizer": "rand-k"},
    "directed": {"algorithm.kind": "push-sum", "graph.directed": True},
    "dropouts": {
        "algorithm.kind": "choco",
        "quantizer": "dithered",
        "code": "adaptive",
        "problem.dim": 40,
        "outages": {"probability": 0.4, "period": 7},
    },
    "changing graph": {
        "outages": {"cycle": [[[0, 1], [2, 3]], [[1, 2], [3, 4]], [[4, 0]]]},
        "run.repeats": 1,
    },
    "fewer messages": {
        "graph.kind": "complete",
        "subspace": {"kind": "matrix", "basis": BLOCK_BASIS},
        "problem": {"kind": "regression", "dim": 2, "drift_variance": 1e-4},
        "algorithm": {
            "kind": "exact-diffusion",
            "step": 0.02,
            "local_steps": 3,
            "links": "sparse",
            "delay_rounds": 1,
            "mixing_momentum": 0.5,
            "output_averaging": 0.3,
        },
    },
    "long delay": RELAYED | {"algorithm.kind": "choco", "algorithm.delay_rounds": 3, "code": "adaptive"},
    "shards": {"algorithm": {"kind": "sharded", "step": 0.002, "local_steps": 7}, "problem.dim": 200},
    "random shards": {"algorithm.kind": "sharded", "graph.directed": True, "quantizer": "anq"},
    "custom initial point": {"problem": {"kind": "custom", "factory": f"{COSTS}:DistinctInitialPoints"}},
}
ALL = BASE | {"cases": CASES}


def assert_identical_results(result, expected):
    """Assert that `result` is complete, with exactly the estimates and per-link traffic of `expected`."""
    assert result.status == "complete", result.faults
    for actual_estimate, expected_estimate in zip(result.estimates, expected.estimates, strict=True):
        assert np.array_equal(actual_estimate, expected_estimate), result.name
    assert np.array_equal(result.link_traffic, expected.link_traffic), result.name
    assert result.broadcast_bytes == expected.broadcast_bytes, result.name
    assert result.history.payload_bytes[-1] == result.payload_bytes
