"""Closed-form combination matrices for consensus and coupled subspaces, valid on any connected graph."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.csgraph import dijkstra

from qnet.core.arrays import Floats, Ints, compute_offsets
from qnet.core.errors import InputError
from qnet.network.assembly import describe_components
from qnet.network.conditions import compute_spectral_radius
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph
from qnet.network.routes import build_direct_routes, compute_reachability, compute_routes

MAX_EXACT_AGENTS = 1000  # ρ is estimated for more agents than this
MAX_COUPLED_ENTRIES = 50_000_000
_POWER_ITERATIONS = 120


def build_metropolis_weights(adjacency: csr_array) -> csr_array:
    """Set a_kl = 1/(1 + the larger of the two degrees); the diagonal makes each row sum to 1."""
    degrees = np.diff(adjacency.indptr)
    values = 1 / (1 + np.maximum(np.repeat(degrees, degrees), degrees[adjacency.indices]))
    weights = csr_array((values, adjacency.indices, adjacency.indptr), shape=adjacency.shape)
    return (weights + diags_array(1 - weights.sum(axis=1))).tocsr().sorted_indices()


def build_push_sum_weights(adjacency: csr_array) -> csr_array:
    """Build a column-stochastic A: each agent divides its state equally among itself and its receivers."""
    pattern = adjacency.T.astype(bool) + eye_array(adjacency.shape[0])
    return (pattern @ diags_array(1 / pattern.sum(axis=0))).tocsr().sorted_indices()


def compute_mixing_rate(weights: csr_array, symmetric: bool) -> float:
    """Return ρ, the second largest eigenvalue modulus of the stochastic matrix `weights`."""
    agent_count = weights.shape[0]
    if agent_count <= MAX_EXACT_AGENTS:
        return compute_spectral_radius(weights.toarray() - 1 / agent_count, symmetric)
    # Power iteration. Half a cosine period along the graph's diameter is already close to the slowest mode.
    farthest_agent = np.argmax(dijkstra(weights, indices=0, unweighted=True))
    distances = dijkstra(weights, indices=farthest_agent, unweighted=True)
    mode, norms = np.cos(np.pi * distances / distances.max()), []
    for _ in range(_POWER_ITERATIONS):
        mode -= mode.mean()
        if (norm := np.sqrt(np.square(mode).sum())) < 1e-12:
            return 0.0
        norms.append(norm)
        mode = weights @ (mode / norm)
    return min(float(np.exp(np.log(norms[-_POWER_ITERATIONS // 4 :]).mean())), 1 - 1e-15)


def build_consensus_constraint(graph: Graph) -> Constraint:
    symmetric = not graph.directed
    weights = (build_metropolis_weights if symmetric else build_push_sum_weights)(graph.build_adjacency())
    return Constraint(
        basis=np.full((graph.agents, 1), graph.agents**-0.5),
        weights=weights,
        blocks=False,
        rho=compute_mixing_rate(weights, symmetric),
        symmetric=symmetric,
        consensus=True,
        routes=build_direct_routes(graph),
        rho_exact=graph.agents <= MAX_EXACT_AGENTS,
    )


def build_coupled_constraint(
    graph: Graph, block_agents: dict[str, Ints], block_sizes: dict[str, int], dims: Ints, hops: int
) -> Constraint:
    """Combine Metropolis weights for each block, among its agents that are at most `hops` links apart."""
    reachable = compute_reachability(graph, hops) > eye_array(graph.agents, dtype=bool, format="csr")
    next_rows = compute_offsets(dims)[:-1]  # each agent's first row that is not yet assigned to a block
    weight_entries, basis_entries, rho, column_count, entry_count = [], [], 0.0, 0, 0
    for name, agents in block_agents.items():
        adjacency = reachable[agents][:, agents]
        if components := describe_components(adjacency, [graph.labels[agent] for agent in agents]):
            cause = f"subspace.blocks.{name}: its agents cannot reach consensus, since they form {components}"
            raise InputError(f"{cause}; add the agents between them to the block, or increase subspace.hops")
        weights = build_metropolis_weights(adjacency)
        rho = max(rho, compute_mixing_rate(weights, symmetric=True))
        size, coo = block_sizes[name], weights.tocoo()
        if (entry_count := entry_count + size * coo.nnz) > MAX_COUPLED_ENTRIES:
            raise InputError(f"subspace.blocks: A exceeds the limit of {MAX_COUPLED_ENTRIES:,} entries")
        rows = next_rows[agents, None] + np.arange(size)
        weight_entries.append((np.repeat(coo.data, size), rows[coo.row].ravel(), rows[coo.col].ravel()))
        columns = np.tile(column_count + np.arange(size), len(agents))
        basis_entries.append((np.full(rows.size, len(agents) ** -0.5), rows.ravel(), columns))
        next_rows[agents] += size
        column_count += size
    weights = _assemble_sparse(weight_entries)
    return Constraint(
        basis=_assemble_sparse(basis_entries),
        weights=weights,
        blocks=True,
        rho=rho,
        symmetric=True,
        consensus=all(len(agents) == graph.agents for agents in block_agents.values()),
        routes=compute_routes(graph, weights, dims, hops),
        rho_exact=all(len(agents) <= MAX_EXACT_AGENTS for agents in block_agents.values()),
    )


def _assemble_sparse(entries: list[tuple[Floats, Ints, Ints]]) -> csr_array:
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, columns))).sorted_indices()
