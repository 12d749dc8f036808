"""Shortest-path spanning trees, over which values are collected and distributed."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra

from qnet.core.arrays import Ints
from qnet.network.graph import Graph


def build_spanning_trees(graph: Graph) -> tuple[Ints, Ints]:
    """Return the links (from, to) that lead to agent 0, and those that lead from it to all agents.

    In both lists a link follows all links that lead into its sender.
    """
    adjacency = graph.build_adjacency()
    return _list_tree_links(csr_array(adjacency.T))[::-1, ::-1], _list_tree_links(adjacency)


def build_shard_trees(graph: Graph, shard_count: int) -> Ints:
    """Return rows (level, shard, from, to) of the trees into and out of agents 0 … `shard_count` − 1.

    Inward links have negative levels. A link's level is above those of the links that lead into its sender.
    A level is sorted by the offset from sender to receiver, so that receivers start at different senders.
    """
    adjacency, trees = graph.build_adjacency(), []
    for is_inward, matrix in ((True, csr_array(adjacency.T)), (False, adjacency)):
        for shard in range(shard_count):
            parents, children = _list_tree_links(matrix, shard).T
            depths = dijkstra(matrix, indices=shard, unweighted=True).astype(np.int64)[children]
            level, *ends = (-depths, children, parents) if is_inward else (depths, parents, children)
            trees.append(np.column_stack([level, np.full(len(level), shard), *ends]))
    rows = np.concatenate(trees) if trees else np.zeros((0, 4), np.int64)
    return rows[np.lexsort([(rows[:, 3] - rows[:, 2]) % graph.agents, rows[:, 0]])]


def _list_tree_links(adjacency: csr_array, root: int = 0) -> Ints:
    order, parents = breadth_first_order(adjacency, root)
    return np.column_stack([parents[order[1:]], order[1:]]).astype(np.int64)
