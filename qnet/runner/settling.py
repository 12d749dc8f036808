"""Decides from a series of sketches of the estimates whether a run has stopped moving.

The runner uses the result to extend a run, and a report to compute `converged`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.experiment.duration import round_up_count
from qnet.optimizers.schedules import Schedule
from qnet.runner.sketches import BUCKET_COUNT

# By iteration: a sketch of the estimates, followed by one of the iterates if a preconditioner separates them.
type Sketches = Mapping[int, Floats]

_POINTS_PER_OCTAVE = 32
_TRIPLES_PER_OCTAVE = 4
_TAIL_FRACTION = 0.16  # of the run
_MIN_NOISE_POINTS = 12
# By dtype, relative to the scale: the movement allowed over the last half, and that over the tail.
_TOLERANCES = {"float64": (1e-7, 1e-10), "float32": (1e-4, 1e-6)}
_MAX_ROUNDING_NOISE = {"float64": 1e-5, "float32": 1e-3}  # relative to the scale
_MAX_ROUNDING_DRIFT = 500  # machine epsilons of the scale in an iteration
# The scale is the last half's mean norm or, so that an optimum of 0 has one, this fraction of the peak.
_MIN_SCALE_FRACTIONS = {"float64": 1e-3, "float32": 0.1}
# Von Neumann's ratio is 2 for white noise, 0.19 for a random walk of 32 steps, and 0.01 for a drift.
# Under a decaying step, noise stays correlated over the whole half, like a random walk.
_MIN_RATIO, _MIN_RATIO_DECAYING = 0.6, 0.2
_DEFAULT_LENGTH_FACTOR = 4  # of the estimate, where no decay is measurable


@dataclass(frozen=True)
class Movement:
    """Distances are Euclidean norms over all agents and repeats."""

    scale: float  # of the estimates
    distance: float  # the largest from the last round's estimates, over the last half
    noise: float  # the standard deviation over the last half
    partial_round_distance: float  # covered by the local steps after the last round
    iterations_needed: int | None = None  # an extrapolation; None if the run has settled

    @property
    def is_settled(self) -> bool:
        return self.iterations_needed is None


@dataclass(frozen=True)
class SettlingCriterion:
    """The manifest stores these fields as `settling`."""

    local_steps: int
    component_count: int  # dim × repeats: a lower bound on the number of independent noise processes
    dtype: str
    schedule: dict[str, Any] | None
    is_noisy: bool = True  # otherwise movement that persists is an oscillation or a slow transient
    residual: float = 0.0  # of UᵀA = Uᵀ, which makes the estimates drift as rounding does

    def list_iterations(self, stop: int) -> list[int]:
        """Where a run of `stop` iterations is sketched. A longer run needs no other point before `stop`."""
        early = (self.local_steps * 4**power for power in range(stop.bit_length()))
        times, triple_times = self._select_points(stop)
        return sorted(
            {*(i for i in early if i < stop), *times.tolist(), *triple_times.ravel().tolist(), stop}
        )

    def compute_step_factor(self, iteration: int) -> float:
        return Schedule.model_validate(self.schedule).compute_factor(iteration) if self.schedule else 1.0

    def measure_movement(self, sketches: Sketches, stop: int) -> Movement | None:
        """None if `sketches`, which are summed over ranks, do not cover the last half of `stop`."""
        times, triple_times = self._select_points(stop)
        if not sketches.keys() >= {stop, *times.tolist(), *triple_times.ravel().tolist()}:
            return None
        iterates = {i: x[-BUCKET_COUNT:] for i, x in sketches.items()}
        sketches = {i: x[:BUCKET_COUNT] for i, x in sketches.items()}
        norms = {i: float(np.linalg.norm(sketches[i])) for i in self.list_iterations(stop) if i in sketches}
        typical_norm = fmean(norms[i] for i in [*times.tolist(), stop])
        scale = max(typical_norm, _MIN_SCALE_FRACTIONS[self.dtype] * max(norms.values()))
        if len(times) < 3:
            return Movement(scale, scale, 0.0, 0.0, _DEFAULT_LENGTH_FACTOR * max(stop, self.local_steps))
        series = np.array([sketches[i] for i in times.tolist()])
        triples = np.array([sketches[i] for i in triple_times.ravel().tolist()])
        triples = triples.reshape(-1, 3, series.shape[1])
        distances = np.linalg.norm(series - series[-1], axis=1)
        tail_length = max(3, int(np.sum(times >= (1 - _TAIL_FRACTION) * times[-1])))
        half_tolerance, tail_tolerance = (scale * tolerance for tolerance in _TOLERANCES[self.dtype])
        is_still = distances.max() <= half_tolerance or distances[-tail_length:].max() <= tail_tolerance
        may_be_noise = self.is_noisy or distances.max() <= _MAX_ROUNDING_NOISE[self.dtype] * scale
        tail_times = times[-tail_length:]
        is_settled = is_still or (may_be_noise and self._is_stationary_noise(times, series, triples))
        is_settled = is_settled and not self._is_drifting(
            tail_times, np.array([iterates[i] for i in tail_times])
        )
        return Movement(
            scale,
            float(distances.max()),
            _compute_spread(series),
            float(np.linalg.norm(sketches[stop] - series[-1])),
            None if is_settled else self._estimate_iterations(times, series, triples, scale),
        )

    def _select_points(self, stop: int) -> tuple[Ints, Ints]:
        """The last half's points, and some triples of consecutive rounds in it. Each ends a round."""
        last = stop // self.local_steps
        first = max(1, last // 2)
        exponents = np.arange(_POINTS_PER_OCTAVE * last.bit_length())
        grid = np.rint(2 ** (exponents / _POINTS_PER_OCTAVE)).astype(np.int64)
        rounds = np.unique(np.append(grid, last))
        ends = np.unique(grid[:: _POINTS_PER_OCTAVE // _TRIPLES_PER_OCTAVE])
        triples = ends[(ends - 2 >= first) & (ends <= last), None] + np.arange(-2, 1)
        return self.local_steps * rounds[(rounds >= first) & (rounds <= last)], self.local_steps * triples

    def _is_drifting(self, times: Ints, series: Floats) -> bool:
        """Whether the iterates keep a direction and a speed, as in a mode far slower than the run."""
        distances, scale = np.linalg.norm(np.diff(series, axis=0), axis=1), np.linalg.norm(series[-1])
        speeds, precision = distances / np.diff(times), max(float(np.finfo(self.dtype).eps), self.residual)
        is_straight = np.linalg.norm(series[-1] - series[0]) > 0.9 * distances.sum()
        return bool(is_straight and speeds[-1] > max(_MAX_ROUNDING_DRIFT * precision * scale, speeds[0] / 2))

    def _is_stationary_noise(self, times: Ints, series: Floats, triples: Floats) -> bool:
        """The limits are wider for few components, since the statistics then vary more between seeds."""
        if len(times) < _MIN_NOISE_POINTS or not self._is_rough(times, triples):
            return False
        slack = math.exp(min(self.component_count, series.shape[1]) ** -0.5)
        step_ratio = self.compute_step_factor(int(times[-1])) / (self.compute_step_factor(int(times[0])) or 1)
        min_ratio = (_MIN_RATIO_DECAYING if step_ratio < 0.9 else _MIN_RATIO) / slack**1.5
        energies = np.sum(np.diff(series, axis=0) ** 2, axis=1)
        third = len(energies) // 3
        early, late = np.sqrt([energies[:third].mean(), energies[-third:].mean()])
        max_change = 1.3 * slack**1.1
        return bool(
            energies.mean() >= min_ratio * _compute_spread(series) ** 2
            and early * min(max(step_ratio, 0.5), 1) / max_change <= late <= early * 1.2 * max_change
        )

    def _is_rough(self, times: Ints, triples: Floats) -> bool:
        """False for a slow oscillation, which a coarse grid aliases to white noise.

        At ω radians a round, second differences have ω² times the energy of first differences, where
        noise gives 2. A recursion damps an oscillation by ω²/2 a round, so a faster one decays visibly.
        """
        first, second = (np.sum(np.diff(triples, order, axis=1) ** 2) / (3 - order) for order in (1, 2))
        return bool(second >= min(0.1, 20 * self.local_steps / times[-1]) * first)

    def _estimate_iterations(self, times: Ints, series: Floats, triples: Floats, scale: float) -> int:
        """Extrapolate the decay from the third quarter of the run to the fourth, as an exponential."""
        start, stop = int(times[0]), int(times[-1])
        uniform_times = np.linspace(start, stop, _POINTS_PER_OCTAVE)
        resampled = np.column_stack([np.interp(uniform_times, times, bucket) for bucket in series.T])
        early, late = map(_compute_spread, np.split(resampled, 2))
        if not early > (1 + 1e-8) * late > 0:
            return round_up_count(_DEFAULT_LENGTH_FACTOR * stop)
        rate = 2 * math.log(early / late) / (stop - start)
        remaining = np.linalg.norm(series - series[-1], axis=1).max() / -math.expm1(-rate * (stop - start))
        half_tolerance, tail_tolerance = (scale * tolerance for tolerance in _TOLERANCES[self.dtype])
        energies = np.sum(np.diff(triples, 2, axis=1) ** 2, axis=(1, 2))
        if len(energies) > 1 and self._is_rough(times, triples) and energies[-1] > 0.1 * energies[0]:
            # The noise persists, so the transient need only fall to its stationary level.
            half_tolerance = max(half_tolerance, math.sqrt(energies.mean() / (4 * rate * self.local_steps)))
        half, tail = (start + math.log(remaining / x) / rate for x in (half_tolerance, tail_tolerance))
        return round_up_count(max(1.1 * min(2 * half, tail / (1 - _TAIL_FRACTION)), 1.5 * stop))


def _compute_spread(series: Floats) -> float:
    return math.sqrt(np.var(series - series[-1], axis=0).sum())
