"""Searches the schemes: bisection finds each family's accuracy limit, and Optuna refines the best ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from qnet.tuning.runner import Measurement, Objective, Scheme, TrialRunner
from qnet.tuning.space import Family, Point, SearchSpace

_TARGET_GAP = 0.8  # as a fraction of the tolerance; the rest is a margin for noise
COARSENESS_GRID = [2 ** (exponent / 2) for exponent in range(-31, 32)]
_PRUNING_MARGIN = math.log(3)  # a family whose score exceeds the best by this much is not refined
_MAX_SCORE = 1e3


@dataclass(frozen=True)
class Trial:
    scheme: Scheme
    figures: Measurement
    gap: float  # how much worse than the original, on the same data and noise, in the tolerance's unit

    @property
    def is_uncompressed(self) -> bool:
        return bool(self.scheme["quantizer"]["kind"] == "none")


class Search:
    """All trials share one seed, so that differences are due to their schemes and not to noise."""

    def __init__(
        self, runner: TrialRunner, space: SearchSpace, objective: Objective, progress: Callable[[str], None]
    ) -> None:
        self._runner, self._space, self._objective, self._report_progress = runner, space, objective, progress
        self._scores: dict[Family, list[tuple[float, Point]]] = {}
        self._trials: dict[str, Trial] = {}
        self._steps_limits: dict[str, int] = {}  # by algorithm
        self.seed = runner.derive_seed(0)

    def scan_algorithms(self) -> None:
        """Scan every algorithm with its first quantizer."""
        self._run_trial(self._runner.original)
        limits = self._steps_limits = {
            algorithm: self._find_steps_limit(algorithm) for algorithm in self._space.algorithms
        }
        # Algorithms that allow more local steps go first, since a good early score prunes later scans.
        for algorithm in sorted(limits, key=lambda kind: -limits[kind]):
            self._scan_family(next(self._space.generate_families(algorithm)), limits[algorithm])

    def refine_quantizers(self, refinement_trials: int) -> None:
        """Scan every quantizer with the best algorithm, then refine the best families with Optuna."""
        limits = self._steps_limits
        for best_family in self._rank_families()[:1]:
            for family in self._space.generate_families(best_family.algorithm):
                if family not in self._scores:
                    self._scan_family(family, limits[family.algorithm])
        for family_count, fraction in ((3, 0.1), (1, 0.7)):
            ranking = self._rank_families()
            for family in ranking[:family_count]:
                if self._get_best_score(family) < self._get_best_score(ranking[0]) + _PRUNING_MARGIN:
                    self._refine_family(family, limits[family.algorithm], int(fraction * refinement_trials))

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def _run_trial(self, scheme: Scheme) -> Trial:
        measurement = self._runner.measure_scheme(scheme, self.seed)
        trial = Trial(scheme, measurement, self._runner.measure_gap(scheme, self.seed))
        return self._trials.setdefault(repr(scheme), trial)

    def evaluate_point(self, family: Family, point: Point) -> tuple[float, Trial]:
        """The score to minimise, log(bytes) plus a steep penalty above `_TARGET_GAP`, and the trial."""
        trial = self._run_trial(self._space.build_scheme(family, point))
        gap = trial.gap / self._runner.tolerance.amount
        cost = math.log1p(trial.figures.get_bytes(self._objective))
        score = min(cost + 0.1 * max(gap, 0) + 3 * math.log1p(max(gap - _TARGET_GAP, 0)), _MAX_SCORE)
        self._scores.setdefault(family, []).append((score, point))
        return score, trial

    def bisect_parameter(self, family: Family, point: Point, name: str, values: Sequence[float]) -> int:
        """The index of the last of `values`, ordered by falling cost, within `_TARGET_GAP`; or else 0."""
        low, high = -1, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            trial = self.evaluate_point(family, {**point, name: values[middle]})[1]
            if trial.gap <= _TARGET_GAP * self._runner.tolerance.amount:
                low = middle
            elif name == "coarseness" and self._should_prune(trial):
                break
            else:
                high = middle
        return max(low, 0)

    def _should_prune(self, inaccurate_trial: Trial) -> bool:
        """Whether the trial already costs far more than the best, so that a finer quantizer cannot win."""
        cost = math.log1p(inaccurate_trial.figures.get_bytes(self._objective))
        return min(map(self._get_best_score, self._scores)) + _PRUNING_MARGIN < cost < math.inf

    def _find_steps_limit(self, algorithm: str) -> int:
        """The largest `steps_index` that is accurate enough in float32, at 1 or 2 × the default mixing."""
        self._report_progress(f"{algorithm}, uncompressed")
        family, indices = Family(algorithm, "none"), range(len(self._space.local_steps))
        points = ({"mixing": factor} for factor in (1.0, 2.0))
        return max(self.bisect_parameter(family, point, "steps_index", indices) for point in points)

    def _scan_family(self, family: Family, steps_limit: int) -> None:
        self._report_progress(f"{family.algorithm} with {family.quantizer}")
        # Fewer local steps leave more of the tolerance to the quantizer; only more reduce the header bytes.
        indices = sorted({max(steps_limit - 3, 0), steps_limit})
        for point, index in product(family.initial_points, indices):
            self.bisect_parameter(family, {**point, "steps_index": index}, "coarseness", COARSENESS_GRID)

    def find_best_point(self, algorithm: str) -> tuple[Family, Point]:
        """The quantizing family of `algorithm` and its point with the best score so far."""
        family = next(family for family in self._rank_families() if family.algorithm == algorithm)
        return family, min(self._scores[family], key=lambda entry: entry[0])[1]

    def _get_best_score(self, family: Family) -> float:
        return min(score for score, _ in self._scores[family])

    def _rank_families(self) -> list[Family]:
        """The scanned families that quantize, best first."""
        families = (family for family in self._scores if family.quantizer != "none")
        return sorted(families, key=self._get_best_score)

    def _refine_family(self, family: Family, steps_limit: int, trial_count: int) -> None:
        self._report_progress(f"{family.algorithm} with {family.quantizer}, {trial_count} more trials")
        coarseness = min(self._scores[family], key=lambda entry: entry[0])[1]["coarseness"]
        log_ranges = family.factor_ranges | {"coarseness": (coarseness / 4, coarseness * 4)}
        distributions: dict[str, BaseDistribution] = {
            "steps_index": IntDistribution(0, min(steps_limit + 2, len(self._space.local_steps) - 1)),
            **{name: FloatDistribution(*bounds, log=True) for name, bounds in log_ranges.items()},
            **{name: FloatDistribution(*bounds) for name, bounds in family.linear_ranges.items()},
        }
        sampler = optuna.samplers.TPESampler(seed=len(self._trials), multivariate=True, n_startup_trials=0)
        study = optuna.create_study(sampler=sampler)
        study.add_trials(
            optuna.create_trial(params=dict(point), distributions=distributions, value=score)
            for score, point in self._scores[family]
            if coarseness / 4 <= point["coarseness"] <= coarseness * 4
        )
        for _ in range(trial_count):
            proposal = study.ask(distributions)
            study.tell(proposal, self.evaluate_point(family, proposal.params)[0])
