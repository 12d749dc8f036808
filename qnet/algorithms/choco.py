"""CHOCO-SGD, generalized to a block matrix A. Quantization noise never reaches the subspace's part of w."""

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.gossip import MAX_DELAY_ROUNDS, Gossip
from qnet.algorithms.stability import choose_damping, choose_lag_gain
from qnet.core.kinds import AUTO, Auto, Fraction
from qnet.quantizers.base import Quantizer


class Choco(Gossip):
    """ψ = w − μg;  φ_k += κQ(ψ − φ_k);  w = ψ + γ(Σ A_kl φ_l − φ_k)."""

    max_delay_rounds = MAX_DELAY_ROUNDS

    kind: str = "choco"
    damping: Auto[Fraction] = AUTO
    """κ. By default 1, or 1 / (1 + β²) for an unbiased quantizer, which makes it a contraction."""

    def run_round(self, agent: Agent) -> None:
        w, phi = agent.w, agent.declare_replica("phi", start=agent.w)
        phi += self.damping * agent.send(w - phi)
        w += self.mixing * (agent.mix(phi) - phi)

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        return {"mixing": choose_lag_gain(quantizer, context), "damping": choose_damping(quantizer, context)}
