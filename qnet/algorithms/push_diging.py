"""Push-DIGing with compression: gradient tracking, which has no bias, on a directed graph."""

from qnet.algorithms.agent import Agent
from qnet.algorithms.push_sum import PushSum
from qnet.algorithms.tracking import GradientTracking


class PushDiging(GradientTracking, PushSum):
    """`push-sum` with the tracked gradient v in place of g."""

    kind: str = "push-diging"

    def run_round(self, agent: Agent) -> None:
        self.exchange_tracker(agent)
        super().run_round(agent)
