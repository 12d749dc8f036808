"""Designs an A on fewer links, so that mixing to a given accuracy takes fewer messages.

With momentum, the rounds needed grow as √κ, where κ is the condition number of L = I − A off Range(U).
Links are pruned in stages, each followed by a new design. The stage with the least routes × √κ is kept.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space
from scipy.sparse import csr_array, eye_array, issparse
from scipy.sparse.csgraph import connected_components

from qnet.core.arrays import Bools, Floats, Ints
from qnet.core.errors import InputError
from qnet.network.admissible import AdmissibleSpace
from qnet.network.conditions import validate_constraint
from qnet.network.constraint import Constraint
from qnet.network.design import build_weights, maximise_gap
from qnet.network.design_cache import load_or_design
from qnet.network.graph import Graph
from qnet.network.routes import compute_routes, compute_row_agents

MAX_ENTRIES = 3000  # in the upper triangle of A; pruning inverts a dense matrix of this order
_STAGE_FRACTION = 0.1  # of the remaining pairs of agents
_MAX_COST_RATIO = 1.5  # pruning stops at a stage that costs this much more than the best
_SDP_ITERATIONS = 400
_BARRIER_MARGIN = 1.1  # of the upper barrier, over the largest eigenvalue of L
_PIVOT_TOLERANCE = 1e-10


def sparsify_constraint(graph: Graph, constraint: Constraint, dims: Ints) -> Constraint:
    """The constraint with the same U, whose `routes` are only those that its A needs."""
    size, block_dims = constraint.weights.shape[0], dims if constraint.blocks else None
    pattern = (constraint.weights != 0) + (constraint.weights.T != 0) + eye_array(size, dtype=bool)
    if (entry_count := (pattern.nnz + size) // 2) > MAX_ENTRIES:
        raise InputError(
            f"algorithm.links: A has {entry_count:,} distinct entries, which exceeds the limit of "
            f"{MAX_ENTRIES:,} for 'sparse'; leave the key out, or give a sparser graph"
        )
    basis = constraint.basis.toarray() if issparse(constraint.basis) else constraint.basis  # type: ignore
    pruner = _Pruner(graph, basis, block_dims, hops=int(constraint.routes[:, 0].max(initial=0)) + 1)
    key = graph.links, pruner.row_agents, pruner.hops, constraint.weights.data
    return load_or_design(
        csr_array(pattern), basis, lambda: pruner.design_weights(constraint), pruner.build_constraint, key
    )


class _Pruner:
    def __init__(self, graph: Graph, basis: Floats, block_dims: Ints | None, hops: int) -> None:
        self._graph, self._basis, self._block_dims, self.hops = graph, basis, block_dims, hops
        self.row_agents = compute_row_agents(graph, block_dims)

    def build_constraint(self, weights: Floats) -> Constraint:
        """Keeps all links if the necessary ones do not connect the graph, which the set-up requires."""
        constraint = validate_constraint(self._graph, self._basis, weights, self._block_dims, self.hops)
        routes = self._compute_routes(weights)
        return constraint if routes is None else replace(constraint, routes=routes)

    def design_weights(self, constraint: Constraint) -> Floats:
        best = constraint.weights.toarray()
        min_cost = self._estimate_cost(best)
        for weights in self._generate_stages(best):
            if (cost := self._estimate_cost(weights)) < min_cost:
                best, min_cost = weights, cost
            elif cost > _MAX_COST_RATIO * min_cost:
                break
        return best

    def _compute_routes(self, weights: Floats) -> Ints | None:
        graph = self._graph
        routes = compute_routes(graph, csr_array(weights), self._block_dims, self.hops, uses_all_links=False)
        adjacency = csr_array((np.ones(len(routes)), tuple(routes[:, 2:].T)), shape=(graph.agents,) * 2)
        return routes if connected_components(adjacency, connection="strong")[0] == 1 else None

    def _estimate_cost(self, weights: Floats) -> float:
        eigenvalues = np.sort(np.abs(1 - np.linalg.eigvals(weights)))[self._basis.shape[1] :]
        if (routes := self._compute_routes(weights)) is None or not len(eigenvalues):
            return math.inf
        return len(routes) * math.sqrt(eigenvalues[-1] / eigenvalues[0])

    def _generate_stages(self, weights: Floats) -> Iterator[Floats]:
        identity = np.eye(len(weights))
        mask = (weights != 0) | (weights.T != 0) | (identity != 0)
        while True:
            space = AdmissibleSpace(csr_array(mask), self._basis)
            entries, spectrum = maximise_gap(space, _SDP_ITERATIONS)
            if (designed := build_weights(space, entries, spectrum)) is None:
                return
            yield designed
            agents = self.row_agents[space.rows], self.row_agents[space.columns]
            pair_ids = np.where(agents[0] == agents[1], -1, agents[0] * len(weights) + agents[1])
            is_pruned = _select_pruned_entries(space, identity - designed, pair_ids)
            rows, columns = space.rows[is_pruned], space.columns[is_pruned]
            mask[rows, columns] = mask[columns, rows] = False


def _select_pruned_entries(space: AdmissibleSpace, laplacian: Floats, pair_ids: Ints) -> Bools:
    """Select the entries of the pairs of agents that L needs least, as in Optimal Brain Surgeon.

    The cost of a change of L is its norm under the Hessian of a barrier on L's extreme eigenvalues.
    `covariance` inverts that Hessian on the changes that keep LU = 0 and all pruned entries at 0.
    """
    rows, columns, upper_bound = space.rows, space.columns, _BARRIER_MARGIN * np.linalg.norm(laplacian, 2)
    metric = np.linalg.pinv(laplacian, 1e-9, hermitian=True)
    metric += np.linalg.inv(upper_bound * np.eye(len(laplacian)) - laplacian)
    hessian = metric[rows][:, rows] * metric[columns][:, columns]
    hessian += metric[rows][:, columns] * metric[columns][:, rows]
    directions = null_space(space.equations.toarray(), 1e-9)
    scaled = space.scales[:, None] * directions
    covariance = directions @ np.linalg.solve(scaled.T @ hessian @ scaled, directions.T)
    entries, is_pruned = laplacian[rows, columns] * space.scales, np.zeros(len(rows), bool)
    min_pivot = _PIVOT_TOLERANCE * covariance.diagonal().max()
    pairs, pair_indices = np.unique(pair_ids, return_inverse=True)
    penalties = np.where(pairs < 0, np.inf, 0)  # entries within one agent need no message
    for _ in range(math.ceil(_STAGE_FRACTION * (len(pairs) - 1))):
        costs = np.bincount(pair_indices, entries**2 / np.maximum(covariance.diagonal(), min_pivot))
        pair = np.argmin(costs + penalties)
        penalties[pair] = np.inf
        for index in np.flatnonzero(pair_indices == pair):
            is_pruned[index], column = True, covariance[index].copy()
            if column[index] > min_pivot:
                entries -= column * entries[index] / column[index]
                covariance -= np.outer(column, column / column[index])
    return is_pruned
