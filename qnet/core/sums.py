"""Reductions for use inside kernels."""

from qnet.core.arrays import Floats
from qnet.core.jit import reduction


@reduction
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
