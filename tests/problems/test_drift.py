"""`problem.drift_variance`: the size and direction of the walk, and the error of tracking it."""

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError
from qnet.core.rows import Rows
from qnet.experiment.cases import expand_cases
from qnet.experiment.document import Document
from qnet.experiment.plan import build_plan
from tests.launching import ROOT
from tests.runner.experiments import COUPLED

VARIANCE = 0.01
RING = {"graph": {"kind": "ring", "agents": 5}, "problem": {"kind": "regression", "drift_variance": VARIANCE}}


@pytest.mark.parametrize(
    "subspace", ["consensus", {"kind": "smooth", "rank": 3, "hops": 2}, COUPLED], ids=str
)
def test_steps_lie_in_the_subspace_and_have_the_given_variance(subspace):
    document, repeat_count, step_count = Document(RING | {"subspace": subspace}), 2000, 4
    plan = build_plan(document, *expand_cases(document, {}))
    rows = Rows(np.arange(5), np.arange(repeat_count), plan.task.dims)
    drift = plan.experiment.problem.build_costs(plan.task, rows).drift
    for iteration in range(step_count):
        drift.take_step(iteration)
    by_agent = np.split(drift.displacement, rows.agent_starts[1:-1])
    displacements = np.concatenate([part.reshape(repeat_count, -1).T for part in by_agent])
    squared_norms = (displacements**2).sum(axis=0) / 5 / step_count
    assert abs(squared_norms.mean() - VARIANCE) < 4 * squared_norms.std() / repeat_count**0.5
    basis = plan.constraint.basis
    columns = displacements.reshape(basis.shape[0], -1)
    np.testing.assert_allclose(basis @ (basis.T @ columns), columns, atol=1e-12)


@pytest.mark.parametrize(
    ("step", "expected_db"), [(0.006, -26.00), (0.008, -26.49), (0.01, -26.54), (0.014, -25.97)]
)
def test_reference_network_tracks_as_an_independent_model_does(step, expected_db, tmp_path):
    overrides = {"algorithm.step": step}
    result = qnet.run(ROOT / "topologies/tracking.yaml", tmp_path / "out", overrides=overrides)
    assert result.steady_msd_db == pytest.approx(expected_db, abs=0.3)


def test_default_step_stays_constant_and_meets_its_prediction(tmp_path):
    problem = {"kind": "regression", "drift_variance": 1e-5}
    result = qnet.run(RING | {"problem": problem, "run": {"repeats": 20}}, tmp_path / "out")
    summary = result.summary()
    assert "schedule" not in result.experiment["algorithm"] and summary["converged"]
    assert result.steady_msd_db == pytest.approx(summary["predicted_msd_db"], abs=0.5)


def test_sampler_refuses_drift(tmp_path):
    with pytest.raises(InputError):
        qnet.run(RING | {"algorithm": "langevin"}, tmp_path / "out")
