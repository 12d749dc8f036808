"""Default gains that keep the combination step stable under a coarse quantizer.

The theorems' gains shrink with the spectral gap, and are too small to learn with. These follow from
the mean-square stability of one eigenvector of I − A, and are about half the gain at which runs diverge.
δ is the quantizer's contraction, and λ bounds the eigenvalues of I − A.
"""

from qnet.algorithms.base import PlanningContext
from qnet.quantizers.base import Quantizer


def bound_eigenvalues(context: PlanningContext) -> float:
    """λ, which is at most 2. It is 2 where the eigenvalues may be complex."""
    constraint = context.constraint
    if not constraint.symmetric:
        return 2.0
    diagonal = constraint.weights.diagonal()
    gershgorin = (1 - diagonal + abs(constraint.weights).sum(axis=1) - abs(diagonal)).max()
    return max(1.0, min(1 + constraint.rho, float(gershgorin)))


def limit_gain(delta: float, factor: float, context: PlanningContext) -> tuple[float, str]:
    """min(1, δ · factor / λ), with its reason."""
    bound = bound_eigenvalues(context)
    reason = f"stable for the quantizer's contraction {delta:.3g} and eigenvalues of I − A up to {bound:.3g}"
    return min(1.0, delta * factor / bound), reason


def choose_noise_gain(quantizer: Quantizer, context: PlanningContext) -> tuple[float, str]:
    """For estimates that absorb an unbiased quantizer's noise: gain · λ must be below 2δ."""
    delta = quantizer.contraction(context.dim)
    return limit_gain(delta, 1 + delta, context)


def bound_contraction(quantizer: Quantizer, dim: int) -> float:
    """A conservative δ for oscillating recursions, which one slowly tracked outlier can destabilize."""
    return min(quantizer.estimate_contraction(dim), 2 * quantizer.contraction(dim))


def choose_lag_gain(quantizer: Quantizer, context: PlanningContext) -> tuple[float, str]:
    """For agents that move towards replicas which lag by about 1/δ rounds."""
    is_symmetric, dim = context.constraint.symmetric, context.dim
    delta = quantizer.estimate_contraction(dim) if is_symmetric else bound_contraction(quantizer, dim)
    return limit_gain(delta, 1 + delta / 2, context)


def choose_damping(quantizer: Quantizer, context: PlanningContext) -> tuple[float, str]:
    return quantizer.damping(context.dim), "makes the quantizer a contraction"
