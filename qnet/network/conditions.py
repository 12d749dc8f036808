"""Validates a supplied or designed A: zero off the graph, AU = U, UᵀA = Uᵀ and ρ(A − UUᵀ) < 1."""

import numpy as np
from scipy.sparse import csr_array

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph
from qnet.network.routes import compute_reachability, compute_routes, compute_row_agents

MAX_ROWS = 5000  # ρ is computed exactly, from a dense matrix
MIN_GAP = 1e-9  # a smaller 1 − ρ is indistinguishable from rounding error
_MAX_RESIDUAL = 1e-9
_REMEDY = "or omit subspace.weights to have A designed"


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(
            f"subspace: A has {row_count:,} rows, which exceeds the limit of {MAX_ROWS:,} for a designed or "
            "supplied matrix; consensus with Metropolis weights and coupled have no such limit"
        )


def compute_spectral_radius(matrix: Floats, symmetric: bool) -> float:
    return float(np.abs(np.linalg.eigvalsh(matrix) if symmetric else np.linalg.eigvals(matrix)).max())


def validate_constraint(
    graph: Graph, basis: Floats, weights: Floats, block_dims: Ints | None, hops: int
) -> Constraint:
    """Validate A = `weights` for U = `basis`. `block_dims` is each agent's dimension, or None for A ⊗ I."""
    row_agents = compute_row_agents(graph, block_dims)
    rows, columns = weights.nonzero()
    allowed = compute_reachability(graph, hops).toarray()[row_agents[rows], row_agents[columns]]
    if not allowed.all():
        row, column = rows[np.argmin(allowed)], columns[np.argmin(allowed)]
        cause = "not linked" if hops == 1 else f"over {hops} hops apart"
        raise InputError(
            f"subspace.weights, row {row + 1}, column {column + 1}: the weight is "
            f"{weights[row, column]:.3g}, but agents {graph.labels[row_agents[row]]} and "
            f"{graph.labels[row_agents[column]]} are {cause}; set it to 0, increase subspace.hops, {_REMEDY}"
        )
    for condition, matrix in (("AU = U", weights), ("UᵀA = Uᵀ", weights.T)):
        residuals = np.abs(matrix @ basis - basis).max(axis=1) / np.abs(basis).max()
        if not residuals.max() <= _MAX_RESIDUAL:
            remedy = "supply U and A at full precision" if residuals.max() < 1e-2 else "correct the weights"
            raise InputError(
                f"subspace.weights: {condition} fails with a maximum residual of {residuals.max():.2g} at "
                f"agent {graph.labels[row_agents[np.argmax(residuals)]]}, which would bias the estimates; "
                f"{remedy}, {_REMEDY}"
            )
    symmetric = bool(np.abs(weights - weights.T).max() <= 1e-12)
    rho = compute_spectral_radius(weights - basis @ basis.T, symmetric)
    if rho > 1 - MIN_GAP:
        raise InputError(
            f"subspace.weights: ρ(A − UUᵀ) is {rho:.6g}, but must be below 1 for the estimates to converge "
            f"to the subspace; correct the weights, {_REMEDY}"
        )
    sparse_weights, blocks = csr_array(weights), block_dims is not None
    consensus = _is_consensus(basis, graph.agents, block_dims)
    routes = compute_routes(graph, sparse_weights, block_dims, hops)
    return Constraint(basis, sparse_weights, blocks, rho, symmetric, consensus, routes)


def _is_consensus(basis: Floats, agent_count: int, block_dims: Ints | None) -> bool:
    if np.any((1 if block_dims is None else block_dims) != basis.shape[1]):
        return False
    agent_rows = basis.reshape(agent_count, -1)
    return bool(np.abs(agent_rows - agent_rows[0]).max() <= _MAX_RESIDUAL)
