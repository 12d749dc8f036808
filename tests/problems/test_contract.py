"""The contract that every problem kind must satisfy for the runtime."""

import subprocess
import sys

import numpy as np
import pytest

from qnet.problems.base import DataCosts, Problem

DIGITS = {"data": "digits", "rows": 150, "batch": 5, "ridge": 0.1, "holdout": 0.05, "split": "dirichlet"}
KEYS = {
    "average": {"dim": 3},
    "custom": {"gradient": lambda w, rng: w + rng.random(3), "dim": 3},
    "gaussian": {"data": "logistic-toy", "batch": 0.1},
    "least-squares": DIGITS | {"intercept": True},
    "logistic": {"data": {"kind": "logistic-toy", "features": 37}, "batch": 3, "ridge": 0.1},
    "regression": {},
    "softmax": DIGITS | {"intercept": True},
    "torch": DIGITS | {"hidden": [33], "batch": 1},
}


@pytest.fixture(params=Problem.builtin)
def case(request, prepare_problem):
    if request.param == "torch":
        pytest.importorskip("torch")
    return prepare_problem(5, "clients", kind=request.param, **KEYS[request.param])


def draw_point(case):
    return np.random.default_rng(0).normal(size=case.task.dims[0]).astype(case.task.dtype)


@pytest.mark.parametrize("full", [False, True])
def test_row_results_are_independent_of_other_hosted_rows(case, full):
    w = draw_point(case)
    expected = case.compute_gradient(w, 4, full, repeats=[0, 1, 2])
    metrics = case.build_costs(repeats=[0, 1, 2]).compute_metrics(np.tile(w, 15))
    for agents in ([3], [0], [1, 4]):
        actual = case.compute_gradient(w, 4, full, agents=agents, repeats=[1])
        assert (actual[:, 0] == expected[agents, 1]).all()
        for name, values in case.build_costs(agents, [1]).compute_metrics(np.tile(w, len(agents))).items():
            assert np.array_equal(values, metrics[name].reshape(5, 3)[agents, 1], equal_nan=True)


def test_server_has_zero_gradient_and_loss(case):
    gradients, costs = case.compute_gradient(draw_point(case)), case.build_costs()
    assert not gradients[0].any() and gradients[1:].any(axis=2).all()
    if isinstance(costs, DataCosts):
        assert costs.sizes[0] == 0 and costs.compute_losses(np.tile(draw_point(case), 5))[0] == 0


def test_gradient_skips_inactive_rows(case):
    costs, active = case.build_costs(), np.ones(5, bool)
    w, out = np.tile(draw_point(case), 5), costs.rows.allocate_zeros() + 7
    write_gradients = costs.bind_gradient(w, out, active=active)
    active[2] = False
    write_gradients(0)
    assert ((costs.rows.view_3d(out)[:, 0] == 7).all(axis=1) == ~active).all()


def test_config_round_trips(case):
    stored = case.problem.dump_config()
    assert Problem.model_validate(stored).dump_config() == stored


def test_loading_problem_kinds_imports_no_heavy_library():
    code = (
        "import sys; from qnet.problems.base import Problem; [*map(Problem.load_kind, Problem.builtin)];"
        "print(*{'scipy.sparse', 'pandas', 'sklearn', 'torch', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == ""


def test_only_torch_defines_segments(case):
    perceptron = {"0.weight": [33, 64], "0.bias": [33], "2.weight": [10, 33], "2.bias": [10]}
    assert case.task.segments == (perceptron if case.problem.kind == "torch" else {})
