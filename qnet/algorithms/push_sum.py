"""Quantized push-sum, for consensus on a directed graph."""

import math

import numpy as np

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.choco import Choco
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, NonNegativeInt
from qnet.core.tracing import Vector
from qnet.quantizers.base import Quantizer

_WEIGHT_TOLERANCE = 1e-8
_SIMULATED_ROUNDS = 1000


class PushSum(Choco):
    """ψ = x − μg(w);  φ_k += κQ(ψ − φ_k);  x = ψ + γ(Σ A_kl φ_l − φ_k);  y += γ(Σ A_kl y_l − y);  w = x / y.

    A is column-stochastic, and the weight y starts at 1. Noise in y would be multiplied by w, so y
    is sent as one exact float. It does not depend on the data, and is not sent once it has converged.
    """

    supports_directed_graphs = True
    survives_failures = False
    max_delay_rounds = 0

    kind: str = "push-sum"
    weight_rounds: Auto[NonNegativeInt] = AUTO
    """Rounds in which y is sent. By default, until ρ predicts that it is within 10⁻⁸ of its limit."""

    def apply_update(self, agent: Agent, update: Vector) -> None:
        x = agent.declare_state("x", start=agent.w)
        x += update
        if self.local_steps > 1:  # otherwise the round follows at once
            agent.w[:] = x / agent.declare_state("y", start=1, is_scalar=True)

    def run_round(self, agent: Agent) -> None:
        x, y = agent.declare_state("x", start=agent.w), agent.declare_state("y", start=1, is_scalar=True)
        phi = agent.declare_replica("phi", start=agent.w)
        phi += self.damping * agent.send(x - phi)
        x += self.mixing * (agent.mix(phi) - phi)
        with agent.limit_rounds(self.weight_rounds):
            sent_y = agent.send(y, is_exact=True)
            y += self.mixing * (agent.mix(sent_y) - sent_y)
        agent.w[:] = x / y

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        constraint, defaults = context.constraint, super().defaults(step, quantizer, context)
        if not constraint.consensus or constraint.blocks:
            raise InputError(
                f"algorithm: {self.kind} supports consensus only; for this subspace use diffusion, "
                "error-feedback, actc, choco, exact-diffusion or beer"
            )
        if not context.graph.directed:
            return defaults | {"weight_rounds": (0, "y stays 1 on an undirected graph")}
        # Stopping early would leave a bias, so a ρ that is only an estimate is not relied on.
        gap = (self.mixing or defaults["mixing"][0]) * (1 - constraint.rho) * constraint.rho_exact
        round_count = math.ceil(-math.log(_WEIGHT_TOLERANCE) / max(gap, 1e-15))
        return defaults | {"weight_rounds": (round_count, f"y converges at the rate {gap:.3g} a round")}

    def compute_amplification(self, context: PlanningContext) -> float:
        """A step in x moves w by 1/y of it, and y is tiny at an agent with little inflow."""
        y, min_weight = np.ones(context.graph.agents), 1.0
        for _ in range(_SIMULATED_ROUNDS if context.graph.directed else 0):
            y = context.constraint.weights @ y
            min_weight = min(min_weight, float(y.min()))
        return 1 / max(min_weight, 1e-30)
