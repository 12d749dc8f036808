"""Posterior diagnostics: mixing, comparison with a reference run, and predictive metrics."""

import json

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError
from qnet.report.posterior import plot_posterior
from qnet.results.posterior import mixing
from qnet.results.posterior.draws import Predictions
from tests.sampling.support import (
    DIM,
    PRECISION,
    PRIOR_PRECISION,
    X,
    build_classifier_config,
    build_gaussian_config,
)

pytest.importorskip("arviz")
LARGE_STEP_SAMPLER = {"kind": "qlsd-plus", "step": 0.3 / PRECISION}


def test_diagnostics_of_mixed_chains_match_arviz(run_experiment):
    result = run_experiment(build_gaussian_config(LARGE_STEP_SAMPLER, iterations=2000, repeats=4))
    report, inference_data, arviz = result.diagnostics(), result.to_arviz(), mixing.import_arviz()
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert report["mixed"] and report["verdict"].startswith("The chains have mixed")
    assert inference_data.posterior["theta"].shape == (4, 1500, DIM)
    assert report["ess"] == pytest.approx(float(arviz.ess(inference_data)["theta"].min()))
    assert report["r_hat"] >= float(arviz.rhat(inference_data)["theta"].max())
    assert report["bytes_per_effective_sample"] == result.payload_bytes / report["ess"]
    assert list(plot_posterior(result)) == ["traces"]


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("algorithm", [{"step": 1e-5}, {"burn_in": 599}, {"burn_in": 600}])
def test_verdict_reports_unmixed_chains(run_experiment, algorithm, repeats):
    result = run_experiment(build_gaussian_config(LARGE_STEP_SAMPLER | algorithm, repeats=repeats))
    report = result.diagnostics(run_experiment(build_gaussian_config(LARGE_STEP_SAMPLER, repeats=1)))
    assert not report["mixed"] and "have not mixed" in report["verdict"]
    json.dumps(report, allow_nan=False)
    assert len(plot_posterior(result)) == (report["draws"] > 0)


def test_verdict_reports_overdispersion_without_reference_run(run_experiment):
    algorithm, quantizer = LARGE_STEP_SAMPLER | {"kind": "qlsd"}, {"kind": "qsgd", "levels": 1}
    report = run_experiment(build_gaussian_config(algorithm, quantizer, repeats=8)).diagnostics()
    assert report["mixed"] and "too wide" in report["verdict"]


def test_reference_comparison_matches_numpy_formulas(run_experiment):
    result, reference = (
        run_experiment(build_gaussian_config(algorithm, repeats=2))
        for algorithm in (LARGE_STEP_SAMPLER, {"kind": "hmc"})
    )

    def compute_hpd_level(draws):
        data_term = np.square(draws[:, :, None] - X).sum(axis=(2, 3))
        potentials = data_term + PRIOR_PRECISION * np.square(draws).sum(axis=2)
        return np.quantile(potentials / 2, 0.99)

    report = result.diagnostics(reference)
    samples, reference_samples = result.samples, reference.samples
    hpd_ratio = compute_hpd_level(samples) / compute_hpd_level(reference_samples)
    assert report["hpd_error"] == pytest.approx(abs(hpd_ratio - 1))
    assert report["variance_ratio"] == pytest.approx(
        samples.var(axis=(0, 1)).sum() / reference_samples.var(axis=(0, 1)).sum()
    )
    with pytest.raises(InputError, match="same problem"):
        result.diagnostics(run_experiment(build_classifier_config({"kind": "sgld"}, intercept=True)))
    other_prior = run_experiment(
        build_gaussian_config(LARGE_STEP_SAMPLER, repeats=1), **{"problem.prior_precision": 1}
    )
    assert "problem.prior_precision" in result.diagnostics(other_prior)["verdict"]


def test_predictions_are_averaged_over_draws(run_experiment):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 3)), rng.integers(2, size=200)
    test_split = {"holdout": None, "test": {"x": x.tolist(), "y": y.tolist()}}
    result, reference = (
        run_experiment(build_classifier_config({"kind": kind}, **test_split)) for kind in ("qlsd", "hmc")
    )
    probabilities, reference_probabilities = (
        (1 / (1 + np.exp(-case.samples @ x.T))).mean(axis=(0, 1)) for case in (result, reference)
    )
    report = result.diagnostics(reference)
    assert report["accuracy"] == pytest.approx(np.mean((probabilities > 0.5) == y))
    assert report["agreement"] == np.mean((probabilities > 0.5) == (reference_probabilities > 0.5))
    assert report["total_variation"] == pytest.approx(np.abs(probabilities - reference_probabilities).mean())
    assert list(plot_posterior(result, reference)) == ["traces", "calibration"]


def test_calibration_error_weights_bins_by_row_count():
    probabilities = np.array([[1, 0], [0.95, 0.05], [0.05, 0.95], [0.45, 0.55]])
    predictions = Predictions(probabilities, np.array([0, 0, 0, 1]))
    assert predictions.accuracy == 0.75
    assert predictions.calibration_error == pytest.approx((0.9 + 0.45) / 4)


def test_missing_data_or_arviz_omits_only_dependent_diagnostics(run_experiment, tmp_path, monkeypatch):
    np.savez(path := tmp_path / "rows.npz", x=X)
    problem = {"kind": "gaussian", "data": str(path)}
    result = run_experiment(build_gaussian_config(LARGE_STEP_SAMPLER, repeats=2, problem=problem))
    path.unlink()
    report = result.diagnostics(result)
    assert report["ess"] and report["hpd_error"] is None and "rows.npz" in report["verdict"]
    monkeypatch.setattr(mixing, "find_spec", lambda name: None)
    assert "needs ArviZ" in result.diagnostics()["verdict"]


def test_diagnostics_execute_user_code_only_with_run_code(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "user_model.py").write_text(
        "import torch\n"
        "def build_model():\n"
        "    open(__file__ + '.ran', 'w').close()\n"
        "    return torch.nn.Linear(3, 2)\n"
    )
    config = build_classifier_config(
        {"kind": "sgld", "step": 1e-3}, kind="torch", factory=f"{tmp_path}/user_model.py:build_model"
    )
    result = qnet.run(config, tmp_path / "out")
    (marker := tmp_path / "user_model.py.ran").unlink()
    assert "run_code=True" in result.diagnostics()["verdict"] and list(plot_posterior(result)) == ["traces"]
    assert not marker.exists()
    assert result.diagnostics(run_code=True)["accuracy"] > 0.5


def test_mixing_is_unknown_without_arviz(run_experiment, monkeypatch):
    monkeypatch.setattr(mixing, "find_spec", lambda name: None)
    report = run_experiment(build_gaussian_config(LARGE_STEP_SAMPLER, iterations=2000)).diagnostics()
    assert report["mixed"] is None and "not checked" in report["verdict"]
