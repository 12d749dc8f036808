"""Computes the orthonormal basis U of a subspace."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import laplacian

from qnet.core.arrays import Floats
from qnet.core.errors import InputError, format_list
from qnet.network.conditions import check_row_count
from qnet.network.graph import Graph

_EIGENVALUE_TOLERANCE = 1e-10  # relative to the largest degree; closer eigenvalues count as equal


def compute_smooth_basis(graph: Graph, rank: int) -> Floats:
    """Return the Laplacian's first `rank` eigenvectors. Rejects a `rank` that splits an eigenspace."""
    if rank > graph.agents:
        raise InputError(f"subspace.rank is {rank}, but there are only {graph.agents} agents; lower it")
    check_row_count(graph.agents)
    matrix = laplacian(graph.build_adjacency()).toarray()
    tolerance = _EIGENVALUE_TOLERANCE * matrix.max()
    values, vectors = eigh(matrix, subset_by_index=(0, min(rank, graph.agents - 1)))
    if rank < graph.agents and values[rank] - values[rank - 1] <= tolerance:
        valid_ranks = np.flatnonzero(np.diff(np.linalg.eigvalsh(matrix), append=np.inf) > tolerance) + 1
        nearest_ranks = [*valid_ranks[valid_ranks < rank][-1:], valid_ranks[valid_ranks > rank][0]]
        raise InputError(
            f"subspace.rank: rank {rank} splits an eigenspace of the graph's Laplacian "
            f"(λ{rank} = λ{rank + 1} = {values[rank]:.4g}), so the subspace is not defined; "
            f"ranks {' and '.join(map(str, nearest_ranks))} do not (valid ranks: {format_list(valid_ranks)})"
        )
    basis = vectors[:, :rank]
    # LAPACK's signs are arbitrary; normalise them so that all machines compute the same basis.
    leading_rows = np.argmax(np.abs(basis) > 1e-6, axis=0)
    return np.ascontiguousarray(basis * np.sign(basis[leading_rows, np.arange(rank)]))


def orthonormalise_basis(basis: Floats) -> Floats:
    """Return the orthonormal basis of the same range that is nearest to `basis` with unit columns."""
    if basis.ndim not in (1, 2):
        raise InputError(f"subspace.basis has {basis.ndim} axes; supply a matrix with one column per vector")
    basis = basis.reshape(len(basis), -1)
    norms = np.linalg.norm(basis, axis=0)
    left, singular_values, right = np.linalg.svd(basis / np.where(norms > 0, norms, 1), full_matrices=False)
    if (rank := int((singular_values > 1e-10).sum())) < basis.shape[1]:
        cause = f"subspace.basis: its {basis.shape[1]} columns span only {rank} dimensions"
        raise InputError(f"{cause}; supply linearly independent columns")
    return left @ right
