"""Gradients, theory and keys of `problem: regression`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import block_diag, expm
from scipy.sparse import csr_array

from qnet.core.errors import InputError
from qnet.network.graph import Graph

REFERENCE = Path(__file__).parents[2] / "topologies" / "reference"


@pytest.mark.parametrize("blocks", [False, True])
def test_theory_matches_reference_msd(prepare_problem, blocks):
    files = {
        key: str(REFERENCE / f"{key}.csv") for key in ("targets", "regressor_variance", "noise_variance")
    }
    basis = np.loadtxt(REFERENCE / "basis.csv", delimiter=",")
    theory = prepare_problem(50, kind="regression", **files).compute_theory(
        np.kron(basis, np.eye(5)) if blocks else basis, blocks
    )
    assert 10 * np.log10(0.01 * theory.msd_per_step) == pytest.approx(-33.31, abs=0.005)


@pytest.mark.parametrize("sparse", [False, True])
def test_theory_matches_dense_algebra_for_unequal_dimensions(prepare_problem, sparse):
    dims = [2, 3, 1]
    case = prepare_problem(kind="regression", dim=dims)
    coupled = np.eye(3)[[0, 1, 0, 1, 2, 2]] / np.sqrt(2)
    u = coupled if sparse else np.linalg.qr(np.random.default_rng(0).normal(size=(6, 3)))[0]
    theory = case.compute_theory(csr_array(u) if sparse else u, blocks=True)
    targets, (regressor, noise) = case.task.owned["targets"].values, case.task.owned["variances"].values.T
    h = np.diag(np.repeat(regressor, dims))
    optimum = u @ np.linalg.solve(u.T @ h @ u, u.T @ h @ targets)
    s = [
        (a * b + a**2 * e @ e) * np.eye(len(e)) + a**2 * np.outer(e, e)
        for a, b, e in zip(regressor, noise, np.split(targets - optimum, [2, 5]), strict=True)
    ]
    np.testing.assert_allclose(theory.optimum, optimum)
    assert theory.msd_per_step == pytest.approx(
        np.trace(np.linalg.solve(u.T @ h @ u, u.T @ block_diag(*s) @ u)) / 6
    )
    assert theory.convexity == pytest.approx(np.linalg.eigvalsh(u.T @ h @ u)[0])
    assert theory.curvature == regressor.max()


def test_gradient_has_expected_mean_and_covariance(prepare_problem):
    case = prepare_problem(
        kind="regression", targets=[[1, -2]] * 3, regressor_variance=1.5, noise_variance=0.4
    )
    draws = case.compute_gradient(0.0, repeats=range(50_000)).reshape(-1, 2)
    e = np.array([1.0, -2.0])
    np.testing.assert_allclose(case.compute_gradient(0.0, full=True)[0, 0], -1.5 * e)
    noise = draws + 1.5 * e
    products = noise[:, :, None] * noise[:, None, :]
    covariance = 1.5 * 0.4 * np.eye(2) + 1.5**2 * (np.outer(e, e) + e @ e * np.eye(2))
    for sample, expected in ((noise, 0), (products, covariance)):
        assert (abs(sample.mean(0) - expected) < 4 * sample.std(0) / len(sample) ** 0.5).all()


def test_random_targets_are_smoothed_by_heat_kernel(prepare_problem):
    edgeless = Graph(list("abcdefg"), np.empty((0, 2), np.int64), np.empty(0))
    raw = prepare_problem(edgeless, kind="regression").task.owned["targets"].values.reshape(7, 5)
    smooth = prepare_problem(7, kind="regression").task.owned["targets"].values.reshape(7, 5)
    laplacian = 2 * np.eye(7) - np.roll(np.eye(7), 1, 0) - np.roll(np.eye(7), -1, 0)
    np.testing.assert_allclose(smooth, expm(-2 * laplacian) @ raw, atol=1e-11)


def test_theory_scales_to_many_agents_and_large_dimension(prepare_problem):
    assert prepare_problem(100_000, kind="regression").compute_theory().optimum.shape == (500_000,)
    assert prepare_problem(2, kind="regression", dim=200_000).compute_theory().msd_per_step > 0


def test_subspace_determines_dimensions(prepare_problem):
    assert prepare_problem(kind="regression", dims=np.array([1, 4, 2])).task.dims.tolist() == [1, 4, 2]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dim": [1, 2]}, "2 entries for 3 agents"),
        ({"dim": 2, "dims": np.array([2, 3, 2])}, "agent 1 dimension 2, but the subspace gives it 3"),
        ({"dim": 2, "targets": [[1], [2], [3]]}, "problem.dim differs"),
        ({"dim": 10**15}, "components over all agents"),
        ({"noise_variance": [1, 2]}, "noise_variance has 2 values for 3 agents"),
        ({"regressor_variance": -1}, "must be non-negative"),
    ],
)
def test_invalid_keys_raise_descriptive_error(prepare_problem, keys, message):
    with pytest.raises(InputError, match=message):
        prepare_problem(kind="regression", **keys)
