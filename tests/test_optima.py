"""Quantized runs converge to a centralized solver's optimum, within the error predicted from the step."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import qnet

AGENT_COUNT, ROW_COUNT, RIDGE = 6, 600, 0.1
RNG = np.random.default_rng(0)
X = RNG.standard_normal((ROW_COUNT, 4))
SCORES = X @ RNG.standard_normal((4, 3)) + RNG.standard_normal((ROW_COUNT, 3))
CLASSIFIER = LogisticRegression(alpha=RIDGE * ROW_COUNT, fit_intercept=False, tol=1e-10)


@pytest.mark.parametrize(
    ("kind", "y", "solver"),
    [
        ("least-squares", SCORES[:, 0], Ridge(RIDGE * ROW_COUNT, fit_intercept=False)),
        ("logistic", (SCORES[:, 0] > 0).astype(int), CLASSIFIER),
        ("softmax", SCORES.argmax(axis=1), CLASSIFIER),
    ],
)
def test_linear_models_converge_to_scikit_learn_optimum(kind, y, solver, tmp_path):
    np.savez(tmp_path / "rows.npz", x=X, y=y)
    config = {
        "graph": {"kind": "complete", "agents": AGENT_COUNT},
        "problem": {"kind": kind, "data": str(tmp_path / "rows.npz"), "batch": 1, "ridge": RIDGE},
        "algorithm": {"kind": "choco", "step": 0.002},
        "run": {"iterations": 30_000, "repeats": 50},
    }
    result = qnet.run(config, tmp_path / "out")
    squared_errors = ((result.estimates - solver.fit(X, y).coef_.T.ravel()) ** 2).sum(axis=2).mean(axis=1)
    predicted_msd = 10 ** (result.summary()["predicted_msd_db"] / 10)
    assert squared_errors.mean() == pytest.approx(
        predicted_msd, abs=4 * squared_errors.std() / len(squared_errors) ** 0.5
    )


def test_coupled_agents_converge_to_cvxpy_optimum(tmp_path):
    values, step = [[1.0, 2.0], [3.0, 4.0, 5.0], [7.0]], 0.001
    west, east = cp.Variable(2), cp.Variable(1)
    vectors = [west, cp.hstack([west, east]), east]
    cp.Problem(cp.Minimize(sum(cp.sum_squares(w - y) for w, y in zip(vectors, values, strict=True)))).solve()
    blocks = {"west": {"size": 2, "agents": [0, 1]}, "east": {"size": 1, "agents": [1, 2]}}
    config = {
        "graph": {"kind": "path", "agents": 3},
        "subspace": {"kind": "coupled", "blocks": blocks},
        "problem": {"kind": "average", "values": values},
        "algorithm": {"kind": "choco", "step": step},
        "run": {"iterations": 20_000},
    }
    for estimate, optimum in zip(qnet.run(config, tmp_path).estimates, vectors, strict=True):
        # Gradients are exact and of magnitude 1 at the optimum, so bias and rounding are both about one step.
        assert estimate[0] == pytest.approx(optimum.value, abs=3 * step)
