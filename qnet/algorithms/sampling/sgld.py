"""Stochastic gradient Langevin dynamics on the pooled data: the baseline of the federated samplers."""

from typing import Self

from qnet.algorithms.base import PlanningContext, Resolution
from qnet.algorithms.sampling.base import Curvature, DrawRecorder, Iteration, Sampler, choose_step
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.monitor import bind_monitor
from qnet.algorithms.sampling.star import select_agent_zero
from qnet.algorithms.sampling.steps import bind_langevin_step
from qnet.quantizers.base import Quantizer
from qnet.quantizers.none import Unquantized


class Sgld(Sampler):
    """θ ← θ − γ(∇U₀(θ) + H) + √(2γ)Z at agent 0, where H is a minibatch's estimate from all the data."""

    holders = "pooled"

    kind: str = "sgld"

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        resolution = Resolution(self, Unquantized())
        if self.step:
            return resolution
        curvature = Curvature.from_context(context)
        return resolution.fill_algorithm(step=choose_step(curvature.total * (1 + curvature.batch_ratio)))

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        chains, drift = select_agent_zero(potential.context.rows), potential.context.rows.allocate_zeros()
        theta = potential.w[: chains.size]
        estimate_gradient = potential.bind_gradient(potential.w, drift, potential.row_counts > 0)
        take_step = bind_langevin_step(potential.dim, chains, theta, drift, self.step, potential.prior)
        monitor_chain = bind_monitor(self, potential, chains, record_draw)

        def run_iteration(iteration: int) -> None:
            estimate_gradient(iteration)
            take_step(iteration)
            monitor_chain(iteration)

        return run_iteration
