"""Closed-form theory of the costs (h_k/2)‖w − t_k‖², shared by `regression`, `average` and `gaussian`."""

from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints, Ragged, compute_offsets
from qnet.core.errors import InputError
from qnet.files.by_agent import read_rows
from qnet.network.constraint import Constraint
from qnet.problems.base import ProblemContext

_MAX_DENSE_ORDER = 2000  # of a non-diagonal UᵀHU whose eigendecomposition is computed


def read_agent_vectors(source: Any, dim: int | list[int] | None, context: ProblemContext, key: str) -> Ragged:
    """Read one vector per agent from `source`, the value of `key`, and check their lengths against `dim`."""
    vectors = read_rows(source, key, context.graph.labels)
    dims = context.resolve_dims([len(vector) for vector in vectors], key)
    if dim is not None and (context.resolve_dims(dim, "problem.dim") != dims).any():
        raise InputError(f"problem.dim differs from the row lengths of {key}; remove problem.dim")
    return Ragged(np.concatenate(vectors), compute_offsets(dims))


def compute_agent_means(x: Ragged) -> Floats:
    """Return each agent's mean row of `x`, or zeros for an agent without rows."""
    means, has_rows = np.zeros((len(x.sizes), x.values.shape[1])), x.sizes > 0
    means[has_rows] = np.add.reduceat(x.values, x.starts[:-1][has_rows]) / x.sizes[has_rows, None]
    return means


class Projection:
    """U(UᵀHU)⁻¹Uᵀ = VVᵀ, H = diag(curvatures[k]·I). `convexity` is None if UᵀHU is singular or too large."""

    def __init__(self, constraint: Constraint, dims: Ints, curvatures: Floats) -> None:
        from scipy.sparse import csr_array, diags_array, issparse

        self._blocks, self._dims = constraint.blocks, dims
        self._curvatures = np.repeat(curvatures, dims) if constraint.blocks else curvatures
        self.convexity: float | None = None
        basis: Any = constraint.basis
        gram = csr_array(basis.T @ (diags_array(self._curvatures) @ basis))
        values, vectors = gram.diagonal(), None
        if gram.count_nonzero() > np.count_nonzero(values):
            if len(values) > _MAX_DENSE_ORDER or (issparse(basis) and basis.shape[0] * len(values) > 10**8):
                return
            values, vectors = np.linalg.eigh(gram.toarray())
        if values.min() <= 1e-12 * values.max():  # the data do not determine every direction
            return
        self.convexity = float(values.min())
        self._factor = (basis if vectors is None else basis @ vectors) @ diags_array(values**-0.5)

    def compute_optimum(self, targets: Floats) -> Floats:
        """Return the point of the subspace that is nearest to `targets` (the t_k) in the H-norm."""
        weighted_targets = self._curvatures[:, None] * targets.reshape(len(self._curvatures), -1)
        return (self._factor @ (self._factor.T @ weighted_targets)).ravel()

    def compute_inverse_trace(self) -> float:
        """Return Tr[(UᵀHU)⁻¹], with U ⊗ I for U unless it has blocks."""
        return float((self._factor**2).sum()) * (1 if self._blocks else int(self._dims[0]))

    def compute_msd_per_step(self, variances: Floats, directions: Floats) -> float:
        """Return Tr[(UᵀHU)⁻¹UᵀSU]/2N for noise S_k = variances[k]·I + d_k d_kᵀ, with d = `directions`."""
        from scipy.sparse import csr_array

        starts = compute_offsets(self._dims)
        leverages = (self._factor**2).sum(axis=1)
        if self._blocks:
            projected = csr_array((directions, np.arange(len(directions)), starts)) @ self._factor
            trace = leverages @ np.repeat(variances, self._dims) + (projected**2).sum()
        else:
            trace = leverages @ (variances * self._dims + np.add.reduceat(directions**2, starts[:-1]))
        return float(trace) / (2 * len(self._dims))
