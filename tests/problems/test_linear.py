"""Linear models, compared with NumPy, CVXPY and scikit-learn."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

KINDS = ["least-squares", "logistic", "softmax"]
RIDGE = 0.1


@pytest.fixture(params=KINDS)
def prepare_linear(request, prepare_problem):
    """A function that prepares three agents with 9, 30 and 21 rows of 3 features and an intercept."""
    rng = np.random.default_rng(0)
    kind = request.param
    y = rng.normal(size=60) if kind == "least-squares" else rng.integers(2 + (kind == "softmax"), size=60)
    data = {"x": rng.normal(size=(60, 3)), "y": y, "agent": np.repeat([0, 1, 2], [9, 30, 21])}
    return lambda **keys: prepare_problem(
        **{"kind": kind, "data": data, "ridge": RIDGE, "intercept": True} | keys
    )


def get_examples(case, agent):
    return case.task.owned["x"].get_part(agent), case.task.owned["y"].get_part(agent)


def compute_reference(kind, w, x, y):
    """Return each example's loss and gradient, without the ridge."""
    scores = x @ w.reshape(x.shape[1], -1)
    if kind == "least-squares":
        return (scores[:, 0] - y) ** 2 / 2, x * (scores - y[:, None])
    logits = scores if kind == "softmax" else np.hstack([0 * scores, scores])
    residuals = (softmax(logits, axis=1) - np.eye(logits.shape[1])[y])[:, -scores.shape[1] :]
    losses = -log_softmax(logits, axis=1)[np.arange(len(y)), y]
    return losses, (x[:, :, None] * residuals[:, None, :]).reshape(len(x), -1)


@pytest.mark.parametrize("size", [1, 1000])
def test_losses_and_gradients_match_numpy(prepare_linear, size):
    case = prepare_linear()
    w = size * np.random.default_rng(1).normal(size=case.task.dims[0])
    gradients, losses = case.compute_gradient(w), case.build_costs().compute_losses(np.tile(w, 3))
    for agent in range(3):
        loss, gradient = compute_reference(case.problem.kind, w, *get_examples(case, agent))
        np.testing.assert_allclose(gradients[agent, 0], gradient.mean(0) + RIDGE * w, atol=1e-12)
        assert losses[agent] == pytest.approx(loss.mean() + RIDGE / 2 * w @ w)


def test_minibatches_are_drawn_with_replacement(prepare_linear):
    case = prepare_linear(batch=9)
    w = np.full(case.task.dims[0], 0.1)
    draws, exact = case.compute_gradient(w, repeats=range(20_000)), case.compute_gradient(w, full=True)
    assert (draws[0] == exact[0]).all()  # agent 0 has only 9 rows, so its gradient is exact
    noise = draws[2] - exact[2]
    variance = compute_reference(case.problem.kind, w, *get_examples(case, 2))[1].var(0) / 9
    for sample, expected in ((noise, 0), (noise**2, variance)):
        assert (abs(sample.mean(0) - expected) < 4.5 * sample.std(0) / len(sample) ** 0.5).all()


@pytest.mark.parametrize("weighting", ["rows", "agents"])
@pytest.mark.parametrize("blocks", [False, True])
def test_optimum_matches_cvxpy_and_msd_matches_dense_algebra(prepare_linear, blocks, weighting):
    case = prepare_linear(batch=9, weighting=weighting)
    sizes = case.task.owned["x"].sizes
    weights = sizes / sizes.mean() if weighting == "rows" else np.ones(3)
    kind, dim = case.problem.kind, case.task.dims[0]
    basis = np.linalg.qr(np.random.default_rng(2).normal(size=(3 * dim, 5) if blocks else (3, 2)))[0]
    u = basis if blocks else np.kron(basis, np.eye(dim))
    theory = case.compute_theory(basis, blocks)

    z = cp.Variable(u.shape[1])
    total_cost = 0
    for agent, block in enumerate(np.split(u, 3)):
        x, y = get_examples(case, agent)
        scores = x @ cp.reshape(block @ z, (4, dim // 4), order="C")
        cost = RIDGE / 2 * cp.sum_squares(block @ z)
        if kind == "least-squares":
            cost += cp.sum_squares(scores[:, 0] - y) / 2 / len(y)
        elif kind == "logistic":
            cost += (cp.sum(cp.logistic(scores)) - y @ scores[:, 0]) / len(y)
        else:
            cost += (
                cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], scores))
            ) / len(y)
        total_cost += weights[agent] * cost
    cp.Problem(cp.Minimize(total_cost)).solve(solver="CLARABEL", canon_backend="SCIPY")
    np.testing.assert_allclose(theory.optimum, u @ z.value, atol=1e-4)

    hessians, noises = [], []
    for agent, w in enumerate(np.split(theory.optimum, 3)):
        x, y = get_examples(case, agent)
        differences = [
            compute_reference(kind, w + h, x, y)[1] - compute_reference(kind, w - h, x, y)[1]
            for h in 1e-5 * np.eye(dim)
        ]
        hessians.append(weights[agent] * (np.mean(differences, axis=1) / 2e-5 + RIDGE * np.eye(dim)))
        noises.append(
            weights[agent] ** 2 * np.cov(compute_reference(kind, w, x, y)[1].T, bias=True) / 9 * (len(y) > 9)
        )
    h, s = (u.T @ block_diag(*parts) @ u for parts in (hessians, noises))
    assert theory.msd_per_step == pytest.approx(np.trace(np.linalg.solve(h, s)) / 6)
    assert theory.convexity == pytest.approx(np.linalg.eigvalsh(h)[0])
    assert theory.curvature >= max(np.linalg.eigvalsh(hessian)[-1] for hessian in hessians) - 1e-8


