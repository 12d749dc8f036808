"""Computes which agents are reachable within a number of hops, and the routes that relay their messages."""

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import dijkstra

from qnet.core.arrays import Ints
from qnet.network.graph import Graph, check_edge_count

_BATCH_CELLS = 2**22  # origins × agents in one batch of shortest-path searches


def compute_row_agents(graph: Graph, block_dims: Ints | None) -> Ints:
    """Return the agent of each row of A. `block_dims` is each agent's dimension, or None for A ⊗ I."""
    return np.repeat(np.arange(graph.agents), 1 if block_dims is None else block_dims)


def compute_reachability(graph: Graph, hops: int) -> csr_array:
    """Return a matrix that is true for agents at most `hops` links apart, including on its diagonal."""
    one_hop = graph.build_adjacency().astype(bool) + eye_array(graph.agents, dtype=bool, format="csr")
    reachable = one_hop
    for _ in range(hops - 1):
        reachable = reachable @ one_hop
        check_edge_count(reachable.nnz / 2)
    return reachable


def build_direct_routes(graph: Graph) -> Ints:
    """Return the routes of stage 0, in which every agent sends over each of its links."""
    return np.column_stack([np.zeros(len(graph.links), np.int64), graph.links[:, 0], graph.links])


def compute_routes(
    graph: Graph, weights: csr_array, block_dims: Ints | None, hops: int, uses_all_links: bool = True
) -> Ints:
    """Return sorted rows (stage, origin, from, to) that deliver each state to the agents that weight it.

    All routes from one origin lie in one shortest-path tree, so no agent receives a message twice.
    With `uses_all_links`, stage 0 also has the links whose weight is 0.
    """
    receivers, senders = compute_row_agents(graph, block_dims)[np.array(weights.nonzero())]
    required = csr_array((np.ones(len(senders), bool), (senders, receivers)), shape=(graph.agents,) * 2)
    relayed = required > (compute_reachability(graph, 1) if uses_all_links else eye_array(graph.agents))
    origins = np.flatnonzero(np.diff(relayed.indptr))
    adjacency, batch_size = graph.build_adjacency(), max(1, _BATCH_CELLS // graph.agents)
    routes = [build_direct_routes(graph) if uses_all_links else np.zeros((0, 4), np.int64)]
    for start in range(0, len(origins), batch_size):
        batch = origins[start : start + batch_size]
        distances, predecessors = dijkstra(
            adjacency, indices=batch, unweighted=True, limit=hops, return_predecessors=True
        )
        tree, receiver = relayed[batch].nonzero()
        while len(tree):  # follow each path backwards from its receiver
            stage, sender = distances[tree, receiver].astype(np.int64) - 1, predecessors[tree, receiver]
            routes.append(np.column_stack([stage, batch[tree], sender, receiver]))
            tree, receiver = tree[stage > uses_all_links], sender[stage > uses_all_links]
    return np.unique(np.concatenate(routes), axis=0) if len(origins) else routes[0]
