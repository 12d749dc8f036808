"""Searches the keys that save whole messages, and so their headers, for `--objective wire`."""

import math

import numpy as np
from scipy.optimize import minimize

from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.tuning.runner import TrialRunner
from qnet.tuning.search import COARSENESS_GRID, Search
from qnet.tuning.space import Family, Point, SearchSpace

MESSAGE_ALGORITHM = "exact-diffusion"  # its correction removes the bias of local steps
_PASS_COUNT = 4
_LOG_BYTES_PER_TOLERANCE = 0.4  # roughly what more local steps save when they may use up one tolerance
_MAX_GAP = 1e6  # in tolerances; it stands for a trial that diverged
# The logarithm of the factor by which the first simplex changes each parameter. `friction` is
# 1 − `mixing_momentum`; `step`, `mixing` and `integral` are factors of their defaults.
_SIMPLEX_STEPS = {
    "friction": 0.4,
    "output_averaging": -0.6,
    "mixing": -0.3,
    "integral": 0.6,
    "coarseness": 0.7,
}


class MessageSearch:
    """Alternates bisection of the local steps with Nelder–Mead on the continuous parameters."""

    def __init__(self, runner: TrialRunner, space: SearchSpace, search: Search) -> None:
        self._runner, self._space, self._search = runner, space, search
        self._simplex_steps = dict(_SIMPLEX_STEPS)
        if runner.plan.theory.lag_per_inverse_step:
            self._simplex_steps["step"] = 0.4
        if runner.original["algorithm"].get("delay_rounds", 0) > 1:  # which excludes momentum
            del self._simplex_steps["friction"]

    def run_trials(self, trial_count: int) -> None:
        family, point = self._search.find_best_point(MESSAGE_ALGORITHM)
        friction = max(1 - self._runner.plan.constraint.rho, 1e-4) ** 0.5
        start = {"friction": friction, "output_averaging": 0.3, "mixing": 1.0, "integral": 0.5, "step": 1.3}
        start["coarseness"] = float(np.clip(point["coarseness"] / 2, 0.25, 2**10))
        point = {**point, **{name: start[name] for name in self._simplex_steps}}
        starts = [self._bisect_steps(family, p) for p in self._list_link_choices(family, point)]
        point = min(starts, key=lambda start: self._search.evaluate_point(family, start)[0])
        for _ in range(_PASS_COUNT):
            # The next local step count is too inaccurate so far, and the parameters are fitted to it.
            index = min(point["steps_index"] + 1, len(self._space.local_steps) - 1)
            point = self._refine_point(family, {**point, "steps_index": index}, trial_count // _PASS_COUNT)
            point = self._bisect_steps(family, point)
        # Confirmation needs some trials with more to spare, and coarser messages may use up the rest.
        for index in range(max(int(point["steps_index"]) - 2, 0), int(point["steps_index"]) + 1):
            self._search.bisect_parameter(
                family, {**point, "steps_index": index}, "coarseness", COARSENESS_GRID
            )
            self._search.evaluate_point(family, {**point, "steps_index": index})
        self._bisect_steps(Family(MESSAGE_ALGORITHM, "none"), point)  # the uncompressed run to compare with

    def _list_link_choices(self, family: Family, point: Point) -> list[Point]:
        try:
            self._space.build_scheme(family, sparse := {**point, "is_sparse": True})
        except InputError:  # A is too large to prune, or links may close
            return [point]
        return [point, sparse]

    def _bisect_steps(self, family: Family, point: Point) -> Point:
        indices = range(len(self._space.local_steps))
        return {**point, "steps_index": self._search.bisect_parameter(family, point, "steps_index", indices)}

    def _refine_point(self, family: Family, point: Point, trial_count: int) -> Point:
        names = list(self._simplex_steps)

        def build_point(logarithms: Floats) -> Point:
            return {**point, **dict(zip(names, np.exp(logarithms).tolist(), strict=True))}

        def compute_cost(logarithms: Floats) -> float:
            trial = self._search.evaluate_point(family, build_point(logarithms))[1]
            if not (gap := trial.gap / self._runner.tolerance.amount) < _MAX_GAP:
                return _MAX_GAP
            return math.log1p(trial.figures.wire) + _LOG_BYTES_PER_TOLERANCE * gap

        start = np.log([point[name] for name in names])
        simplex = start + np.vstack([0 * start, np.diag(list(self._simplex_steps.values()))])
        options = {"initial_simplex": simplex, "maxfev": max(trial_count, 1)}
        return build_point(minimize(compute_cost, start, method="Nelder-Mead", options=options).x)
