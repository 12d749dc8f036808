"""Maximises the spectral gap of A = I − cL, by a semidefinite program (SDP) or a spectral bundle method.

The gap depends only on the extreme eigenvalues of L. Each round of the bundle method computes their
eigenvectors, then takes a proximal step on a smoothed gap, restricted to those and recent rounds' vectors.
"""

import warnings
from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from qnet.core.arrays import Floats
from qnet.network.admissible import AdmissibleSpace
from qnet.network.spectrum import Spectrum, compute_span, compute_spectrum

_MAX_ROUNDS = 40
_LBFGS_OPTIONS = {"maxiter": 40, "maxfun": 80}  # for each round
_VECTOR_COUNT = 20  # eigenvectors at each end of the spectrum
_HISTORY_ROUNDS, _HISTORY_VECTORS = 5, 10
_LOW_SMOOTHING, _HIGH_SMOOTHING = 0.1, 0.025  # softmax temperatures, relative to the extreme eigenvalue


def solve_sdp(space: AdmissibleSpace, iterations: int) -> Floats:
    """Return the entries of the L that minimises ‖I − L − UUᵀ‖₂, to the solver's tolerance."""
    import cvxpy as cp

    size, count = len(space.basis), len(space.rows)
    # A diagonal entry is listed twice, so that its halves add up.
    cells = np.concatenate([space.rows * size + space.columns, space.columns * size + space.rows])
    coordinates = cells, np.tile(np.arange(count), 2)
    to_dense = csr_array((np.tile(space.scales / 2, 2), coordinates), (size**2, count))
    entries, rho, identity = cp.Variable(count), cp.Variable(), np.eye(size)
    error = identity - space.basis @ space.basis.T - cp.reshape(to_dense @ entries, (size, size), order="C")
    conditions = [space.equations @ entries == 0, error << rho * identity, error >> -rho * identity]
    with warnings.catch_warnings(action="ignore"):  # an inaccurate solution is projected and validated too
        cp.Problem(cp.Minimize(rho), conditions).solve(cp.SCS, eps=1e-6, max_iters=iterations)
    # The solver leaves |LU| near 1e-5, which would bias the limit of the estimates.
    return space.project_entries(np.asarray(entries.value), pass_count=8)


@dataclass(frozen=True)
class _SmoothMaximum:
    """The log-sum-exp of the eigenvalues of L / `scale`, restricted to the orthonormal `vectors`."""

    vectors: Floats
    scale: float  # negative for the lowest eigenvalues
    smoothing: float

    def compute_cost(self, eigenvalues: Floats) -> float:
        return self.smoothing * logsumexp(eigenvalues / (self.scale * self.smoothing))

    def compute_cost_and_gradient(self, space: AdmissibleSpace, entries: Floats) -> tuple[float, Floats]:
        eigenvalues, rotation = np.linalg.eigh(self.vectors.T @ (space.build_matrix(entries) @ self.vectors))
        weights = softmax(eigenvalues / (self.scale * self.smoothing))
        active = weights > 1e-6
        factor = self.vectors @ (rotation[:, active] * np.sqrt(weights[active]))
        return self.compute_cost(eigenvalues), space.compute_gram_entries(factor) / self.scale


def run_bundle_method(space: AdmissibleSpace) -> tuple[Floats, Spectrum]:
    """Return the entries and spectrum of the L with the largest gap found. Scales beyond the SDP's sizes."""
    # The projection of I gives the best A in the Frobenius norm: a good initial point, but often not valid.
    entries = space.project_entries((space.rows == space.columns) * 1.0, pass_count=3)
    current = compute_spectrum(space.build_matrix(entries), space.basis, _VECTOR_COUNT)
    best, penalty = (entries, current), 1.0
    history: deque[Spectrum] = deque(maxlen=_HISTORY_ROUNDS)
    for _ in range(_MAX_ROUNDS):
        if current.gap > 1 - 1e-9 or current.high[0] < 1e-6:  # optimal, or only L = 0 is admissible
            break
        low, high = _build_models(current, history)
        step, predicted_gain = _compute_step(space, entries, low, high, penalty)
        if predicted_gain < 1e-5:
            break
        trial_entries = space.project_entries(entries + step, pass_count=3)
        trial = compute_spectrum(space.build_matrix(trial_entries), space.basis, _VECTOR_COUNT)
        current_cost = low.compute_cost(current.low) + high.compute_cost(current.high)
        gain = current_cost - low.compute_cost(trial.low) - high.compute_cost(trial.high)
        best = max(best, (trial_entries, trial), key=lambda candidate: candidate[1].gap)
        history.append(current if gain > 0 else trial)
        if gain > 0:
            entries, current = trial_entries, trial
        # As in a trust region: allow longer steps where the models predicted the gain well.
        penalty *= 1 / 3 if gain > 0.6 * predicted_gain else 1 if gain > 0.25 * predicted_gain else 3
    return best


def _build_models(current: Spectrum, history: deque[Spectrum]) -> tuple[_SmoothMaximum, _SmoothMaximum]:
    # The lowest eigenvalue crosses 0 before A becomes valid, so the next ones bound the scale from below.
    scale = max(abs(current.low[0]), abs(current.low[:3][-1]) / 3, 1e-10)
    low = np.hstack([current.low_vectors, *(past.low_vectors[:, :_HISTORY_VECTORS] for past in history)])
    high = np.hstack([current.high_vectors, *(past.high_vectors[:, :_HISTORY_VECTORS] for past in history)])
    low, high = compute_span(low, 1e-6), compute_span(high, 1e-6)
    return _SmoothMaximum(low, -scale, _LOW_SMOOTHING), _SmoothMaximum(high, current.high[0], _HIGH_SMOOTHING)


def _compute_step(
    space: AdmissibleSpace, entries: Floats, low: _SmoothMaximum, high: _SmoothMaximum, penalty: float
) -> tuple[Floats, float]:
    """Return the step that minimises the models' cost plus `penalty` · ‖step‖²/2, and its predicted gain."""

    def evaluate_objective(step: Floats) -> tuple[float, Floats]:
        low_cost, low_gradient = low.compute_cost_and_gradient(space, entries + step)
        high_cost, high_gradient = high.compute_cost_and_gradient(space, entries + step)
        cost = low_cost + high_cost + penalty * float(step @ step) / 2
        return cost, space.project_entries(low_gradient + high_gradient) + penalty * step

    zero_step = np.zeros_like(entries)
    result = minimize(evaluate_objective, zero_step, jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS)
    return result.x, evaluate_objective(zero_step)[0] - result.fun + penalty * (result.x @ result.x) / 2
