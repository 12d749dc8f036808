"""Compressed exact diffusion (LEAD, CEDAS), which has no bias when the agents' data differ."""

import math
from typing import Annotated

from pydantic import Field

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.gossip import MAX_DELAY_ROUNDS, Gossip
from qnet.algorithms.stability import bound_contraction, choose_damping, limit_gain
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, Fraction, NonNegative
from qnet.core.tracing import Vector
from qnet.quantizers.base import Quantizer


class ExactDiffusion(Gossip):
    """ψ = w − μg − d;  q = Q(ψ − φ_k);  φ̂_k = φ_k + q;  φ_k += αq;  w = ψ − e;  d += ηe.

    Here e = (γ/2)(φ̂_k − Σ A_kl φ̂_l). Each local step takes an equal fraction of the correction d.
    With momentum β, m = βm + (1 + β)e and w = ψ − m.
    """

    survives_failures = False  # the survivors' corrections no longer sum to zero
    is_unbiased = True
    max_delay_rounds = MAX_DELAY_ROUNDS
    needs_linear_optimizer = True

    kind: str = "exact-diffusion"
    damping: Auto[Fraction] = AUTO
    """α. By default 1, or 1 / (1 + β²) for an unbiased quantizer."""
    integral: Auto[Fraction] = AUTO
    """η. By default 1, as published, or less where a coarse quantizer or outages cause integral windup."""
    mixing_momentum: Annotated[NonNegative, Field(lt=1)] | None = None
    """β: heavy-ball momentum of the combination step, which speeds up the slow modes of A."""

    def apply_update(self, agent: Agent, update: Vector) -> None:
        agent.w += update
        agent.w -= (1 / self.local_steps) * agent.declare_state("correction")

    def run_round(self, agent: Agent) -> None:
        w, phi, d = agent.w, agent.declare_replica("phi", start=agent.w), agent.declare_state("correction")
        q = agent.send(w - phi)
        phi_hat = phi + q
        phi += self.damping * q
        e = self.mixing / 2 * (phi_hat - agent.mix(phi_hat))
        d += self.integral * e
        if self.delay_rounds:  # the local steps since the message was sent lacked this part of d
            w -= self.delay_rounds * self.integral * e
        if beta := self.mixing_momentum:
            m = agent.declare_state("mixing momentum")
            m[:] = beta * m + (1 + beta) * e
        w -= m if beta else e

    @property
    def stable_mixing_fraction(self) -> float:
        return super().stable_mixing_fraction * self._momentum_fraction

    @property
    def _momentum_fraction(self) -> float:
        """Of the default gains. With momentum the fast modes resonate, and amplify quantization noise."""
        return min(1.0, 3 * (1 - (self.mixing_momentum or 0)))

    def compute_effective_gap(self, context: PlanningContext) -> float:
        return self.integral * super().compute_effective_gap(context)

    def compute_relative_step(self, gap: float) -> float:
        """The slowest mode of A is then critically damped."""
        return math.sqrt(2 * gap)

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        if not context.constraint.symmetric:
            raise InputError(
                "algorithm: exact-diffusion needs a symmetric A; leave out subspace.weights, "
                "or use diffusion, error-feedback, actc or choco"
            )
        delta = quantizer.estimate_contraction(context.dim)
        min_delta = bound_contraction(quantizer, context.dim)
        # While a link is closed the agents drift apart, and all that drift is then added to d at once.
        gap = context.outages.mean_gap if context.outages else 1.0
        reason = f"avoids windup at contraction {min_delta:.3g}, with a link open every {gap:.3g} round(s)"
        if (self.delay_rounds or 0) > 1 and self.mixing_momentum:
            raise InputError("algorithm.mixing_momentum needs algorithm.delay_rounds of at most 1")
        integral = (1.0 if min_delta >= 0.75 else min_delta / 2) / gap
        if (fraction := self._momentum_fraction / (2 * (self.delay_rounds or 1) - 1)) < 1:
            integral, reason = (
                integral * fraction,
                f"{reason}; × {fraction:.3g} for the delay or the momentum",
            )
        return {
            "mixing": limit_gain(delta, 1 + delta**2, context),
            "integral": (integral, reason),
            "damping": choose_damping(quantizer, context),
        }
