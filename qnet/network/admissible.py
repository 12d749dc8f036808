"""The search space for a design of A = I − cL: symmetric L with a fixed sparsity pattern and LU = 0."""

import numpy as np
from scipy.sparse import csr_array, eye_array, triu

from qnet.core.arrays import Floats
from qnet.network.spectrum import compute_span, factorise_symmetric

RANK_TOLERANCE = 1e-13  # smaller singular values of a subset of U's rows count as zero
_RIDGE = 1e-11  # the equations LU = 0 are linearly dependent; repeated projection removes the ridge's bias


class AdmissibleSpace:
    """Represents L by `entries`: its upper triangle, scaled so that ‖entries‖ is L's Frobenius norm."""

    def __init__(self, pattern: csr_array, basis: Floats) -> None:
        self.basis = basis
        self.pattern = pattern = pattern.sorted_indices()
        self.rows, self.columns = triu(pattern, format="csr").nonzero()
        self.scales = np.where(self.rows == self.columns, 1, np.sqrt(2))
        numbered = csr_array((np.arange(len(self.rows)) + 1, (self.rows, self.columns)), shape=pattern.shape)
        self._entry_indices = numbered.maximum(numbered.T).sorted_indices().data - 1
        self.equations = self._build_equations()
        gram = self.equations @ self.equations.T + _RIDGE * eye_array(self.equations.shape[0])
        self._solve_gram = factorise_symmetric(gram).solve

    def _build_equations(self) -> csr_array:
        """Express LU = 0 by rows, in local orthonormal bases: U's columns are locally almost parallel."""
        values, indices = [], []
        for start, stop in zip(self.pattern.indptr[:-1], self.pattern.indptr[1:], strict=True):
            row_entries = self._entry_indices[start:stop]
            for vector in compute_span(self.basis[self.pattern.indices[start:stop]], RANK_TOLERANCE).T:
                values.append(vector / self.scales[row_entries])
                indices.append(row_entries)
        offsets, shape = np.cumsum([0, *map(len, indices)]), (len(values), len(self.rows))
        return csr_array((np.concatenate(values), np.concatenate(indices), offsets), shape)

    def project_entries(self, entries: Floats, pass_count: int = 1) -> Floats:
        """Project `entries` orthogonally onto the solutions of LU = 0."""
        for _ in range(pass_count):
            entries = entries - self.equations.T @ self._solve_gram(self.equations @ entries)
        return entries

    def build_matrix(self, entries: Floats) -> csr_array:
        values = (entries / self.scales)[self._entry_indices]
        return csr_array((values, self.pattern.indices, self.pattern.indptr), shape=self.pattern.shape)

    def compute_gram_entries(self, factor: Floats) -> Floats:
        """Return the entries of `factor @ factor.T` without forming that matrix."""
        return np.einsum("ij,ij->i", factor[self.rows], factor[self.columns]) * self.scales
