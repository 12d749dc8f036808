"""A tuned scheme must stay within the tolerance on held-out seeds."""

import math

import pytest

import qnet
from qnet.experiment.cases import apply_overrides, expand_cases
from qnet.experiment.document import Document
from qnet.tuning.confirmation import confirm_cheapest
from qnet.tuning.runner import Measurement, TrialRunner
from qnet.tuning.search import Trial
from qnet.tuning.tolerance import Tolerance
from tests.tuning.test_tune import TASK

TOLERANCE = Tolerance.from_text("0.5dB")


@pytest.fixture(scope="module")
def runner():
    document = Document(TASK)
    return TrialRunner(document, *expand_cases(document, {}), TOLERANCE)


def test_trial_measurement_matches_a_normal_run(runner, tmp_path):
    result, measurement = qnet.run(TASK, tmp_path), runner.measure_scheme(runner.original, 5, 32)
    assert (measurement.accuracy, 32 * measurement.payload) == (result.steady_msd_db, result.payload_bytes)


def test_confirmation_skips_diverging_and_inaccurate_trials(runner):
    unstable = apply_overrides(
        runner.original, {"quantizer": {"kind": "rand-k", "k": 1}, "algorithm.mixing": 1}
    )
    coarse, fine = (apply_overrides(runner.original, {"quantizer.eta": eta}) for eta in (0.3, 0.005))
    assert math.isinf(runner.measure_scheme(unstable, 0).accuracy)
    trials = [
        Trial(scheme, Measurement(0, payload, payload), gap)
        for scheme, payload, gap in [(unstable, 1, 0.4), (coarse, 2, 0.2), (fine, 3, 0.0)]
    ]
    candidate = confirm_cheapest(runner, "payload", trials)
    assert candidate.scheme == fine
    assert candidate.gap + candidate.margin <= TOLERANCE.amount
    assert confirm_cheapest(runner, "payload", trials[:2]) is None