def test_optimum_and_scores_match_scikit_learn(prepare_linear):
    case = prepare_linear(split="iid", holdout=0.2)
    x, y = case.task.owned["x"].values, case.task.owned["y"].values
    test_x, test_y = case.task.shared["test_x"], case.task.shared["test_y"]
    optimum = case.compute_theory().optimum.reshape(3, -1)
    scores = case.problem.compute_scores(case.task, optimum[None])
    metrics = case.build_costs().compute_metrics(optimum.ravel())
    if case.problem.kind == "least-squares":
        fit = Ridge(RIDGE * len(y), fit_intercept=False).fit(x, y)
        expected = {"loss": np.mean((fit.predict(x) - y) ** 2) / 2}
        expected["test_loss"] = np.mean((fit.predict(test_x) - test_y) ** 2) / 2
    else:
        fit = LogisticRegression(alpha=RIDGE * len(y), fit_intercept=False, solver="newton-cg", tol=1e-12)
        probabilities = fit.fit(x, y).predict_proba(test_x)
        expected = {"loss": log_loss(y, fit.predict_proba(x)), "accuracy": fit.score(x, y)}
        expected |= {"test_loss": log_loss(test_y, probabilities), "test_accuracy": fit.score(test_x, test_y)}
        np.testing.assert_allclose(
            case.problem.predict_probabilities(case.task, optimum), probabilities, atol=1e-8
        )
    expected["loss"] += RIDGE / 2 * np.sum(fit.coef_**2)
    np.testing.assert_allclose(optimum[0], fit.coef_.T.ravel(), atol=1e-8)
    assert scores == pytest.approx(expected)
    expected["local_loss"] = expected.pop("loss")
    expected.pop("accuracy", None)
    assert {name: values.mean() for name, values in metrics.items()} == pytest.approx(expected)


def test_centralized_sgd_attains_predicted_msd(prepare_linear):
    case, step = prepare_linear(batch=2, ridge=0.5), 0.005
    theory, costs = case.compute_theory(), case.build_costs(repeats=range(200))
    w, out = costs.rows.allocate_zeros(), costs.rows.allocate_zeros()
    gradient = costs.bind_gradient(w, out)
    for iteration in range(2500):
        gradient(iteration)
        costs.rows.view_3d(w)[:] -= step * np.average(costs.rows.view_3d(out), 0, costs.sizes)
    errors = np.square(costs.rows.view_3d(w)[0] - theory.optimum[: case.task.dims[0]]).sum(1)
    assert abs(errors.mean() - step * theory.msd_per_step) < 4 * errors.std() / len(errors) ** 0.5


@pytest.mark.parametrize("prepare_linear", KINDS[1:], indirect=True)
def test_soft_gradient_of_one_hot_labels_equals_gradient(prepare_linear):
    case = prepare_linear(ridge=0, unlabelled=6)
    costs, w, (x, y) = case.build_costs(), np.linspace(-1, 1, case.task.dims[0]), get_examples(case, 1)
    assert costs.unlabelled.shape == (6, 4) and costs.sizes.sum() == 54
    one_hot = np.eye(len(case.task.shared["classes"]))[y]
    np.testing.assert_allclose(
        costs.compute_soft_gradient(w, x, one_hot), case.compute_gradient(w)[1, 0], atol=1e-14
    )


@pytest.mark.parametrize("kind", KINDS)
def test_theory_omits_non_unique_optimum(prepare_problem, kind):
    x = [[1, 1], [2, 2], [-1, -1], [-3, -3]] if kind == "least-squares" else [[1], [2], [-1], [-3]]
    theory = prepare_problem(2, kind=kind, data={"x": x, "y": [1, 1, 0, 0]}).compute_theory()
    assert theory.optimum is None and theory.curvature > 0


def test_theory_of_large_problem_has_only_curvature(prepare_problem):
    case = prepare_problem(
        2, kind="logistic", data={"kind": "logistic-toy", "rows": 500, "features": 2000}, ridge=1
    )
    exact = max(np.linalg.norm(get_examples(case, agent)[0], 2) ** 2 / 250 for agent in range(2)) / 4 + 1
    theory = case.compute_theory()
    assert theory.optimum is None and theory.curvature == pytest.approx(exact, rel=1e-3)


def test_scores_report_sampled_estimate_count(prepare_problem, monkeypatch):
    monkeypatch.setattr("qnet.problems.supervised._MAX_SCORING_MULTIPLICATIONS", 1)
    case = prepare_problem(50, kind="logistic", data="logistic-toy")
    scores = case.problem.compute_scores(case.task, np.zeros((2, 50, 10)))
    assert scores["scored_estimates"] == 10 and scores["loss"] == pytest.approx(np.log(2))
