"""BEER: compressed gradient tracking, which has no bias when the agents' data differ."""

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.stability import choose_damping, limit_gain
from qnet.algorithms.tracking import GradientTracking
from qnet.quantizers.base import Quantizer


class Beer(GradientTracking):
    """w⁺ = w + γ(Σ A_kl h_l − h_k) − μv;  h_k += κQ(w⁺ − h_k), where v is the tracked gradient."""

    kind: str = "beer"

    def run_round(self, agent: Agent) -> None:
        self.exchange_tracker(agent)
        w, h = agent.w, agent.declare_replica("h", start=agent.w)
        w_mixing = agent.declare_state("mixing term")
        w += w_mixing
        h += self.damping * agent.send(w - h)
        w_mixing[:] = self.mixing * (agent.mix(h) - h)  # formed now, over the links that are open now

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        mixing = limit_gain(quantizer.estimate_contraction(context.dim), 1, context)
        return {"mixing": mixing, "damping": choose_damping(quantizer, context)}
