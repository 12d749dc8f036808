"""Computes the extreme eigenpairs of a sparse symmetric L with LU = 0, orthogonal to Range(U)."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import LinearOperator, SuperLU, eigsh, splu

from qnet.core.arrays import Floats

_MAX_DENSE_ROWS = 500
_MAX_SPARSE_DENSITY = 1 / 8  # the fraction of nonzero entries above which the dense solver is used


@dataclass(frozen=True)
class Spectrum:
    """The lowest eigenpairs in ascending order, and the highest in descending order."""

    low: Floats
    low_vectors: Floats
    high: Floats
    high_vectors: Floats

    @property
    def gap(self) -> float:
        """1 − ρ(A − UUᵀ) for A = I − cL with the best c; not positive if no c makes A valid."""
        return float(2 * self.low[0] / max(abs(self.low[0]) + self.high[0], 1e-6))


def compute_span(matrix: Floats, tolerance: float) -> Floats:
    """Return an orthonormal basis of the range of `matrix`, ignoring singular values up to `tolerance`."""
    left, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, singular_values > tolerance]


def factorise_symmetric(matrix: csr_array) -> SuperLU:
    """Compute a sparse LU without pivoting, so that the pivots have the signs of the eigenvalues."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def compute_spectrum(matrix: csr_array, basis: Floats, count: int) -> Spectrum:
    """Return the `count` lowest and `count` highest eigenpairs of L = `matrix`, with U = `basis`."""
    size, rank = basis.shape
    if size <= _MAX_DENSE_ROWS or 4 * rank > size or matrix.nnz > _MAX_SPARSE_DENSITY * size**2:
        upper_bound = 1 + 2 * abs(matrix).sum(axis=1).max()  # moves Range(U) above all other eigenvalues
        values, vectors = np.linalg.eigh(matrix.toarray() + upper_bound * basis @ basis.T)
        values, vectors = values[:-rank], vectors[:, :-rank]
        return Spectrum(values[:count], vectors[:, :count], values[::-1][:count], vectors[:, ::-1][:, :count])
    start = np.random.default_rng(0).standard_normal((size,))
    high, high_vectors = eigsh(matrix, count, which="LA", v0=start, tol=1e-4)
    # The lowest come from Lanczos on (L + shift)⁻¹, with a shift that only just makes it positive definite.
    shift = 1e-3
    while ((factors := factorise_symmetric(matrix + shift * eye_array(size))).U.diagonal() <= 0).any():
        shift *= 8

    def solve_deflated(vector: Floats) -> Floats:
        solution = factors.solve(vector - basis @ (basis.T @ vector))
        return solution - basis @ (basis.T @ solution)

    inverse = LinearOperator(matrix.shape, solve_deflated, dtype=float)
    low, low_vectors = eigsh(matrix, count, sigma=-shift, OPinv=inverse, v0=start, tol=1e-9)
    return Spectrum(low, low_vectors, high[::-1], high_vectors[:, ::-1])
