"""A dead zone whose width is a multiple of the mean magnitude, so that most components become 0."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import bind_kernel, reduction
from qnet.core.kinds import Positive
from qnet.quantizers.base import Symbols
from qnet.quantizers.blockwise import Block, Blockwise, compile_blockwise

_ZERO_BIN = 0.62  # the threshold, in spacings
# The threshold's range as a fraction of max |x|: the largest component is always sent, in at most 20 bits.
_MIN_THRESHOLD, _MAX_THRESHOLD = 2.0**-20, 0.6
_MIN_PEAK = 2.0**-100  # below this a block counts as zero, so that the inverse spacing is a float32
_MAX_SCALE = 2.0**127
_CHUNK_SIZE = 1024  # components that are summed in float32, which is faster


class Relative(Blockwise):
    """Send n = sign(x)⌊0.62|x|/T + 0.38⌋, and the bfloat16 s for which sn is closest to x. Biased."""

    kind: str = "relative"
    unbiased: ClassVar[bool] = False

    threshold: Positive = 2.0
    """T as a multiple of the mean |x|. Components below T become zero. T is at most 0.6 max |x|."""

    @property
    def scale_type(self) -> str:
        return "uint16"

    def bounds(self, dim: int) -> tuple[float, float]:
        """x/n varies at most 2.62-fold, so s keeps 79% of the energy of the nonzero components."""
        return 1 - 0.79 / self.get_max_block_length(dim), dim * _MIN_PEAK**2

    def estimate_contraction(self, dim: int) -> float:
        return max(self.contraction(dim), 1 / (2 + self.threshold**2 / 2))  # below that of a Gaussian vector

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        layout = self.build_layout(symbols)
        return bind_kernel(_quantize_block, x, symbols.integers, layout, float(self.threshold))

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        return bind_kernel(_add_block, symbols.integers, target, self.build_layout(symbols), float(gain))


@reduction
def _measure_magnitudes(x: Floats) -> tuple[float, float]:
    """Return the mean and the maximum of |x|. Comparing their bits as integers allows SIMD."""
    total, peak_bits = 0.0, np.int32(0)
    for start in range(0, len(x), _CHUNK_SIZE):
        chunk, subtotal = x[start : start + _CHUNK_SIZE], np.float32(0)
        for j in range(len(chunk)):
            magnitude = np.float32(abs(chunk[j]))
            subtotal, peak_bits = subtotal + magnitude, max(peak_bits, magnitude.view(np.int32))
        total += np.float64(subtotal)
    return total / len(x), np.float64(np.int32(peak_bits).view(np.float32))


@reduction
def _round_components(x: Floats, integers: Ints, inverse_spacing: np.float32) -> float:
    """Fill `integers`, and return their least-squares scale."""
    correlation = energy = 0.0
    for start in range(0, len(x), _CHUNK_SIZE):
        chunk, levels = x[start : start + _CHUNK_SIZE], integers[start:]
        products = squares = np.float32(0)
        for j in range(len(chunk)):
            value = np.float32(chunk[j])
            level = np.trunc(value * inverse_spacing + np.copysign(np.float32(1 - _ZERO_BIN), value))
            levels[j] = np.int32(level)
            products, squares = products + level * value, squares + level * level
        correlation, energy = correlation + np.float64(products), energy + np.float64(squares)
    return correlation / max(energy, 1.0)


@compile_blockwise
def _quantize_block(x: Floats, integers: Ints, scales: Floats, block: Block, threshold: float) -> bool:
    mean, peak = _measure_magnitudes(x)
    if not math.isfinite(mean):
        return False
    width = min(max(threshold * mean, _MIN_THRESHOLD * peak), _MAX_THRESHOLD * peak)
    scale = _round_components(x, integers, np.float32(_ZERO_BIN / width if peak > _MIN_PEAK else 0))
    scales[block[0]] = (np.float32(scale).view(np.int32) + 2**15) >> 16
    return scale < _MAX_SCALE


@compile_blockwise
def _add_block(integers: Ints, target: Floats, scales: Floats, block: Block, gain: float) -> bool:
    bits = np.uint32(np.uint32(scales[block[0]]) << 16)
    scale = target.dtype.type(gain * np.float64(bits.view(np.float32)))
    for j in range(len(target)):
        target[j] += scale * target.dtype.type(integers[j])
    return True
