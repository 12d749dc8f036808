"""Changes of coordinates w = Tv in which a linear model's pooled curvature is about the identity.

The agents build T from summaries of their rows, which they combine over the links. All agents share T,
so it preserves U ⊗ I. For a block A, T is diagonal and equal on the components that A couples.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints, Ragged
from qnet.core.jit import bind_kernel, kernel
from qnet.core.sums import dot
from qnet.problems.coordinates import ComponentGroups, CoordinateChange, Reduce, pool_moments

_RANK_TOLERANCE = 1e-12  # relative size below which a singular value, or a column's variance, counts as 0
_POWER_ITERATIONS = 20
_WIDE_SLACK = 100  # the ratio of variances that a table with few rows leaves unscaled


@dataclass(frozen=True)
class Design:
    """The hosted agents' data. Agent k's Hessian is at most `loss_curvature` · XᵀX/n + `ridge` · I."""

    x: Ragged
    batches: Ints
    outputs: int
    loss_curvature: float
    ridge: float

    @property
    def features(self) -> int:
        return self.x.values.shape[1]


class Whitening(CoordinateChange):
    """A gradient g becomes Tᵀg."""

    def __init__(self, design: Design) -> None:
        self._design = design

    def transform_examples(self, index: int) -> Floats:
        """Return XT for the hosted agent `index`, or a bound on it over the outputs."""
        raise NotImplementedError

    def estimate_curvature(self, index: int) -> float:
        """Estimate an L with E[Ĥ²] ≤ L · H, where Ĥ is the Hessian of the agent's minibatch in v."""
        design, z = self._design, self.transform_examples(index)
        if not z.any():
            return float(len(z) > 0 and design.ridge > 0)
        direction = np.random.default_rng(0).standard_normal(design.features)
        for _ in range(_POWER_ITERATIONS):
            direction = (z @ (direction / np.linalg.norm(direction))) @ z
        moment = np.linalg.norm(direction) / len(z)
        if (batch := design.batches[index]) < len(z):
            moment += np.einsum("ij,ij->i", z, z).max() / batch
        return float(design.loss_curvature * moment + (design.ridge > 0))  # ridge · TᵀT is at most I

    def _view_matrices(self, flat: Floats) -> Floats:
        return flat.reshape(-1, self._design.features, self._design.outputs)


class FullWhitening(Whitening):
    """TᵀHT = I for the pooled Hessian H.

    Agents exchange the triangular factor of H, since H itself would square the columns' condition number.
    """

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self._matrices = np.zeros((2, design.features, design.features))  # T and Tᵀ

    def fit_transform(self, weights: Floats, reduce_values: Reduce) -> None:
        design, features = self._design, self._design.features
        upper = np.triu(np.ones((features, features), bool))

        def pack_factor(*parts: Floats) -> Floats:
            return np.linalg.qr(np.vstack([*parts, np.zeros(upper.shape)]), mode="r")[upper]

        def unpack_factor(packed: Floats) -> Floats:
            factor = np.zeros(upper.shape)
            factor[upper] = packed
            return factor

        def compute_factor(index: int) -> Floats:
            x = design.x.get_part(index)
            return pack_factor(x) * np.sqrt(design.loss_curvature * weights[index] / max(len(x), 1))

        packed = reduce_values(
            compute_factor, int(upper.sum()), lambda a, b: pack_factor(unpack_factor(a), unpack_factor(b))
        )
        transform = _invert_factor(np.vstack([unpack_factor(packed), design.ridge**0.5 * np.eye(features)]))
        self._matrices[:] = transform, transform.T

    def bind_transform(self, source: Floats, target: Floats, is_gradient: bool) -> Callable[[], None]:
        arrays = self._view_matrices(source), self._view_matrices(target), np.zeros(self._design.features)
        return bind_kernel(_apply_matrix, *arrays, self._matrices[int(is_gradient)])

    def transform_examples(self, index: int) -> Floats:
        return self._design.x.get_part(index) @ self._matrices[0]


def _invert_factor(factor: Floats) -> Floats:
    """Return a T for which `factor` · T has singular values 1 and 0.

    The range of T is orthogonal to the null space of `factor`, so dependent columns get the fit of least
    norm. T is a continuous function of `factor`, so ranks on different processors agree to rounding error.
    """
    norms = np.linalg.norm(factor, axis=0)
    scales = 1 / np.where(norms > 0, norms, 1)
    _, values, vectors = np.linalg.svd(factor * scales, full_matrices=False)
    is_kept = values > _RANK_TOLERANCE * values[0]
    transform = scales[:, None] * (vectors[is_kept].T / values[is_kept]) @ vectors[is_kept]
    # Rounding error in a null vector would be multiplied by the ratio of two columns' scales.
    null_vectors = np.where(np.abs(vectors[~is_kept]) > 1e-9, vectors[~is_kept], 0.0)
    null_basis = np.linalg.qr((null_vectors * scales).T)[0]
    return transform - null_basis @ (null_basis.T @ transform)


