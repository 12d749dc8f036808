"""Quantized Langevin stochastic dynamics: a gradient estimator, an optional memory and one Langevin step."""

import math
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from qnet.algorithms.base import PlanningContext, Resolution
from qnet.algorithms.control_variate import ControlVariate, Estimator
from qnet.algorithms.sampling.base import Curvature, DrawRecorder, Federated, Iteration, choose_step
from qnet.algorithms.sampling.downlinks import RepeatMask, bind_full_downlink, bind_quantized_downlink
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.memory import Memory
from qnet.algorithms.sampling.mode import bind_mode_search
from qnet.algorithms.sampling.monitor import bind_monitor
from qnet.algorithms.sampling.star import Star, Uplink
from qnet.core.arrays import Floats
from qnet.core.kinds import AUTO, Auto, Count, Fraction
from qnet.quantizers.base import Quantizer


class Components(NamedTuple):
    """The parts in which the three kinds differ."""

    estimate_gradient: Estimator
    memory: Memory | None = None
    run_setup: Callable[[], None] | None = None


class Qlsd(Federated):
    """Clients send Q(H_i), H_i a minibatch's ∇U_i(θ);  θ ← θ − γ(∇U₀(θ) + (K/|𝒜|) Σ_𝒜 Q(H_i)) + √(2γ)Z."""

    survives_failures = True  # a failed client is equivalent to one without rows
    reduces_variance: ClassVar[bool] = False

    kind: str = "qlsd"
    participation: Fraction = 1.0
    """The probability that a client takes part in a round. Where none does, θ stays as it is."""
    downlink: Literal["full", "quantized"] = "full"
    """Whether the server sends θ as floats, or its gradient through the quantizer."""

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        resolution, dim = Resolution(self, quantizer or Quantizer.model_validate({})), context.dim
        self.require_unbiased(resolution.quantizer, "langevin, dg-sgld, fsgld, fedbe")
        if self.step is None:
            curvature = Curvature.from_context(context)
            noise = resolution.quantizer.resolved(1.0, dim).bounds(dim)[0]
            noise = noise if self.downlink == "quantized" else noise * curvature.local / curvature.total
            noise += 0 if self.reduces_variance else curvature.batch_ratio
            step = choose_step(curvature.total * (1 + noise), self.participation)
            resolution = resolution.fill_algorithm(step=step)
        # An error of this norm in each message widens the variance by about 1% at most.
        total_step = resolution.algorithm.step * (context.graph.agents - 1)
        return resolution.fill_quantizer(0.2 * math.sqrt(dim * self.participation / total_step), dim)

    def build_components(self, star: Star, potential: Potential, h: Floats, uplink: Uplink) -> Components:
        """`h` holds the vectors that `uplink` sends."""
        return Components(potential.bind_gradient(potential.w, h, star.active))

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        star, h = Star(potential.context), potential.context.rows.allocate_zeros()
        uplink = Uplink(star, h)
        find_clients = star.bind_participation(self.participation) if self.participation < 1 else None
        find_moving: RepeatMask = (
            (lambda i: np.asarray(find_clients(i).any(axis=0))) if find_clients else None
        )
        chain = (star, potential, uplink.total, self.step, find_moving)
        if self.downlink == "full":
            run_downlink = bind_full_downlink(*chain, self.float_quantizer)
        else:
            run_downlink = bind_quantized_downlink(*chain)
        estimate_gradient, memory, run_setup = self.build_components(star, potential, h, uplink)
        monitor_chain = bind_monitor(self, potential, star.server, record_draw)
        totals = star.server.view_3d(uplink.total)

        def run_iteration(round_index: int) -> None:
            if round_index == 0 and run_setup:
                run_setup()
            if find_clients:
                star.set_participants(find_clients(round_index))
            estimate_gradient(round_index)
            if memory:
                memory.subtract_values()
            uplink.run_round(round_index)
            if find_clients:
                totals[:] *= star.client_count / np.maximum(find_clients(round_index).sum(axis=0), 1)[:, None]
                star.set_participants(find_clients(round_index + 1))
            if memory:
                memory.add_and_update()
            run_downlink(round_index)
            monitor_chain(round_index)

        return run_iteration


class QlsdStar(Qlsd):
    """`qlsd` in which clients send the change of a minibatch's gradient from the mode θ*, where chains start.

    The server adds Σ ∇U_i(θ*), which is −∇U₀(θ*) at the mode, and keeps G unbiased at any other point.
    """

    reduces_variance = True

    kind: str = "qlsd-star"
    mode_rounds: Count = 100
    """The most points tried in the search for θ*. Each costs a round of floats in both directions."""

    def build_components(self, star: Star, potential: Potential, h: Floats, uplink: Uplink) -> Components:
        control = ControlVariate(potential.context, potential.w, potential.bind_gradient)
        memory = Memory(star, h, uplink, rate=0.0)
        find_mode = bind_mode_search(
            star, potential, memory.values, self.float_quantizer, self.step, self.mode_rounds
        )

        def run_setup() -> None:
            find_mode()
            control.move_point(star.active)

        estimate = potential.bind_gradient(potential.w, h, star.active)
        reduced = estimate if potential.is_exact else control.reduce_variance(estimate, h, star.active)
        return Components(reduced, memory, run_setup)


class QlsdPlus(Qlsd):
    """QLSD⁺⁺: H_i has a control variate at a recent ζ; clients send q_i = Q(H_i − η_i); then η_i += αq_i."""

    reduces_variance = True

    kind: str = "qlsd-plus"
    refresh: Count = 100
    """l: rounds between exact gradients. A client that is absent computes its own when it next takes part."""
    memory_rate: Auto[Fraction] = AUTO
    """α. By default 1 / (1 + β²)."""

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        resolution = super().choose_defaults(context, quantizer)
        rate = resolution.quantizer.damping(context.dim), "1 / (1 + β²)"
        return resolution.fill_algorithm(memory_rate=rate)

    def build_components(self, star: Star, potential: Potential, h: Floats, uplink: Uplink) -> Components:
        estimate = potential.bind_gradient(potential.w, h, star.active)
        if not potential.is_exact:
            control = ControlVariate(potential.context, potential.w, potential.bind_gradient)
            estimate = control.reduce_variance(estimate, h, star.active)
            estimate = control.refresh_periodically(estimate, self.refresh, star.active)
        return Components(estimate, Memory(star, h, uplink, self.memory_rate))
