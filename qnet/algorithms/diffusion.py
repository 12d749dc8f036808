"""Quantized diffusion under a subspace constraint: (4) in Nassif et al."""

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.gossip import BIAS_CORRECTING, MAX_DELAY_ROUNDS, Gossip
from qnet.algorithms.stability import choose_noise_gain
from qnet.quantizers.base import Quantizer


class Diffusion(Gossip):
    """ψ = w − μg;  φ_k += Q(ψ − φ_k);  w = (1 − γ)φ_k + γ Σ A_kl φ_l."""

    learns_through_quantizer = True
    max_delay_rounds = MAX_DELAY_ROUNDS

    kind: str = "diffusion"

    def run_round(self, agent: Agent) -> None:
        w, phi = agent.w, agent.declare_replica("phi", start=agent.w)
        phi += agent.send(w - phi)
        w[:] = (1 - self.mixing) * phi + self.mixing * agent.mix(phi)

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        self.require_unbiased(quantizer, BIAS_CORRECTING)
        published = min(step ** (1 / 45), 1.0), "the paper's μ^(1/45)"
        # The paper's quantizer keeps the paper's γ: on average its noise is a third of its bound.
        if quantizer.kind == "anq" and quantizer.bounds(context.dim)[0] <= 0.5:
            return {"mixing": published}
        return {"mixing": min(published, choose_noise_gain(quantizer, context))}
