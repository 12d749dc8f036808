"""Confirms the search's candidates on held-out seeds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qnet.tuning.runner import Measurement, Objective, Scheme, TrialRunner
from qnet.tuning.search import Trial

SEED_COUNT = 8
_T_QUANTILE = 3.0  # Student's t at 99%, for `SEED_COUNT` seeds
_MAX_CANDIDATES = 8
_MAX_REPEAT_FACTOR = 20  # the check on `run.seed` uses `run.repeats`, up to this many times a trial's repeats


@dataclass(frozen=True)
class Candidate(Trial):
    """A scheme whose `figures` and `gap` are means over the held-out seeds."""

    margin: float  # the allowance for noise; a confirmed candidate has gap + margin within the tolerance


def evaluate_scheme(runner: TrialRunner, scheme: Scheme) -> Candidate:
    """Run `scheme` and the original on each held-out seed."""
    measurements, gaps = [], []
    for seed in map(runner.derive_seed, range(1, SEED_COUNT + 1)):
        measurements.append(runner.measure_scheme(scheme, seed))
        gaps.append(runner.measure_gap(scheme, seed))
        if measurements[-1] == Measurement():  # it diverged
            return Candidate(scheme, Measurement(), np.inf, 0.0)
    deviation = float(np.std(gaps, ddof=1))
    # The margin combines the standard error of the mean with two standard deviations of one run at
    # `run.repeats`. The latter is capped at half the tolerance, or with few repeats no scheme could pass.
    repeat_ratio = runner.repeats / runner.plan.experiment.run.repeats
    run_margin = min(2 * deviation * repeat_ratio**0.5, runner.tolerance.amount / 2)
    margin = float(np.hypot(_T_QUANTILE * deviation / SEED_COUNT**0.5, run_margin))
    return Candidate(scheme, Measurement.from_mean(measurements), float(np.mean(gaps)), margin)


def confirm_cheapest(runner: TrialRunner, objective: Objective, trials: Iterable[Trial]) -> Candidate | None:
    """The trial with the fewest bytes that is within the tolerance on held-out seeds and on `run.seed`."""
    tolerance, run = runner.tolerance.amount, runner.plan.experiment.run
    max_gap, candidate_count = tolerance, 0
    for trial in sorted(trials, key=lambda trial: trial.figures.get_bytes(objective)):
        if trial.gap > max_gap or candidate_count == _MAX_CANDIDATES:
            continue
        candidate, candidate_count = evaluate_scheme(runner, trial.scheme), candidate_count + 1
        excess = candidate.gap + candidate.margin - tolerance
        if excess <= 0:
            repeats = min(run.repeats, _MAX_REPEAT_FACTOR * runner.repeats)
            excess = runner.measure_gap(trial.scheme, run.seed, repeats) - tolerance
        if excess <= 0:
            return candidate
        # Trials with a similar gap would fail too, so require a smaller one.
        max_gap = trial.gap - min(excess / 2, tolerance / 4)
    return None
