"""Assigns agents to MPI ranks."""

import numpy as np

from qnet.core.arrays import Ints
from qnet.core.errors import InputError
from qnet.network.graph import Graph


def assign_ranks(graph: Graph, ranks: int) -> Ints:
    """Return each agent's rank. The ranks' agent counts differ by at most one, and few links are cut."""
    if ranks > graph.agents:
        raise InputError(f"there are {ranks} ranks for {graph.agents} agents; start at most {graph.agents}")
    contiguous = np.arange(graph.agents) * ranks // graph.agents
    if ranks in (1, graph.agents):
        return contiguous
    tails, heads = graph.links.T
    candidates = contiguous, _partition_graph(graph, np.bincount(contiguous))
    return min(candidates, key=lambda agent_ranks: int((agent_ranks[tails] != agent_ranks[heads]).sum()))


def _partition_graph(graph: Graph, part_sizes: Ints) -> Ints:
    """Return each agent's part in a METIS partition whose sizes are a permutation of `part_sizes`."""
    import pymetis

    adjacency = graph.build_adjacency()
    adjacency = (adjacency + adjacency.T).tocsr()
    neighbours = pymetis.CSRAdjacency(adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64))
    ranks, options = len(part_sizes), pymetis.Options(seed=0, ufactor=1)
    parts = np.asarray(pymetis.part_graph(ranks, neighbours, recursive=True, options=options)[1], np.int64)
    # METIS balances only approximately, and may leave a part empty. From each oversized part,
    # move the agents with the lowest internal degree to the undersized parts.
    tails, heads = graph.links.T
    internal_degrees = np.bincount(tails[parts[tails] == parts[heads]], minlength=graph.agents)
    order = np.lexsort((-internal_degrees, parts))
    sizes, target_sizes = np.bincount(parts, minlength=ranks), np.empty(ranks, np.int64)
    target_sizes[np.argsort(sizes, kind="stable")] = np.sort(part_sizes)
    index_in_part = np.arange(graph.agents) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    surplus_agents = order[index_in_part >= target_sizes[parts[order]]]
    parts[surplus_agents] = np.repeat(np.arange(ranks), np.maximum(target_sizes - sizes, 0))
    return parts
