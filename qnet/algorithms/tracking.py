"""Compressed gradient tracking, the part that `beer` and `push-diging` share."""

import math

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import PlanningContext
from qnet.algorithms.choco import Choco
from qnet.core.tracing import Vector


class GradientTracking(Choco):
    """v += γ(Σ A_kl c_l − c_k) + g(w⁺) − g(w);  c_k += κQ(v − c_k), from v = g.

    The tracked gradient v is the optimizer's input. g(w⁺) is known only in the next iteration, so each
    round begins with the previous update of c.
    """

    is_unbiased = True
    max_delay_rounds = 0
    survives_failures = False  # the survivors' v no longer sum to their gradients

    def transform_gradient(self, agent: Agent, gradient: Vector) -> Vector:
        v, previous_gradient = agent.declare_state("v"), agent.declare_state("gradient")
        v += gradient - previous_gradient
        previous_gradient[:] = gradient
        return v

    def exchange_tracker(self, agent: Agent) -> None:
        v, c = agent.declare_state("v"), agent.declare_replica("c")
        has_previous = agent.declare_coefficient(lambda round_index: round_index > 0)
        c += self.damping * agent.send(has_previous * (v - c))
        v += self.mixing * (agent.mix(c) - c)

    def compute_amplification(self, context: PlanningContext) -> float:
        """Tracking is stable while a round's steps × curvature stay below ½, where descent allows 2."""
        return 4.0 * self.local_steps * super().compute_amplification(context)

    def compute_graph_limit(self, context: PlanningContext) -> float:
        """A complex eigenvalue λ of (1 − γ)I + γA allows (1 − |λ|)² / |1 − λ|.

        Gershgorin's disc for its smallest diagonal entry a gives |1 − λ|² ≤ 2(1 − |λ|)(1 − a)/a.
        """
        constraint, mixing = context.constraint, self.mixing or 0.5
        if constraint.symmetric:
            return math.inf
        gap = max(mixing * (1 - constraint.rho), 1e-9)
        a = min(max(1 - mixing * (1 - float(constraint.weights.diagonal().min())), 1e-9), 0.999)
        return gap**2 / min(2.0, math.sqrt(2 * gap * (1 - a) / a)) / self.local_steps
