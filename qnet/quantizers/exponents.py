"""The arithmetic of an adaptive spacing Δ = 2^(e/16), whose state is the integer exponent e.

Every operation is exact or correctly rounded, so all processors compute the same spacings.
"""

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import inlined

# 2^(j/16), as literals because `pow` differs between C libraries.
_MANTISSAS = np.array([
    1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
    1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
    1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
    1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474,
])  # fmt: skip
_MAX_EXPONENTS = {"float64": 16 * 900, "float32": 16 * 100}  # far from denormals and from overflow
MIN_FLOAT32_SPACING = 2.0 ** (-_MAX_EXPONENTS["float32"] // 16)
_MIN_LOG_RATIO = -64  # 16 log₂ of the smallest energy ratio that counts: an rms of a quarter of the target
_GAIN = 5  # in 16ths: the fraction of log(rms / target) that one message adds to log Δ


def get_max_exponent(dtype: str) -> int:
    """Return the bound on |e| for rows of `dtype`."""
    return _MAX_EXPONENTS[dtype]


def allocate_exponents(count: int, dtype: str) -> Ints:
    """Return the initial state: the smallest spacing, for which any practical nonzero input is too large."""
    return np.full(count, -get_max_exponent(dtype), np.int16)


def _compute_spacing(exponent: int) -> float:
    return _MANTISSAS[exponent & 15] * np.int64(((exponent >> 4) + 1023) << 52).view(np.float64)


compute_spacing = inlined(_compute_spacing)


def compute_spacings(exponents: Ints) -> Floats:
    return np.array([_compute_spacing(exponent) for exponent in exponents.tolist()])


@inlined
def _estimate_exponent(value: float) -> int:
    """Return 16 log₂ `value`, at most 2.4 too low, from the leading bits of the float."""
    return int(np.float64(value).view(np.int64) >> 48) - 16 * 1023


@inlined
def predict_exponent(exponent: int, energy: int, target_energy: float, max_exponent: int) -> int:
    """Return the exponent of the next message, after one whose squared integers sum to `energy`."""
    log_ratio = max(_estimate_exponent(energy) - _estimate_exponent(target_energy), _MIN_LOG_RATIO)
    return min(max(exponent + ((_GAIN * log_ratio + 16) >> 5), -max_exponent), max_exponent)


@inlined
def fit_exponent(vector: Floats, input_rms: float, max_exponent: int) -> int:
    """Return an exponent at which the rms of the nonzero `vector` is just above `input_rms` · Δ."""
    peak, total = 0.0, 0.0
    for j in range(len(vector)):
        peak = max(peak, abs(np.float64(vector[j])))
    for j in range(len(vector)):
        ratio = np.float64(vector[j]) / peak  # so that the squares neither overflow nor underflow
        total += ratio * ratio
    exponent = _estimate_exponent(peak * np.sqrt(total / len(vector)) / input_rms)
    return min(max(exponent, -max_exponent), max_exponent)
