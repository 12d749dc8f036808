"""`converged` is true for a run that has reached its answer, and otherwise names the cause and the remedy."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import qnet
from qnet.results.disagreement import measure_disagreement
from qnet.runner.driver import Driver
from qnet.runner.settling import SettlingCriterion
from tests.launching import ROOT
from tests.runner.experiments import COSTS, COUPLED

DIFFUSION = {"kind": "diffusion", "step": 0.01}
KELVIN = [[289.0], [290.5], [291.0], [289.5]]
MILLI = [[0.002, 0.001], [0.004, 0.003], [0.003, 0.002], [0.003, 0.006]]
LINE = np.arange(50.0)[:, None]
STREAM = {"graph": {"kind": "ring", "agents": 6}, "problem": {"kind": "regression"}, "quantizer": "none"}


def build_average(values, iterations, algorithm=DIFFUSION, graph="ring", **sections):
    return {
        "graph": {"kind": graph, "agents": len(values)},
        "problem": {"kind": "average", "values": np.asarray(values).tolist()},
        "algorithm": algorithm,
        "quantizer": "none",
        "run": {"iterations": iterations},
    } | sections


@pytest.mark.parametrize(
    ("source", "overrides"),
    [
        (ROOT / "topologies/ring.yaml", {}),
        (ROOT / "topologies/reference/experiment.yaml", {"run.repeats": 3}),
        (build_average(MILLI, 3000), {}),
        (build_average([[-1.0], [2.0], [-4.0], [3.0]], 400, {"kind": "exact-diffusion", "step": 0.3}), {}),
        (build_average(KELVIN, 4029, DIFFUSION | {"local_steps": 10}, "complete"), {}),
        (
            STREAM | {"algorithm": {"kind": "push-sum", "step": 0.01}},
            {"graph.directed": True, "run.iterations": 2000},
        ),
    ],
    ids=["ring", "reference", "milli", "optimum of 0", "partial last round", "directed"],
)
def test_settled_run_converges(source, overrides, tmp_path):
    summary = qnet.run(source, tmp_path, overrides=overrides).summary()
    assert summary["converged"] is True and summary["estimated_iterations_needed"] is None
    assert not any("not converged" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(("values", "graph"), [(KELVIN, "ring"), (LINE, "path")], ids=["kelvin", "line"])
def test_estimated_iterations_suffice_and_half_of_them_do_not(values, graph, tmp_path):
    def estimate_iterations(iterations):
        result = qnet.run(build_average(values, iterations, graph=graph), tmp_path, overwrite=True)
        return result.summary()["estimated_iterations_needed"]

    needed = estimate_iterations(1000)
    assert estimate_iterations(needed) is None and estimate_iterations(needed // 2) is not None


def test_offset_does_not_hide_disagreement(tmp_path):
    values = 51 + np.linspace(-2, 2, 20)[:, None]
    result = qnet.run(build_average(values, 100_000, graph="path"), tmp_path)
    assert result.converged is False and result.convergence.iterations_needed is None
    assert "disagree" in result.convergence.warning and "exact-diffusion" in result.convergence.warning


def test_ill_conditioned_least_squares_is_still_moving(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal([200, 0], [30, 0.05], (80, 2))
    data = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x @ [0.01, 20]})
    experiment = STREAM | {"problem": {"kind": "least-squares", "data": data}, "run": {"iterations": 5000}}
    result = qnet.run(experiment | {"algorithm": {"kind": "diffusion", "step": 1e-5}}, tmp_path)
    assert result.converged is False and result.convergence.iterations_needed > 10**6


@pytest.mark.parametrize(
    ("quantizer", "cause"),
    [({"kind": "deadzone", "width": 10}, "stayed at 0"), ({"kind": "anq", "eta": 0.01}, "noise is")],
)
def test_coarse_fixed_spacing_does_not_converge(quantizer, cause, tmp_path):
    algorithm = {"kind": "diffusion" if quantizer["kind"] == "anq" else "error-feedback", "step": 0.01}
    result = qnet.run(build_average(MILLI, 3000, algorithm, quantizer=quantizer), tmp_path)
    assert result.converged is False
    assert cause in result.convergence.warning and "eta or width" in result.convergence.warning


def test_vanishing_step_stalls(tmp_path):
    algorithm = {"kind": "exact-diffusion", "step": 0.01, "schedule": {"kind": "halving", "every": 10}}
    result = qnet.run(build_average(KELVIN, 2000, algorithm), tmp_path)
    assert result.converged is False and "misses the optimum" in result.convergence.warning


@pytest.mark.parametrize(
    "subspace", [{"kind": "consensus"}, {"kind": "smooth", "rank": 2, "hops": 3}], ids=str
)
@pytest.mark.parametrize("offset", [0.02, 50])
def test_converged_exact_diffusion_is_accurate(subspace, offset, tmp_path):
    """With a small offset, the oscillation of the slow modes is nearly all of the movement."""
    values = np.random.default_rng(0).normal(size=(12, 1))
    values += offset - values.mean()
    verdicts = set()
    for step in (0.001, 0.03, 0.3):
        for iterations in (100, 400, 1500, 6000):
            algorithm = {"kind": "exact-diffusion", "step": step}
            experiment = build_average(values, iterations, algorithm, "path", subspace=subspace)
            result = qnet.run(experiment, tmp_path / f"{step}-{iterations}")
            basis = result.manifest["basis"]
            optimum = basis @ basis.T @ values
            error = np.linalg.norm(result.estimates[0] - optimum) / np.linalg.norm(optimum)
            assert error < 1e-4 or not result.converged, (step, iterations)
            verdicts.add(result.converged)
    assert verdicts == {True, False}


@pytest.mark.parametrize("dim", [1, 5])
@pytest.mark.parametrize(
    "algorithm",
    [DIFFUSION, {"kind": "exact-diffusion", "step": 0.05, "schedule": {"kind": "inverse", "every": 50}}],
    ids=["constant", "inverse"],
)
def test_stationary_stream_converges_for_nearly_all_seeds(algorithm, dim, tmp_path):
    experiment = STREAM | {"algorithm": algorithm, "run": {"iterations": 1500}}
    results = qnet.run(
        experiment | {"sweep": {"run.seed": list(range(20))}}, tmp_path, overrides={"problem.dim": dim}
    )
    assert sum(result.converged for result in results.values()) >= 19


def test_stream_in_its_transient_does_not_converge(tmp_path):
    result = qnet.run(STREAM | {"algorithm": DIFFUSION, "run": {"iterations": 200}}, tmp_path)
    assert result.converged is False and 400 <= result.convergence.iterations_needed <= 3000


@pytest.mark.parametrize(("dtype", "is_settled"), [("float32", True), ("float64", False)])
def test_tolerance_follows_dtype(dtype, is_settled):
    criterion = SettlingCriterion(local_steps=1, component_count=1, dtype=dtype, schedule=None)
    sketches = {i: np.array([1 + 1e-8 * i]) for i in criterion.list_iterations(1000)}
    assert criterion.measure_movement(sketches, 1000).is_settled == is_settled


@pytest.mark.parametrize(
    "subspace", [COUPLED, {"kind": "smooth", "rank": 3, "hops": 2}], ids=["coupled", "smooth"]
)
def test_disagreement_is_distance_from_subspace(subspace, tmp_path):
    experiment = STREAM | {
        "graph": {"kind": "ring", "agents": 5},
        "subspace": subspace,
        "algorithm": DIFFUSION,
    }
    result = qnet.run(experiment | {"run": {"iterations": 50, "repeats": 3}}, tmp_path)
    if subspace is COUPLED:
        w = result.estimates
        blocks = [np.array([w[0], w[1], w[2][:, :2]]), np.array([w[2][:, 2:], w[3], w[4]])]
        residual = np.concatenate([(block - block.mean(axis=0)).ravel() for block in blocks])
    else:
        basis = result.manifest["basis"]
        residual = result.estimates - basis @ basis.T @ result.estimates
    assert measure_disagreement(result.manifest, result.ledgers) == pytest.approx(np.linalg.norm(residual))


def test_verdict_and_remedy_reach_every_output(cli, tmp_path):
    qnet.run(build_average(KELVIN, 1000), tmp_path)
    summary = json.loads(cli("report", tmp_path, "--json"))
    assert summary["converged"] is False and summary["setup_bytes"] == 0
    remedy = f"raise run.iterations to {summary['estimated_iterations_needed']:,} (an estimate"
    terminal, page = cli("report", tmp_path), (tmp_path / "report/report.html").read_text()
    assert ["converged", "no"] in [line.split() for line in terminal.splitlines()] and remedy in terminal
    assert "<dt>converged</dt><dd>no</dd>" in page and remedy in page
    assert "before the loop" not in terminal + page
    assert pd.read_csv(tmp_path / "report/runs.csv")["converged"].tolist() == [False]


def test_failed_run_has_not_converged(tmp_path):
    problem = {"kind": "custom", "factory": f"{COSTS}:Faulty", "options": {"what": "raise"}}
    with pytest.raises(ZeroDivisionError):
        qnet.run(STREAM | {"problem": problem}, tmp_path)
    assert qnet.load(tmp_path).converged is False


def test_sampler_and_old_format_have_no_verdict(tmp_path):
    results = qnet.load(shutil.copytree(ROOT / "tests/stored/format-3/run", tmp_path / "run"))
    for name in ("learner", "sampler"):
        summary = results[name].summary()
        assert summary["converged"] is None and summary["setup_bytes"] == 0


def test_setup_traffic_counts_once_in_each_attempt(cli, monkeypatch, tmp_path):
    calls = []

    def run_setup(driver, is_resume):
        calls.append(is_resume)
        if not is_resume:
            driver.setup_traffic[2, 1] += [3, 700]
            driver.context.payload_bytes += 700

    experiment = build_average(KELVIN, 100) | {"run": {"iterations": 100, "max_iterations": 200}}
    baseline = qnet.run(experiment, tmp_path / "baseline")
    monkeypatch.setattr(Driver, "run_setup", run_setup)
    qnet.run(experiment, tmp_path / "out")
    result = qnet.run(experiment, tmp_path / "out", resume=True)
    assert calls == [False, True] and result.summary()["setup_bytes"] == 700
    is_link = (result.manifest["links"] == [2, 1]).all(axis=1)
    assert np.array_equal(result.link_traffic - baseline.link_traffic, np.outer([3, 700], is_link))
    assert result.history.payload_bytes[-1] == result.payload_bytes
    assert "before the loop" in cli("report", tmp_path / "out")
