"""Measures the accuracy and bytes of many schemes on one task, which is loaded and planned only once."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

from qnet.algorithms.base import Algorithm
from qnet.codes.base import Code
from qnet.comm.world import World
from qnet.core.errors import InputError, RunError
from qnet.experiment.cases import Case
from qnet.experiment.document import Document
from qnet.experiment.plan import Plan, build_plan
from qnet.quantizers.base import Quantizer
from qnet.results.loading import load_runs
from qnet.results.result import Result
from qnet.results.summary import detect_divergence
from qnet.results.wire import estimate_wire_bytes
from qnet.runner.attempt import Attempt
from qnet.runner.signals import StopRequest
from qnet.storage.run_directory import RunDirectory
from qnet.tuning.tolerance import Tolerance

Objective = Literal["payload", "wire"]
Scheme = dict[str, Any]  # an experiment's sections `algorithm`, `quantizer` and `code`
_SECTIONS = (Algorithm, Quantizer, Code)

# A trial's repeat count depends on the task's size, never on timing, so that a search is reproducible.
_COMPONENT_UPDATES_PER_TRIAL = 10**7
_MAX_REPEATS = 32


@dataclass(frozen=True)
class Measurement:
    """A run's accuracy, and the bytes of one repeat. All are infinite if it diverged."""

    accuracy: float = math.inf  # the steady MSD in decibels, or the loss; lower is better
    payload: float = math.inf
    wire: float = math.inf  # an estimate

    @classmethod
    def from_mean(cls, measurements: Sequence[Self]) -> Self:
        return cls(*map(fmean, zip(*map(astuple, measurements), strict=True)))

    def get_bytes(self, objective: Objective) -> float:
        return self.payload if objective == "payload" else self.wire


class TrialRunner:
    """Runs each trial through the normal runtime in this process, so its messages are encoded and decoded."""

    def __init__(self, document: Document, case: Case, tolerance: Tolerance) -> None:
        self._document, self._case, self.tolerance = document, case, tolerance
        self.plan = build_plan(document, case)
        self._check_metric()
        self.original = _extract_scheme(self.plan)
        self._fix_length()
        update_count = self.plan.experiment.run.iterations * int(self.plan.task.dims.sum())
        self.repeats = min(math.ceil(_COMPONENT_UPDATES_PER_TRIAL / max(update_count, 1)), _MAX_REPEATS)
        self._cache: dict[str, Measurement] = {}

    def derive_seed(self, index: int) -> int:
        """A seed far from `run.seed`, and so from the seeds that the user is likely to try next."""
        return (self.plan.experiment.run.seed + 10**9 + index) % 2**63

    def resolve_scheme(self, scheme: Scheme) -> Scheme:
        """`scheme` with its defaults filled in. Raises InputError if it is invalid for the task."""
        return _extract_scheme(self._build_plan(scheme))

    def measure_scheme(self, scheme: Scheme, seed: int, repeats: int | None = None) -> Measurement:
        """Cached. Raises RunError only if the original diverges, since it is the baseline."""
        repeats = repeats or self.repeats
        if (key := repr((scheme, seed, repeats))) not in self._cache:
            try:
                with TemporaryDirectory(prefix="qnet-tune-") as directory:
                    result = self._run_scheme(scheme, seed, repeats, Path(directory))
                    self._cache[key] = self._measure_result(result)
            except RunError as error:
                if scheme == self.original:
                    raise RunError(f"{self._document.name} cannot be tuned: {error}") from None
                self._cache[key] = Measurement()
        return self._cache[key]

    def measure_gap(self, scheme: Scheme, seed: int, repeats: int | None = None) -> float:
        """How much worse `scheme` is than the original on the same seed, in the tolerance's unit."""
        accuracy = self.measure_scheme(scheme, seed, repeats).accuracy
        baseline = self.measure_scheme(self.original, seed, repeats).accuracy
        return self.tolerance.compute_gap(accuracy, baseline)

    def _fix_length(self) -> None:
        """Give all trials the length at which the original run ends."""
        experiment = self.plan.experiment
        if experiment.run.max_iterations:
            with TemporaryDirectory(prefix="qnet-tune-") as directory:
                result = self._run_scheme(self.original, experiment.run.seed, 1, Path(directory))
            run = experiment.run.model_copy(update={"iterations": result.iterations, "max_iterations": None})
            self.plan = self.plan.resolve_defaults(run=run)

    def _check_metric(self) -> None:
        name, metric = self._document.name, self.tolerance.metric
        has_loss = self.plan.experiment.problem.has_scores and "files" not in self.plan.task.owned
        has_optimum = self.plan.theory.optimum is not None
        if not has_loss and not has_optimum:
            raise InputError(
                f"{name}: the problem has neither a known optimum nor a pooled loss to compare schemes by; "
                "give a custom problem an 'optimum', or tune on data in one file"
            )
        if metric == "loss" and not has_loss:
            raise InputError(f"{name}: the problem has no pooled loss; give --within in dB, as in 0.5dB")
        if metric != "loss" and not has_optimum:
            raise InputError(f"{name}: the optimum is not known; give --within for the loss, as in 2%")

    def _build_plan(self, scheme: Scheme, **run_overrides: Any) -> Plan:
        sections = {kind.family: kind.model_validate(scheme[kind.family]) for kind in _SECTIONS}
        run = self.plan.experiment.run.model_copy(update=run_overrides)
        # No trial is resumed, so omit `files`, whose checksums take time.
        return replace(self.plan.resolve_defaults(**sections, run=run), files=[])

    def _run_scheme(self, scheme: Scheme, seed: int, repeats: int, directory: Path) -> Result:
        minimal_recording = {"evaluations": 1, "capture": 0, "checkpoint_every": None}
        plan = self._build_plan(scheme, seed=seed, repeats=repeats, **minimal_recording)
        attempt = Attempt(World(), RunDirectory(directory))
        attempt.set_up(self._document, self._case, lambda case: plan)
        if attempt.run_loop(StopRequest(), progress=False) != "complete":
            raise KeyboardInterrupt
        return next(iter(load_runs([directory]).values()))

    def _measure_result(self, result: Result) -> Measurement:
        if divergence := detect_divergence(result):
            raise RunError(divergence)
        if self.tolerance.metric == "loss":
            scores = self.plan.experiment.problem.compute_scores(self.plan.task, result.estimates)
            accuracy = scores.get("loss")
        else:
            accuracy = result.steady_msd_db
        if accuracy is None or not math.isfinite(accuracy):
            raise RunError(f"its {self.tolerance.metric} is not a finite number; lower algorithm.step")
        wire_bytes = estimate_wire_bytes(*result.link_traffic)
        return Measurement(accuracy, result.payload_bytes / result.repeats, wire_bytes / result.repeats)


def _extract_scheme(plan: Plan) -> Scheme:
    return {kind.family: getattr(plan.experiment, kind.family).dump_config() for kind in _SECTIONS}
