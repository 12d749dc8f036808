"""A linear model's predictions, and the kernels for its losses and gradients, one row of `w` at a time.

The kernels are as fast as BLAS on such thin matrices, and do not copy a minibatch's examples. Both take the
same leading arguments. If `out` is non-empty, they write the gradients into it. Otherwise they add each
row's mean loss and count of correct predictions to `metrics`.
"""

import math
from typing import Any, Literal

import numpy as np

from qnet.core.arrays import Array, Floats, Ints
from qnet.core.jit import bind_kernel, inlined, kernel, reduction
from qnet.core.randomness import fold_key
from qnet.core.sums import dot
from qnet.problems.base import GradientFn
from qnet.problems.minibatch import Batches, draw_index
from qnet.problems.supervised import Model

Loss = Literal["squared", "logistic", "softmax"]
LOSS_CURVATURES = {"squared": 1.0, "logistic": 0.25, "softmax": 0.5}  # bounds on the second derivatives
_EXAMPLE_BLOCK = 4  # examples processed in one pass over the weights
_CLASS_BLOCK = 2  # classes processed in one pass over those examples
# (weights, sums, logits): buffers with one row per class, padded to a multiple of _CLASS_BLOCK rows
Scratch = tuple[Floats, Floats, Floats]
_NO_OUTPUT = np.empty((0, 2))  # for whichever of a kernel's `out` and `metrics` is unused
_CACHE_LINE = 8  # float64 values


