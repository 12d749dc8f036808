"""The set-up before the loop uses only the links, is counted, and does not depend on the ranks."""

import numpy as np
import pytest

import qnet
from tests.launching import run_on_ranks
from tests.runner.experiments import COSTS, assert_identical_results

RNG = np.random.default_rng(0)
X = (5 + RNG.normal(size=(60, 3))) * [1e-3, 1, 1e3]
Y = X @ [1e3, 1, 1e-3] + RNG.normal(size=60)
AGENTS = np.repeat(np.arange(4), [30, 0, 10, 20])
GRAPH = {"kind": "path", "agents": 4}
PROBLEM = {"kind": "least-squares", "data": {"x": X.tolist(), "y": Y.tolist(), "agent": AGENTS.tolist()}}
BLOCKS = {
    "a": {"size": 1, "agents": [0, 1, 2, 3]},
    "b": {"size": 2, "agents": [0, 1]},
    "c": {"size": 2, "agents": [2, 3]},
}
ALL = {
    "graph": GRAPH,
    "problem": PROBLEM,
    "run": {"iterations": 60, "repeats": 2},
    "cases": {
        "full": {"problem.batch": 4},
        "diagonal": {"algorithm.preconditioner": "diagonal"},
        "blocks": {"subspace": {"kind": "coupled", "blocks": BLOCKS}},
        "directed": {"graph": {"kind": "ring", "directed": True}},
        "magnitudes": {"problem": {"kind": "gaussian", "data": {"x": X.tolist()}}},
        "weights": {"algorithm": {"kind": "diffusion", "step": 1e-8}},
        "scalar": {"problem": {"kind": "custom", "factory": f"{COSTS}:DistinctInitialPoints"}},
    },
}


@pytest.fixture(scope="module")
def single_process_results(tmp_path_factory):
    return qnet.run(ALL, tmp_path_factory.mktemp("single-process"))


@pytest.mark.mpi
@pytest.mark.parametrize(("rank_count", "arguments"), [(3, ()), (4, ()), (4, ("--groups", 2))])
def test_setup_is_identical_at_any_rank_count(rank_count, arguments, single_process_results, tmp_path):
    results = run_on_ranks(rank_count, ALL, tmp_path / "out", *arguments)
    for name, expected in single_process_results.items():
        assert_identical_results(results[name], expected)
        assert results[name].summary()["setup_bytes"] == expected.summary()["setup_bytes"] > 0


def test_resume_restores_the_setup_and_counts_it_once(single_process_results, tmp_path):
    qnet.run(ALL, tmp_path, overrides={"run.iterations": 23})
    for name, result in qnet.run(ALL, tmp_path, resume=True).items():
        assert_identical_results(result, single_process_results[name])


@pytest.mark.mpi
def test_one_file_for_each_agent_gives_the_same_run_and_mpi_carries_all_of_it(tmp_path):
    for agent in range(4):
        np.savez(tmp_path / f"{agent}.npz", x=X[agent == AGENTS], y=Y[agent == AGENTS])
    expected = qnet.run({"graph": GRAPH, "problem": PROBLEM}, tmp_path / "one-file")
    problem = PROBLEM | {"data": str(tmp_path / "{agent}.npz")}
    result = run_on_ranks(4, {"graph": GRAPH, "problem": problem}, tmp_path / "out")
    assert_identical_results(result, expected)
    assert result.estimates[0, 1] == pytest.approx(np.linalg.lstsq(X, Y)[0], rel=1e-7)
    # Six tree links carry the row counts (2 floats), a triangular factor (6) and the curvature (1).
    assert result.summary()["setup_bytes"] == 6 * 8 * (2 + 6 + 1)
    assert result.summary()["mpi_bytes"] == result.payload_bytes
