"""Quantized Langevin sampling on any graph, with no server."""

from typing import Self

import numpy as np

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import PlanningContext, Resolution
from qnet.algorithms.choco import Choco
from qnet.algorithms.compiler import Program
from qnet.algorithms.mixing import Mixer
from qnet.algorithms.sampling.base import Curvature, DrawRecorder, Iteration, Sampler, choose_step
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.monitor import bind_monitor
from qnet.algorithms.sampling.steps import bind_langevin_step
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, Fraction
from qnet.quantizers.base import Quantizer


class Langevin(Sampler):
    """ψ = w − γ∇(U_k + U₀/N)(w) + √(2γ)Z, then a round of `choco`. The agents' mean has step γ/N."""

    survives_failures = True
    supports_outages = True

    kind: str = "langevin"
    mixing: Auto[Fraction] = AUTO
    """How far an agent moves towards its neighbours in a round. The default is that of `choco`."""
    damping: Auto[Fraction] = AUTO
    """κ, as in `choco`."""

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        if context.graph.directed:
            raise InputError("graph: 'langevin' needs links in both directions; make the graph undirected")
        quantizer, dim = quantizer or Quantizer.model_validate({}), context.dim
        gains = Choco().defaults(1.0, quantizer.resolved(0.3 * (2 * dim) ** 0.5, dim), context)
        resolution = Resolution(self, quantizer).fill_algorithm(**gains)
        if self.step is None:  # agents must agree faster than their data move them apart
            curvature = Curvature.from_context(context)
            rate = resolution.algorithm.mixing * (1 - context.constraint.rho)
            factor = min(rate, 1 / (1 + curvature.batch_ratio))
            step = choose_step(max(curvature.local, curvature.total / context.graph.agents), factor)
            resolution = resolution.fill_algorithm(step=step)
        return resolution.fill_quantizer(resolution.algorithm.compute_tolerance(dim), dim)

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        context, w, drift = potential.context, potential.w, potential.context.rows.allocate_zeros()
        priors = np.full(len(context.rows), potential.prior / len(context.alive))
        context.failure_callbacks.append(lambda: priors.fill(potential.prior / context.alive.sum()))
        estimate_gradient = potential.bind_gradient(w, drift, None, prior=priors)
        take_step = bind_langevin_step(potential.dim, context.rows, w, drift, self.step)
        monitor_chain = bind_monitor(self, potential, context.rows, record_draw)
        agent = Agent(context, {"w": w}, potential.costs.has_common_start)
        Choco(mixing=self.mixing, damping=self.damping).run_round(agent)
        run_round = Program(agent, Mixer(context), drift).run_steps

        def run_iteration(iteration: int) -> None:
            estimate_gradient(iteration)
            take_step(iteration)
            run_round(iteration)
            monitor_chain(iteration)

        return run_iteration
