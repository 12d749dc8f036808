"""Computes a linear model's curvature and, if Newton's method is cheap, its optimum and predicted MSD."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from qnet.core.arrays import Array, Floats, Ragged
from qnet.network.constraint import Constraint
from qnet.problems.base import Theory
from qnet.problems.linear.model import LOSS_CURVATURES, LinearModel
from qnet.problems.minibatch import compute_batch_sizes

_MAX_MULTIPLICATIONS = 3e9  # in one Newton step
_MAX_DESIGN_SIZE = 2e7  # values in the dense design matrix or basis
_MAX_NEWTON_STEPS = 30


def compute_linear_theory(
    model: LinearModel,
    x: Ragged,
    y: Array,
    weights: Floats,
    ridge: float,
    batch: float | None,
    constraint: Constraint,
) -> Theory:
    """`weights` multiply the agents' costs."""
    curvature = float((weights * (LOSS_CURVATURES[model.loss] * _compute_second_moments(x) + ridge)).max())
    batches = compute_batch_sizes(batch, x.sizes)
    inverse_batches = (batches < x.sizes) / np.maximum(batches, 1)  # 0 where the gradient is exact
    sample_curvature = None
    # The other losses have bounded gradients, so a minibatch with high curvature cannot cause divergence.
    if model.loss == "squared":
        squared_norms = np.einsum("ij,ij->i", x.values, x.values)
        sample_curvature = curvature + float(
            (np.repeat(weights * inverse_batches, x.sizes) * squared_norms).max()
        )
    bounds = Theory(curvature=curvature, sample_curvature=sample_curvature)
    # Without a ridge, softmax has no unique minimum: adding one vector to every class leaves it unchanged.
    if not _is_newton_cheap(model, len(y), constraint) or (model.loss == "softmax" and not ridge):
        return bounds
    reduced = _ReducedCost(model, x, y, weights, ridge, constraint)
    if (z := reduced.find_minimum()) is None:
        return bounds
    hessian = reduced.compute_hessian(z)
    scales = np.outer(*[hessian.diagonal() ** -0.5] * 2)  # so that the columns' units do not matter
    eigenvalues, vectors = np.linalg.eigh(hessian * scales)
    if eigenvalues[0] <= 1e-13 * eigenvalues[-1]:
        return bounds
    inverse = (vectors / eigenvalues) @ vectors.T * scales
    noise = reduced.compute_noise_covariance(z, inverse_batches)
    msd = float(np.sum(inverse * noise)) / (2 * len(x.sizes)) if noise.any() else None
    optimum = constraint.basis @ z.reshape(constraint.basis.shape[1], -1)
    return Theory(
        optimum.ravel(), msd, curvature, 1 / float(np.linalg.eigvalsh(inverse)[-1]), sample_curvature
    )


def _compute_second_moments(x: Ragged) -> Floats:
    """Return the largest eigenvalue of XᵀX/n at each agent. Small X of equal size are batched in one call."""
    sizes, largest = x.sizes, np.zeros(len(x.sizes))
    for size in np.unique(sizes[sizes > 0]):
        agents = np.flatnonzero(sizes == size)
        if min(size, x.values.shape[1]) <= 200:
            stack = x.take(agents).values.reshape(len(agents), size, -1)
            gram = stack @ stack.mT if size < stack.shape[2] else stack.mT @ stack
            largest[agents] = np.linalg.eigvalsh(gram).max(axis=1) / size
        else:
            v0 = np.random.default_rng(0).random(min(size, x.values.shape[1]))
            for agent in agents.tolist():
                if (part := x.get_part(agent)).any():
                    largest[agent] = (
                        svds(part, 1, 6, tol=0.01, v0=v0, return_singular_vectors=False)[0] ** 2 / size
                    )
    return largest


def _is_newton_cheap(model: LinearModel, row_count: int, constraint: Constraint) -> bool:
    height, rank = constraint.basis.shape
    unknowns = rank if constraint.blocks else rank * model.dim
    width = rank if constraint.blocks else rank * model.features
    cost = row_count * model.outputs * (model.outputs + 1) / 2 * (width + 10) ** 2 + unknowns**3 / 2
    return cost <= _MAX_MULTIPLICATIONS and max(row_count * unknowns, height * rank) <= _MAX_DESIGN_SIZE


