"""One rank's part of the network: its agents, the routes of their messages, and their rows of A."""

from dataclasses import dataclass, replace

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import format_list
from qnet.core.rows import Rows

# Columns of `Routing.routes`: in STAGE, the message of ORIGIN crosses the link FROM → TO. CROSSES_RANKS
# is 1 if that takes an MPI message, and 0 if the receiving rank already has the message.
STAGE, ORIGIN, FROM, TO, CROSSES_RANKS = range(5)


@dataclass(frozen=True)
class Weights:
    """Sparse rows of A, with entries in the order of the agents so that sums never depend on ranks.

    In the scalar case there is a row for each agent, and each entry stands for a_kl · I. With
    blocks there is a row for each component, and an entry applies to one component of agent l.
    """

    starts: Ints
    agents: Ints
    values: Floats  # one for each entry; in the scalar case this may be entries × repeats
    components: Ints | None = None


@dataclass(frozen=True)
class Routing:
    labels: list[str]  # these four have an entry for each agent of the network
    dims: Ints
    agent_ranks: Ints  # among the ranks that run the same repeats
    route_counts: Ints  # the number of links that the agent's message crosses
    rank_diameter: int  # an upper bound on the diameter of the graph of ranks
    peers: list[int]  # this rank's neighbours in that graph
    rows: Rows  # of the hosted agents
    routes: Ints  # those with an end on this rank
    inward_links: Ints  # (from, to) of the spanning tree into agent 0 that have an end on this rank, in order
    outward_links: Ints  # likewise, of the tree out of agent 0
    shard_links: Ints  # likewise, the rows of `build_shard_trees`, if the run uses them
    weights: Weights
    survivable_links: Ints | None  # all links of the graph, if the run can continue without some agents

    def build_rows(self, senders: Ints, routes: Ints) -> Rows:
        """The rows of the hosted `senders`, then those of the other origins of the incoming `routes`."""
        origins = routes[np.isin(routes[:, TO], self.rows.agents), ORIGIN]
        agents = np.concatenate([senders, np.setdiff1d(origins, senders)])
        return replace(self.rows, agents=agents, dims=self.dims[agents])

    def format_rank(self, rank: int) -> str:
        """A rank with its agents' labels, for a message."""
        agents = np.flatnonzero(self.agent_ranks == rank)
        labels = format_list(self.labels[agent] for agent in agents)
        return f"rank {rank}" + (f" (agent{'s' * (len(agents) > 1)} {labels})" if len(agents) else "")
