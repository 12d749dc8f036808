"""Runs with an adaptive spacing converge in any units, and are identical at any rank count and on resume."""

import numpy as np
import pytest

import qnet
from tests.launching import run_on_ranks
from tests.quantizers.support import ADAPTIVE_ANQ, ADAPTIVE_SPECS
from tests.runner.experiments import BASE, COUPLED, RELAYED, assert_identical_results

OUTAGES = {"probability": 0.4, "period": 7}
STAR = {
    "graph.kind": "star",
    "problem": {"kind": "logistic", "data": {"kind": "logistic-toy", "rows": 60, "features": 3}, "batch": 4},
}
CASES = {
    "one repeat": {"run.repeats": 1},
    "non-uniform": {"quantizer.omega": "paper", "code": "fixed"},
    "blocks": {"subspace": COUPLED, "problem.dim": None},
    "relays": RELAYED | {"code": "elias"},
    "two channels": {"algorithm.kind": "beer", "outages": OUTAGES},
    "outages": {"algorithm.kind": "exact-diffusion", "quantizer": ADAPTIVE_SPECS[2], "outages": OUTAGES},
    "trigger": {
        "algorithm": {"kind": "error-feedback", "trigger": 0.1},
        "quantizer": {"kind": "deadzone", "width": "adaptive"},
        "code": "adaptive",
    },
    "segments": {
        "algorithm.kind": "choco",
        "quantizer": {
            "kind": "per-segment",
            "segments": {"weight": [5], "bias": [2]},
            "then": {"kind": "top-k", "k": 3, "then": ADAPTIVE_ANQ},
        },
        "outages": OUTAGES,
    },
    "participation": STAR
    | {"algorithm": {"kind": "qlsd-plus", "step": 0.002, "participation": 0.5, "downlink": "quantized"}},
    "langevin": STAR | {"algorithm": {"kind": "langevin", "step": 0.002}, "outages": OUTAGES},
}
ALL = BASE | {"quantizer": ADAPTIVE_ANQ, "cases": CASES}
GRAPHS = [{"kind": "ring", "agents": 12}, {"kind": "torus", "agents": 36}, {"kind": "path", "agents": 50}]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return qnet.run(ALL, tmp_path_factory.mktemp("expected"))


def build_average_config(graph, values, algorithm, quantizer, iterations):
    problem = {"kind": "average", "values": values}
    sections = {"graph": graph, "problem": problem, "algorithm": algorithm, "quantizer": quantizer}
    return sections | {"run": {"iterations": iterations}}


@pytest.mark.mpi
@pytest.mark.parametrize("rank_count", [2, 5])
def test_results_are_independent_of_rank_count(rank_count, expected, tmp_path):
    for name, result in run_on_ranks(rank_count, ALL, tmp_path / "out").items():
        assert_identical_results(result, expected[name])


@pytest.mark.mpi
def test_resume_restores_spacings_at_another_rank_count(expected, tmp_path):
    run_on_ranks(3, ALL, tmp_path / "out", "--set", "run.iterations=33")
    run_on_ranks(2, ALL, tmp_path / "out", "--set", "run.iterations=80", "--resume")
    for name, result in qnet.run(ALL, tmp_path / "out", resume=True).items():
        assert_identical_results(result, expected[name])
        assert [attempt.last_iteration for attempt in result.attempts] == [33, 80, 120]


@pytest.mark.parametrize(("eta", "is_stored"), [("adaptive", True), ("paper", False), (0.1, False)])
def test_checkpoint_holds_spacings_only_if_they_adapt(eta, is_stored, tmp_path):
    qnet.run(BASE | {"quantizer": {"eta": eta}}, tmp_path)
    with np.load(next(tmp_path.glob("checkpoints/*/*.npz"))) as arrays:
        assert ("channel 0 spacing.values" in arrays) == is_stored


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph["kind"])
@pytest.mark.parametrize("quantizer", ADAPTIVE_SPECS, ids=str)
def test_average_is_exact_in_any_units(quantizer, graph, tmp_path):
    """Most of the iterations come after the error has reached the rounding error."""
    probe = {"graph": graph, "problem": "average", "run": {"iterations": 1}}
    rho = qnet.run(probe, tmp_path).summary()["rho"]
    algorithm = {"kind": "exact-diffusion", "step": min(1, (2 * (1 - rho)) ** 0.5)}
    for scale, offset in [(1e-8, 0), (1e-8, 1e-2), (1, 1e6), (1e7, 0)]:
        values = offset + scale * np.random.default_rng(0).standard_normal((graph["agents"], 12))
        result = qnet.run(
            build_average_config(graph, values, algorithm, quantizer, 5000), tmp_path, overwrite=True
        )
        assert abs(result.estimates - values.mean(0)).max() < 1e-10 * abs(values.mean(0)).max()
        assert result.summary()["bits_per_component"] < 5


@pytest.mark.parametrize(
    ("kind", "quantizer"),
    [
        (kind, quantizer)
        for kind in ("diffusion", "actc", "error-feedback", "choco", "exact-diffusion", "beer", "push-sum")
        for quantizer in ADAPTIVE_SPECS
        if quantizer["kind"] != "deadzone" or kind not in ("diffusion", "actc")  # which need an unbiased one
    ],
    ids=str,
)
def test_default_gains_reach_unquantized_fixed_point_on_bipartite_graph(kind, quantizer, tmp_path):
    graph = {"edges": [[left, right] for left in range(4) for right in range(4, 8)]}
    for dim in (1, 5):
        values = np.random.default_rng(0).standard_normal((8, dim))
        config = build_average_config(graph, values, {"kind": kind, "step": 0.05}, quantizer, 2500)
        result = qnet.run(config, tmp_path / f"adaptive-{dim}")
        exact_config = config | {"algorithm": result.experiment["algorithm"], "quantizer": "none"}
        assert result.estimates == pytest.approx(
            qnet.run(exact_config, tmp_path / f"{dim}").estimates, abs=1e-10
        )
