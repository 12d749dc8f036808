"""Gradients, losses and theory of the problem kinds `average` and `gaussian`."""

import numpy as np
import pytest

from qnet.core.errors import InputError


def test_average_optimum_is_mean_of_values(prepare_problem):
    case = prepare_problem(kind="average", values=[[1, 2], [3, 4], [8, 0]])
    assert case.compute_gradient(1.0, 9)[:, 0].tolist() == [[0, -1], [-2, -3], [-7, 1]]
    theory = case.compute_theory()
    assert theory.optimum == pytest.approx([4, 2] * 3) and theory.convexity == pytest.approx(1)


def test_readings_stream_in_order_and_cycle(prepare_problem, tmp_path):
    (tmp_path / "d.csv").write_text("agent,hour,kelvin\n2,0,10\n0,0,1\n2,1,20\n0,1,3\n2,2,60\n")
    case = prepare_problem(kind="average", data="d.csv", columns="kelvin")
    readings = [(-case.compute_gradient(0.0, iteration)).ravel().tolist() for iteration in range(4)]
    assert readings == [[1, 0, 10], [3, 0, 20], [1, 0, 60], [3, 0, 10]]
    assert case.compute_gradient(0.0, full=True).ravel().tolist() == [-2, 0, -30]
    assert case.compute_theory().optimum == pytest.approx([16] * 3)


def test_gaussian_toy_is_identical_for_clients_and_pooled(prepare_problem):
    x = prepare_problem(21, "clients", kind="gaussian", data="gaussian-toy").task.owned["x"]
    assert x.sizes[0] == 0 and 10 <= x.sizes[1:].min() < x.sizes.max() <= 200 and x.values.shape[1] == 50
    assert (
        prepare_problem(3, "pooled", kind="gaussian", data="gaussian-toy").task.owned["x"].values == x.values
    ).all()
    means = np.array([x.get_part(agent).mean(0) for agent in range(1, 21)])
    assert means.std() == pytest.approx(5, abs=4 * 5 / 2000**0.5)
    with pytest.raises(InputError, match="clients: 4"):
        prepare_problem(4, kind="gaussian", data="gaussian-toy")


def test_gaussian_gradients_losses_and_theory_match_numpy(prepare_problem):
    case = prepare_problem(kind="gaussian", data={"kind": "gaussian-toy", "clients": 3, "dim": 2}, batch=0.1)
    parts = [case.task.owned["x"].get_part(agent) for agent in range(3)]
    w, costs = np.array([1.0, 2]), case.build_costs()
    assert costs.batches.tolist() == [round(len(x) / 10) for x in parts]
    assert costs.compute_losses(np.tile(w, 3)) == pytest.approx(
        [np.square(w - x).sum(1).mean() / 2 for x in parts]
    )
    exact = case.compute_gradient(w, full=True)
    np.testing.assert_allclose(exact[:, 0], [w - x.mean(0) for x in parts])
    variances = np.array([x.var(0) for x in parts]) / costs.batches[:, None]
    noise = case.compute_gradient(w, repeats=range(20_000)) - exact
    for sample, expected in ((noise, 0), (noise**2, variances)):
        assert (abs(sample.mean(1) - expected) < 4 * sample.std(1) / 20_000**0.5).all()
    theory, weights = case.compute_theory(), costs.sizes / costs.sizes.mean()
    np.testing.assert_allclose(theory.optimum, np.tile(np.concatenate(parts).mean(0), 3))
    assert theory.msd_per_step == pytest.approx(weights**2 @ variances.sum(1) / 18)
    pooled = np.square(w - np.concatenate(parts)).sum(1).mean() / 2
    assert case.problem.compute_scores(case.task, np.tile(w, (2, 3, 1))) == pytest.approx({"loss": pooled})
