"""Estimates each agent's curvature from differences of its gradients."""

import numpy as np

from qnet.core.arrays import Bools, Floats
from qnet.problems.base import Costs
from qnet.problems.coordinates import CoordinateChange

_MIN_DISTANCE, _GROWTH, _MAX_EXPANSIONS = 4.0**-24, 4.0, 49  # distances span any unit of w
_BISECTIONS = 12
_POWER_ITERATIONS = 10
_NOISE_SAMPLES = 4
_NOISY_MARGIN = 100  # shortens the step under noise that the planner could not foresee with a schedule


class CurvatureProbe:
    """Rows are probed independently of one another, so the result does not depend on the ranks."""

    def __init__(self, costs: Costs, coordinates: CoordinateChange | None) -> None:
        """With `coordinates`, points and gradients are in v's space."""
        self._rows = rows = costs.rows
        self._start, self._point, self._gradient = (rows.allocate_zeros() for _ in range(3))
        self._is_active, self._lengths = np.ones(len(rows), bool), np.diff(rows.starts)
        self._write_gradient = costs.bind_gradient(self._point, self._gradient, active=self._is_active)
        self._transform_point, self._transform_gradient = (
            coordinates and coordinates.bind_transform(x, x, x is self._gradient)
            for x in (self._point, self._gradient)
        )
        costs.write_initial_point(self._start)
        # Far along a line that separates a batch, a deep network's curvature grows without bound.
        self._max_distances = self._compute_norms(self._start) if coordinates else np.inf
        gradient = self._compute_gradient(self._start, np.ones(len(rows), bool))
        self.gradient_norms = self._compute_norms(gradient)
        self._descent = np.where(np.repeat(self.gradient_norms > 0, self._lengths), -gradient, 1)

    def estimate_curvatures(self, gradient_norms: Floats) -> Floats:
        """Return each row's largest ‖Δg‖/‖Δw‖, over distances that change g by about `gradient_norms`.

        It is measured at the initial point and at the minimum along the gradient there, since a cost
        such as Huber's has no curvature far from its minimum.
        """
        min_distances = np.full(len(self._rows), _MIN_DISTANCE)
        at_start = self._measure_curvatures(self._start, min_distances, gradient_norms)
        distances, widths = self._find_line_minima()
        minima = self._start + self._scale_direction(self._descent, distances)
        return np.maximum(at_start, self._measure_curvatures(minima, widths, gradient_norms))

    def _find_line_minima(self) -> tuple[Floats, Floats]:
        """Return a distance just short of each minimum, and its uncertainty. Both are 0 without a minimum."""

        def find_descending(distances: Floats, mask: Bools) -> Bools:
            point = self._start + self._scale_direction(self._descent, distances)
            products = self._compute_gradient(point, mask) * self._descent
            slopes = np.add.reduceat(products, self._rows.starts[:-1])
            return mask & np.isfinite(slopes) & (slopes < 0)

        low, is_descending = np.zeros(len(self._rows)), self.gradient_norms > 0
        for expansion in range(_MAX_EXPANSIONS):
            distances = np.full(len(low), _MIN_DISTANCE * _GROWTH**expansion)
            is_descending = find_descending(distances, is_descending)
            low = np.where(is_descending, distances, low)
            if not is_descending.any():
                break
        low[is_descending | (low > self._max_distances)] = 0
        widths = (_GROWTH - 1) * low
        for _ in range(_BISECTIONS):
            widths /= 2
            low += widths * find_descending(low + widths, low > 0)
        return low, widths

    def _measure_curvatures(self, centre: Floats, min_distances: Floats, gradient_norms: Floats) -> Floats:
        """Run a power iteration around `centre`, in each row whose entry in `min_distances` is positive."""
        mask = min_distances > 0
        reference = self._compute_gradient(centre, mask)
        # A gradient with unkeyed noise differs between calls at one point.
        differences = (self._compute_gradient(centre, mask) - reference for _ in range(_NOISE_SAMPLES))
        noise = np.max([self._compute_norms(difference) for difference in differences], axis=0)
        thresholds, distances = np.maximum(gradient_norms / 4, 10 * noise), np.zeros(len(mask))

        def measure_change(direction: Floats, distances: Floats, mask: Bools) -> tuple[Floats, Floats]:
            change = self._compute_gradient(centre + self._scale_direction(direction, distances), mask)
            change -= reference
            return change, self._compute_norms(change)

        for expansion in range(_MAX_EXPANSIONS):
            candidates = min_distances * _GROWTH**expansion
            norms = measure_change(self._descent, candidates, mask)[1]
            mask &= np.isfinite(norms)  # the cost may be undefined further away
            distances[mask] = candidates[mask]
            mask &= norms <= thresholds
            if not mask.any():
                break
        direction, mask, curvatures = self._descent, distances > 0, np.zeros(len(mask))
        for _ in range(_POWER_ITERATIONS):
            direction, norms = measure_change(direction, distances, mask)
            mask &= np.isfinite(norms) & (norms > 0)
            curvatures = np.where(mask, np.maximum(curvatures, norms / distances), curvatures)
        return curvatures * np.where(noise > gradient_norms / 1000, _NOISY_MARGIN, 1)

    def _compute_gradient(self, point: Floats, mask: Bools) -> Floats:
        """Return the gradient at `point`. Rows outside `mask` are not evaluated, and hold invalid values."""
        self._point[:], self._is_active[:] = point, mask
        if self._transform_point:
            self._transform_point()
        self._write_gradient(0)
        if self._transform_gradient:
            self._transform_gradient()
        return self._gradient.astype(float)

    def _scale_direction(self, direction: Floats, distances: Floats) -> Floats:
        return direction * np.repeat(distances / self._compute_norms(direction), self._lengths)

    def _compute_norms(self, x: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(np.square(x), self._rows.starts[:-1]))
