"""Differential error feedback (DEF-ATC). The part of a step that was not sent accumulates in z."""

import numpy as np

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.gossip import Gossip
from qnet.algorithms.stability import choose_damping, choose_lag_gain
from qnet.core.kinds import AUTO, Auto, Fraction, NonNegative
from qnet.quantizers.base import Quantizer


class ErrorFeedback(Gossip):
    """ψ = w − (μ/κ)g; χ = ψ − φ_k + z; δ = αQ(χ); z = χ − δ; φ_k += κδ; w = (1 − γ)φ_k + γ Σ A_kl φ_l."""

    learns_through_quantizer = True
    max_delay_rounds = 1  # with more, each round in flight would damp the others' steps again

    kind: str = "error-feedback"
    damping: Auto[Fraction] = AUTO
    """κ. By default 0.9."""
    gain: Auto[Fraction] = AUTO
    """α. By default 1, or 1 / (1 + β²) for an unbiased quantizer, without which z may diverge."""
    trigger: NonNegative = 0.0
    """While the root mean square of χ is below this, Q is given zero, which `adaptive` sends in no bytes."""

    def run_round(self, agent: Agent) -> None:
        w, phi, z = agent.w, agent.declare_replica("phi", start=agent.w), agent.declare_state("error")
        z += w - phi  # χ
        chi = np.where(agent.compute_rms(z) < self.trigger, 0, z) if self.trigger else z  # type: ignore
        delta = self.gain * agent.send(chi)
        z -= delta
        phi += self.damping * delta
        w[:] = (1 - self.mixing) * phi + self.mixing * agent.mix(phi)

    @property
    def step_multiplier(self) -> float:
        return 1 / self.damping

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        mixing = choose_lag_gain(quantizer, context)
        return {"mixing": mixing, "damping": 0.9, "gain": choose_damping(quantizer, context)}
