"""Generates N(0, 1) draws in bulk, in a loop without branches or table look-ups that compiles to SIMD.

It uses the Box–Muller transform, with series accurate to 1e-9 instead of log, sin and cos. The ziggurat
method of `core.randomness.draw_normal` suits single draws, but is several times slower in bulk.
"""

import math

import numpy as np

from qnet.core.arrays import Floats, Keys
from qnet.core.jit import inlined
from qnet.core.randomness import fold_key

_ANGLE_BITS = 24  # the other 40 bits of a hash determine the radius, which is at most 7.5
_ROOT_TWO, _LOG_TWO = math.sqrt(2), math.log(2)


@inlined
def _approximate_log(x: float) -> float:
    bits = np.float64(x).view(np.int64)
    mantissa = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    z = (mantissa - _ROOT_TWO) / (mantissa + _ROOT_TWO)
    s = z * z
    series = 2 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * (2 / 11)))))
    return ((bits >> 52) - 1022.5) * _LOG_TWO + z * series


@inlined
def _compute_cos_sin(turns: float) -> tuple[float, float]:
    """Return cos and sin of 2π·turns, |turns| ≤ ½, from series for a quarter of the angle, doubled twice."""
    a = turns * (math.pi / 2)
    s = a * a
    sin = a * (1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880 - s * (1 / 39916800))))))
    cos = 1 - s * (1 / 2 - s * (1 / 24 - s * (1 / 720 - s * (1 / 40320 - s * (1 / 3628800)))))
    cos, sin = 1 - 2 * sin * sin, 2 * sin * cos
    return 1 - 2 * sin * sin, 2 * sin * cos


@inlined
def fill_normals(draws: Floats, keys: Keys, index: int) -> None:
    """Write two draws per key into `draws`. `index`, such as the iteration, is folded into each key."""
    for i in range(len(keys)):
        bits = fold_key(keys[i], index)
        uniform = (np.int64(bits >> np.uint64(_ANGLE_BITS)) + 0.5) * 2.0 ** (_ANGLE_BITS - 64)
        radius = math.sqrt(abs(2 * _approximate_log(uniform)))
        cos, sin = _compute_cos_sin(((np.int64(bits) & (2**_ANGLE_BITS - 1)) + 0.5) * 2.0**-_ANGLE_BITS - 0.5)
        draws[np.uint64(2 * i)], draws[np.uint64(2 * i + 1)] = radius * cos, radius * sin
