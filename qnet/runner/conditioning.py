"""Turns the costs' gradients into an algorithm's input: weighted, preconditioned and variance-reduced."""

from collections.abc import Callable

import numpy as np

from qnet.algorithms.control_variate import ControlVariate
from qnet.algorithms.gossip import Gossip
from qnet.comm.reduction import TreeReducer
from qnet.core.arrays import Floats, Ints
from qnet.core.jit import bind_kernel, kernel
from qnet.engine import ExchangeEngine
from qnet.experiment.assignment import Assignment
from qnet.problems.base import Costs, DataCosts, GradientFn, Problem
from qnet.problems.coordinates import ComponentGroups
from qnet.problems.curvature import CurvatureProbe


class Conditioner:
    """The engine iterates on v, and `estimate` holds w = Tv. Each gradient is mapped to v's space and scaled.

    An agent's factor holds its weight and the scale of the curvature. `run_setup` computes it, and T.
    """

    def __init__(
        self,
        assignment: Assignment,
        problem: Problem,
        algorithm: Gossip,
        costs: Costs,
        engine: ExchangeEngine,
    ) -> None:
        self._problem, self._algorithm, self._costs, self._engine = problem, algorithm, costs, engine
        self._factors, self._has_factors = np.ones(len(costs.rows)), False
        self._coordinates, self.estimate = None, engine.estimate
        self.update_estimate: Callable[[], None] | None = None  # call it whenever v has changed
        if algorithm.preconditioner in ("diagonal", "full"):
            indices, group_count = assignment.component_groups, assignment.component_group_count
            groups = None if indices is None else ComponentGroups(indices, group_count)
            self._coordinates = problem.build_coordinates(costs, algorithm.preconditioner, groups)
            self.estimate = costs.rows.allocate_zeros()
            self.update_estimate = self._coordinates.bind_transform(engine.estimate, self.estimate, False)

    def bind_gradient(self, out: Floats) -> GradientFn:
        write_gradient = self._bind_estimator(out)
        if not (self._algorithm.is_preconditioned or self._problem.is_weighted_by_rows):
            return write_gradient
        transform = self._coordinates and self._coordinates.bind_transform(out, out, True)
        scale_rows = bind_kernel(_scale_rows, out, self._costs.rows.starts, self._factors)

        def write_conditioned_gradient(iteration: int) -> None:
            write_gradient(iteration)
            if transform:
                transform()
            if self._has_factors:
                scale_rows()

        return write_conditioned_gradient

    def run_setup(self, reducer: TreeReducer) -> None:
        """Collective. Everything that it learns about other agents passes through `reducer`."""
        algorithm, rows = self._algorithm, self._costs.rows
        weights = np.ones(len(rows.agents))
        if self._coordinates or self._problem.is_weighted_by_rows:
            sizes = self._costs.sizes
            weights = (sizes if self._problem.is_weighted_by_rows else sizes > 0).astype(float)
            total, agent_count = reducer.reduce_values(lambda k: np.array([weights[k], sizes[k] > 0]), 2)
            weights = weights * agent_count / max(total, 1)  # their mean is 1 over the agents with rows
        self._factors[:] = rows.expand_to_rows(weights)
        if coordinates := self._coordinates:
            coordinates.fit_transform(weights / max(agent_count, 1), reducer.reduce_values)
        if coordinates and coordinates.knows_curvature:
            curvature = reducer.reduce_values(
                lambda k: np.array([weights[k] * coordinates.estimate_curvature(k)]), 1, np.maximum
            )
            self._factors /= max(1.0, algorithm.step * curvature[0] / algorithm.max_step_curvature)
        elif algorithm.is_preconditioned:
            self._factors /= np.tile(self._probe_scales(weights, reducer), len(weights))
        self._has_factors = bool((self._factors != 1).any())
        if self.update_estimate:
            self.update_estimate()

    def _probe_scales(self, weights: Floats, reducer: TreeReducer) -> Floats:
        """The agents' mean curvature in each repeat, or more where the largest one limits the step."""
        algorithm, shape = self._algorithm, (len(weights), -1)
        probe = CurvatureProbe(self._costs, self._coordinates)
        norms = reducer.reduce_repeats(probe.gradient_norms.reshape(shape), np.maximum)
        curvatures = weights[:, None] * probe.estimate_curvatures(np.tile(norms, len(weights))).reshape(shape)
        means = reducer.reduce_repeats(curvatures, np.add) / len(self._engine.context.routing.dims)
        maxima = reducer.reduce_repeats(curvatures, np.maximum)
        limits = algorithm.step * maxima / algorithm.max_step_curvature
        return np.where(means > 0, np.maximum(means, limits), 1.0)

    def _bind_estimator(self, out: Floats) -> GradientFn:
        costs, is_reduced = self._costs, bool(self._algorithm.variance_reduction)
        if not (is_reduced and isinstance(costs, DataCosts)):
            # For `average`, the gradient with a control variate is the exact one.
            return costs.bind_gradient(self.estimate, out, full=is_reduced)
        control = ControlVariate(self._engine.context, self.estimate, costs.bind_gradient)
        write_gradient = control.reduce_variance(costs.bind_gradient(self.estimate, out), out)
        periods = costs.rows.expand_to_rows(np.maximum(-(-costs.sizes // np.maximum(costs.batches, 1)), 1))

        def write_reduced_gradient(iteration: int) -> None:
            if (is_due := iteration % periods == 0).any():  # once in each pass over an agent's rows
                control.move_point(is_due)
            write_gradient(iteration)

        return write_reduced_gradient


@kernel
def _scale_rows(x: Floats, starts: Ints, factors: Floats) -> None:
    for row in range(len(factors)):
        vector, factor = x[starts[row] : starts[row + 1]], factors[row]
        for j in range(len(vector)):
            vector[j] *= factor