class _ReducedCost:
    """Σ J_k(U_k z) as a weighted regression on z: output c of an example is design_c · z[columns_c]."""

    def __init__(
        self, model: LinearModel, x: Ragged, y: Array, weights: Floats, ridge: float, constraint: Constraint
    ) -> None:
        self._model, self._x, self._agent_weights = model, x, weights
        basis: Any = csr_array(constraint.basis).toarray()
        outputs, row_count = model.outputs, len(y)
        self._agents = agents = np.repeat(np.arange(len(x.sizes)), x.sizes)
        self._weights = weights[agents] / x.sizes[agents]
        self._targets = y[:, None] == np.arange(outputs) if model.loss == "softmax" else y[:, None]
        if constraint.blocks:
            indices = (agents[:, None] * model.features + np.arange(model.features)).ravel()
            shape = (row_count, len(weights) * model.features)
            block_x = csr_array((x.values.ravel(), indices, np.arange(row_count + 1) * model.features), shape)
            self._designs = [(block_x @ basis[c::outputs], slice(None)) for c in range(outputs)]
            self._ridge = ridge * (basis.T * np.repeat(weights, model.dim)) @ basis
        else:
            design = (basis[agents][:, :, None] * x.values[:, None, :]).reshape(row_count, -1)
            self._designs = [(design, slice(c, None, outputs)) for c in range(outputs)]
            self._ridge = ridge * np.kron((basis.T * weights) @ basis, np.eye(model.dim))

    def find_minimum(self) -> Floats | None:
        """Run Newton's method. Returns None if there is no unique minimum, as with separable classes."""
        z = np.zeros(len(self._ridge))
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = self._compute_gradient(z)
            try:
                step = cho_solve(cho_factor(self.compute_hessian(z)), gradient)
            except np.linalg.LinAlgError, ValueError:
                return None
            # An outlier's score may still be growing when the step is negligible beside the other weights.
            changes, scores = (np.abs(self._compute_scores(x)).max() for x in (step, z))
            if np.linalg.norm(step) <= 1e-7 * np.linalg.norm(z) and changes <= 1e-3 * scores:
                return z - step
            for _ in range(20):  # backtrack while the directional derivative at z − step shows an overshoot
                if self._compute_gradient(z - step) @ step >= -0.5 * gradient @ step:
                    break
                step /= 2
            z -= step
        return None

    def compute_hessian(self, z: Floats) -> Floats:
        if self._model.loss == "squared":
            return self._sum_products(lambda c, e: self._weights) + self._ridge
        p = self._predict_means(z)
        return self._sum_products(lambda c, e: self._weights * p[:, c] * ((c == e) - p[:, e])) + self._ridge

    def compute_noise_covariance(self, z: Floats, inverse_batches: Floats) -> Floats:
        """Return UᵀSU, where S_k is the covariance of agent k's minibatch gradient."""
        residuals = self._predict_means(z) - self._targets
        weights = self._weights * (self._agent_weights * inverse_batches)[self._agents]
        starts = np.unique(self._x.starts)  # of the agents that have rows
        means = np.zeros((len(starts) - 1, len(z)))
        for scaled, (design, columns) in zip(residuals.T * self._weights, self._designs, strict=True):
            means[:, columns] += csr_array((scaled, np.arange(len(design)), starts)) @ design
        squares = self._sum_products(lambda c, e: weights * residuals[:, c] * residuals[:, e])
        return squares - (means.T * inverse_batches[self._x.sizes > 0]) @ means

    def _compute_scores(self, z: Floats) -> Floats:
        return np.column_stack([design @ z[columns] for design, columns in self._designs])

    def _predict_means(self, z: Floats) -> Floats:
        return self._model.apply_inverse_link(self._compute_scores(z))

    def _compute_gradient(self, z: Floats) -> Floats:
        gradient, residuals = self._ridge @ z, self._predict_means(z) - self._targets
        for residual, (design, columns) in zip(residuals.T, self._designs, strict=True):
            gradient[columns] += (residual * self._weights) @ design
        return gradient

    def _sum_products(self, weights: Any) -> Floats:
        """Sum weights(c, e) · design_c design_eᵀ over all examples and all pairs of outputs (c, e)."""
        total = np.zeros_like(self._ridge)
        for c, e in combinations_with_replacement(range(len(self._designs)), 2):
            (left, rows), (right, columns) = self._designs[c], self._designs[e]
            block = (left.T * weights(c, e)) @ right
            total[rows, columns] += block
            if c != e:
                total[columns, rows] += block.T
        return total