class DiagonalWhitening(Whitening):
    """Standardizes the columns, in memory and bytes proportional to their number.

    It whitens D + mmᵀ, with the columns' variances D and means m: T = D^(−½)(I − uuᵀ), with u ∥ D^(−½)m.
    """

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self._scales, self._u = np.zeros((2, design.features))

    def fit_transform(self, weights: Floats, reduce_values: Reduce) -> None:
        design = self._design
        means, variances = pool_moments(design.x.get_part, weights, design.features, reduce_values)
        diagonal = design.loss_curvature * (variances + _RANK_TOLERANCE * means**2) + design.ridge
        (row_count,) = reduce_values(lambda index: design.x.sizes[index : index + 1], 1)
        if 0 < 2 * row_count < design.features:
            # The fit of least norm is in the span of the rows, which unequal scales would leave. Only
            # columns that dwarf the largest 2 · row_count slow the run, so only those are scaled.
            diagonal = np.maximum(diagonal / _WIDE_SLACK, np.sort(diagonal)[-2 * int(row_count)])
        self._scales[:] = _invert_roots(diagonal)
        offset = design.loss_curvature**0.5 * means * self._scales
        root = np.sqrt(1 + offset @ offset)
        self._u[:] = offset / np.sqrt(root * (root + 1))

    def bind_transform(self, source: Floats, target: Floats, is_gradient: bool) -> Callable[[], None]:
        arrays = self._view_matrices(source), self._view_matrices(target), np.zeros(self._design.features)
        return bind_kernel(_apply_standardization, *arrays, self._scales, self._u, is_gradient)

    def transform_examples(self, index: int) -> Floats:
        z = self._design.x.get_part(index) * self._scales
        for example, projection in zip(z, z @ self._u, strict=True):  # avoids a second copy of the data
            example -= projection * self._u
        return z


def _invert_roots(diagonal: Floats) -> Floats:
    return np.divide(1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)


class BlockScaling(Whitening):
    """Scales each group of components by the mean of its entries on the Hessians' diagonals."""

    def __init__(self, design: Design, groups: ComponentGroups) -> None:
        super().__init__(design)
        self._groups, self._group_count = groups.indices.reshape(len(design.batches), -1), groups.group_count
        self._scales = np.zeros(self._groups.shape)

    def fit_transform(self, weights: Floats, reduce_values: Reduce) -> None:
        design, count = self._design, self._group_count

        def compute_sums(index: int) -> Floats:
            x, groups = design.x.get_part(index), self._groups[index]
            diagonal = design.loss_curvature * np.square(x).sum(axis=0) / max(len(x), 1) + design.ridge
            sums = np.bincount(groups, np.repeat(diagonal, design.outputs), count)
            return weights[index] * np.concatenate([sums, np.bincount(groups, minlength=count)])

        sums, totals = reduce_values(compute_sums, 2 * count).reshape(2, -1)
        self._scales[:] = _invert_roots(sums / np.where(totals > 0, totals, 1))[self._groups]

    def bind_transform(self, source: Floats, target: Floats, is_gradient: bool) -> Callable[[], Any]:
        shape = len(self._scales), -1, self._scales.shape[1]
        operands = source.reshape(shape), self._scales[:, None], target.reshape(shape)
        return lambda: np.multiply(*operands)

    def transform_examples(self, index: int) -> Floats:
        scales = self._view_matrices(self._scales[index])[0].max(axis=1)
        return self._design.x.get_part(index) * scales


@kernel
def _apply_matrix(source: Floats, target: Floats, column: Floats, matrix: Floats) -> None:
    for row in range(len(source)):
        for output in range(source.shape[2]):
            for j in range(len(column)):
                column[j] = source[row, j, output]
            for j in range(len(column)):
                target[row, j, output] = dot(matrix[j], column)


@kernel
def _apply_standardization(
    source: Floats, target: Floats, column: Floats, scales: Floats, u: Floats, is_gradient: bool
) -> None:
    for row in range(len(source)):
        for output in range(source.shape[2]):
            for j in range(len(column)):
                column[j] = source[row, j, output] * (scales[j] if is_gradient else 1.0)
            projection = dot(u, column)
            for j in range(len(column)):
                target[row, j, output] = (column[j] - projection * u[j]) * (1.0 if is_gradient else scales[j])
