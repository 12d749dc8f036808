"""Hamiltonian Monte Carlo on the pooled data: the reference, since it has no bias."""

import math
from typing import Self

import numpy as np

from qnet.algorithms.base import PlanningContext, Resolution
from qnet.algorithms.rowwise import bind_axpby
from qnet.algorithms.sampling.base import Curvature, DrawRecorder, Iteration, Sampler
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.star import select_agent_zero
from qnet.algorithms.sampling.steps import bind_normals
from qnet.core.arrays import Floats
from qnet.core.errors import AgentDivergedError
from qnet.core.kinds import AUTO, Auto, Count, NonNegativeInt, Positive
from qnet.core.randomness import draw_uniforms
from qnet.quantizers.base import Quantizer
from qnet.quantizers.none import Unquantized

_TARGET_ACCEPTANCE = 0.8  # while the step is tuned
_MAX_DIVERGENCES = 50  # consecutive trajectories whose acceptance probability is below _MIN_ACCEPTANCE
_MIN_ACCEPTANCE = 1e-6


class Hmc(Sampler):
    """Each iteration takes `leaps` leapfrog steps with the exact gradient, then a Metropolis test."""

    holders = "pooled"

    kind: str = "hmc"
    step: Auto[Positive] = AUTO
    """ε. Each trajectory draws its own from ε/2 to 3ε/2, so that none is periodic. Left out, it is tuned."""
    leaps: Count = 20
    """Leapfrog steps in a trajectory."""
    tuning: Auto[NonNegativeInt] = AUTO
    """Iterations in which each chain tunes ε. By default none if `step` is given, else `burn_in` or 100."""

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        resolution = Resolution(self, Unquantized())
        if self.step:
            return resolution.fill_algorithm(tuning=(0, "step is given"))
        has_curvature = context.theory.curvature and "x" in context.task.owned
        step = 0.5 / math.sqrt(Curvature.from_context(context).total) if has_curvature else 0.01
        return resolution.fill_algorithm(step=(step, "the start of tuning"), tuning=self.burn_in or 100)

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        context, dim, chains = potential.context, potential.dim, select_agent_zero(potential.context.rows)
        theta, integrator = potential.w[: chains.size].reshape(-1, dim), _Leapfrog(potential, len(chains))
        steps = context.declare_state("step", chains.with_dims(1))
        divergences = context.declare_state("failures", chains.with_dims(1))
        steps[:] = self.step
        draw_momenta = bind_normals(dim, chains, "momentum")
        jitter_keys, test_keys = chains.derive_keys("jitter"), chains.derive_keys("metropolis")

        def run_iteration(iteration: int) -> None:
            if not len(chains):
                return
            previous, jittered_steps = theta.copy(), steps * (0.5 + draw_uniforms(jitter_keys, iteration))
            acceptance = integrator.run_trajectory(draw_momenta(iteration), jittered_steps, self.leaps)
            is_rejected = draw_uniforms(test_keys, iteration) >= acceptance
            theta[is_rejected] = previous[is_rejected]
            if iteration < self.tuning:
                steps[:] *= np.exp((acceptance - _TARGET_ACCEPTANCE) * 2 / (iteration + 1) ** 0.6)
            divergences[:] = (divergences + 1) * (acceptance < _MIN_ACCEPTANCE)
            if divergences.max() >= _MAX_DIVERGENCES:
                raise AgentDivergedError(0)
            if self.is_draw(iteration):
                record_draw(theta.ravel())

        return run_iteration


class _Leapfrog:
    """Integrates the first `chain_count` rows of `potential.w` in place."""

    def __init__(self, potential: Potential, chain_count: int) -> None:
        self._potential, w, dim = potential, potential.w, potential.dim
        self._theta, gradient = w.reshape(-1, dim)[:chain_count], np.zeros_like(w)
        self._momentum = np.zeros_like(self._theta)
        self._steps, self._momentum_steps = np.zeros((2, chain_count))
        is_chain = np.arange(len(potential.row_counts)) < chain_count
        self._compute_gradient = potential.bind_gradient(
            w, gradient, is_chain, full=True, prior=potential.prior
        )
        self._update_position = bind_axpby(dim, self._theta, 1, self._momentum, self._steps)
        self._update_momentum = bind_axpby(dim, self._momentum, 1, gradient, self._momentum_steps)

    def run_trajectory(self, momentum: Floats, steps: Floats, step_count: int) -> Floats:
        """Returns each chain's Metropolis acceptance probability."""
        self._momentum[:], self._steps[:] = momentum, steps
        initial_energy = self._compute_energy()
        for index in range(step_count + 1):
            if index:
                self._update_position()
            self._compute_gradient(0)
            self._momentum_steps[:] = -steps if 0 < index < step_count else -steps / 2
            self._update_momentum()
        return np.nan_to_num(np.exp(np.minimum(initial_energy - self._compute_energy(), 0)))

    def _compute_energy(self) -> Floats:
        potential = self._potential
        position, momentum = (np.square(x, dtype=float).sum(axis=1) for x in (self._theta, self._momentum))
        losses = potential.row_counts * potential.costs.compute_losses(potential.w)
        return losses[: len(position)] + (potential.prior * position + momentum) / 2
