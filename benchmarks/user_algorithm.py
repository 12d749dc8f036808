"""An algorithm in a user's file, for `parts` to time beside the built-in ones."""

from qnet.algorithms.gossip import Gossip


class GossipSgd(Gossip):
    def run_round(self, agent):
        w, phi = agent.w, agent.declare_replica("phi", start=agent.w)
        phi += agent.send(w - phi)
        w[:] = (1 - self.mixing) * w + self.mixing * agent.mix(phi)