def _allocate_aligned(row_count: int, column_count: int) -> Floats:
    """Allocate zeros with each row padded to start on a cache line, which halves the cost of a SIMD load."""
    width = -(-column_count // _CACHE_LINE) * _CACHE_LINE
    buffer = np.zeros(row_count * width + _CACHE_LINE)
    offset = -buffer.ctypes.data // buffer.itemsize % _CACHE_LINE
    return buffer[offset : offset + row_count * width].reshape(row_count, width)


class LinearModel(Model):
    """A vector w is a `features` × `outputs` matrix in row-major order."""

    def __init__(self, loss: Loss, features: int, outputs: int) -> None:
        self.loss, self.features, self.outputs, self.dim = loss, features, outputs, features * outputs
        self._kernel = _evaluate_softmax if loss == "softmax" else _evaluate_single_output
        self._extra_arg: Any = loss == "logistic"  # the kernel's `is_logistic` or `scratch`
        if loss == "softmax":
            padded_outputs = outputs + outputs % _CLASS_BLOCK
            weights, sums = (_allocate_aligned(padded_outputs, features) for _ in range(2))
            self._extra_arg = weights, sums, np.zeros((padded_outputs, _EXAMPLE_BLOCK))

    def bind_gradient(self, w: Floats, out: Floats, data: Batches, ridge: float, full: bool) -> GradientFn:
        return bind_kernel(self._kernel, w, out, _NO_OUTPUT, data, ridge, self._extra_arg, call_types=(int,))

    def evaluate_spans(self, w: Floats, x: Floats, y: Array, spans: Ints) -> Floats:
        data = x, y, spans.take([0, 1, 1], axis=1), np.zeros(len(w), np.uint64), np.ones(len(w), bool)
        metrics = np.zeros((len(w), 2))
        self._kernel(w, _NO_OUTPUT, metrics, data, 0.0, self._extra_arg, 0)
        return metrics

    def apply_inverse_link(self, scores: Floats) -> Floats:
        """Return the expected targets for the linear predictors `scores` (examples × outputs)."""
        if self.loss == "squared":
            return scores
        if self.loss == "logistic":
            return np.exp(-np.logaddexp(0, -scores))
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def predict_probabilities(self, w: Floats, x: Floats) -> Floats:
        mean = self.apply_inverse_link(x @ w.reshape(self.features, self.outputs))
        return np.hstack([1 - mean, mean]) if self.loss == "logistic" else mean

    def compute_soft_gradient(self, w: Floats, x: Floats, probabilities: Floats) -> Floats:
        residuals = (self.predict_probabilities(w, x) - probabilities)[:, -self.outputs :] / len(x)
        return (x.T @ residuals).ravel()


@reduction
def _write_weighted_sum(out: Floats, alpha: float, a: Floats, beta: float, b: Floats) -> None:
    for j in range(len(out)):
        out[j] = alpha * a[j] + beta * b[j]


@reduction
def _add_scaled(out: Floats, factor: float, a: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * a[j]


@kernel
def _evaluate_single_output(
    w: Floats, out: Floats, metrics: Floats, data: Batches, ridge: float, is_logistic: bool, iteration: int
) -> None:
    """Evaluate least squares or, if `is_logistic`, logistic regression on the labels 0 and 1."""
    x, y, layout, keys, active = data
    for row in range(len(w)):
        if not active[row]:
            continue
        offset, size, batch = layout[row, 0], layout[row, 1], layout[row, 2]
        key, weights = fold_key(keys[row], iteration), w[row]
        if len(out) and not batch:
            for j in range(len(weights)):
                out[row, j] = 0.0
        for position in range(batch):
            index = draw_index(key, position, offset, size, batch)
            score, target = dot(x[index], weights), y[index]
            if len(out):
                residual = ((1 / (1 + np.exp(-score)) if is_logistic else score) - target) / batch
                if position == 0:
                    _write_weighted_sum(out[row], ridge, weights, residual, x[index])
                else:
                    _add_scaled(out[row], residual, x[index])
            elif is_logistic:
                margin = score if target else -score
                metrics[row, 0] += (math.log1p(math.exp(-abs(margin))) + max(-margin, 0.0)) / batch
                metrics[row, 1] += (score > 0) == (target > 0)
            else:
                metrics[row, 0] += 0.5 * (score - target) ** 2 / batch


@reduction
def _compute_logits(a: Floats, b: Floats, c: Floats, d: Floats, weights: Floats, logits: Floats) -> None:
    """Set logits[k, i] = weights[k] · (a, b, c, d)[i]. The eight accumulators stay in registers."""
    for k in range(0, len(weights), _CLASS_BLOCK):
        u, v = weights[k], weights[k + 1]
        au = bu = cu = du = av = bv = cv = dv = 0.0
        for j in range(len(a)):
            au, bu, cu, du = au + a[j] * u[j], bu + b[j] * u[j], cu + c[j] * u[j], du + d[j] * u[j]
            av, bv, cv, dv = av + a[j] * v[j], bv + b[j] * v[j], cv + c[j] * v[j], dv + d[j] * v[j]
        logits[k, 0], logits[k, 1], logits[k, 2], logits[k, 3] = au, bu, cu, du
        logits[k + 1, 0], logits[k + 1, 1], logits[k + 1, 2], logits[k + 1, 3] = av, bv, cv, dv


@reduction
def _add_gradients(a: Floats, b: Floats, c: Floats, d: Floats, residuals: Floats, sums: Floats) -> None:
    """Add Σ_i residuals[k, i] · (a, b, c, d)[i] to sums[k]."""
    for k in range(0, len(sums), _CLASS_BLOCK):
        u, v = sums[k], sums[k + 1]
        au, bu, cu, du = residuals[k, 0], residuals[k, 1], residuals[k, 2], residuals[k, 3]
        av, bv, cv, dv = residuals[k + 1, 0], residuals[k + 1, 1], residuals[k + 1, 2], residuals[k + 1, 3]
        for j in range(len(a)):
            aj, bj, cj, dj = a[j], b[j], c[j], d[j]
            u[j] += au * aj + bu * bj + cu * cj + du * dj
            v[j] += av * aj + bv * bj + cv * cj + dv * dj


@inlined
def _compute_residuals(
    logits: Floats, column: int, class_count: int, label: int, scale: float
) -> tuple[float, float, bool]:
    """Overwrite a column of `logits` with scale · (softmax − one-hot label).

    Returns (total, gap, is_correct), where the loss is log(total) + gap.
    """
    argmax = 0
    for k in range(class_count):
        if logits[k, column] > logits[argmax, column]:
            argmax = k
    max_logit, total = logits[argmax, column], 0.0
    gap = max_logit - logits[label, column]
    for k in range(class_count):
        logits[k, column] = math.exp(logits[k, column] - max_logit)
        total += logits[k, column]
    factor = scale / total
    for k in range(class_count):
        logits[k, column] *= factor
    logits[label, column] -= scale
    return total, gap, argmax == label


@kernel
def _evaluate_softmax(
    w: Floats, out: Floats, metrics: Floats, data: Batches, ridge: float, scratch: Scratch, iteration: int
) -> None:
    """Evaluate softmax regression."""
    x, y, layout, keys, active = data
    weights, sums, logits = scratch
    feature_count, class_count = x.shape[1], w.shape[1] // x.shape[1]
    for row in range(len(w)):
        if not active[row]:
            continue
        offset, size, batch = layout[row, 0], layout[row, 1], layout[row, 2]
        key, estimate = fold_key(keys[row], iteration), w[row]
        for j in range(feature_count):
            for k in range(class_count):
                weights[k, j] = estimate[np.uint64(j * class_count + k)]
        for k in range(len(sums)):
            for j in range(feature_count):
                sums[k, j] = ridge * weights[k, j] if batch else 0.0
        for first in range(0, batch, _EXAMPLE_BLOCK):
            # A partial last block is padded with its final example, which then gets the scale 0.
            indices = (
                draw_index(key, first, offset, size, batch),
                draw_index(key, min(first + 1, batch - 1), offset, size, batch),
                draw_index(key, min(first + 2, batch - 1), offset, size, batch),
                draw_index(key, min(first + 3, batch - 1), offset, size, batch),
            )
            a, b, c, d = x[indices[0]], x[indices[1]], x[indices[2]], x[indices[3]]
            _compute_logits(a, b, c, d, weights, logits)
            for i in range(_EXAMPLE_BLOCK):
                scale = 1 / batch if first + i < batch else 0.0
                total, gap, is_correct = _compute_residuals(logits, i, class_count, y[indices[i]], scale)
                if scale and not len(out):
                    metrics[row, 0] += scale * (math.log(total) + gap)
                    metrics[row, 1] += is_correct
            if len(out):
                _add_gradients(a, b, c, d, logits, sums)
        if len(out):
            gradient = out[row]
            for j in range(feature_count):
                for k in range(class_count):
                    gradient[np.uint64(j * class_count + k)] = sums[k, j]
