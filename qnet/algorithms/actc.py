"""ACTC: adapt, compress, then combine."""

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.gossip import BIAS_CORRECTING, Gossip
from qnet.algorithms.stability import choose_noise_gain
from qnet.core.kinds import AUTO, Auto, Fraction
from qnet.quantizers.base import Quantizer


class Actc(Gossip):
    """ψ = w − μg;  φ_k += κQ(ψ − φ_k);  w = Σ A_kl φ_l. A `mixing` below 1 combines as in diffusion."""

    kind: str = "actc"
    damping: Auto[Fraction] = AUTO
    """κ. By default 1, or less for a quantizer whose noise grows with its input."""

    def run_round(self, agent: Agent) -> None:
        w, phi = agent.w, agent.declare_replica("phi", start=agent.w)
        phi += self.damping * agent.send(w - phi)
        w[:] = (1 - self.mixing) * phi + self.mixing * agent.mix(phi)

    @property
    def learning_fraction(self) -> float:
        return self.damping

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        self.require_unbiased(quantizer, BIAS_CORRECTING)
        return {"damping": choose_noise_gain(quantizer, context)}
