"""The scaled sign quantizer: one bit per component, and one scale per block."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import bind_kernel, reduction
from qnet.quantizers.base import Symbols
from qnet.quantizers.blockwise import Block, Blockwise, compile_blockwise


class Sign(Blockwise):
    """Send 1 for each negative component and 0 for any other, and the mean of |x| as float32. Biased."""

    kind: str = "sign"
    unbiased: ClassVar[bool] = False

    def bounds(self, dim: int) -> tuple[float, float]:
        return 1 - 1 / self.get_max_block_length(dim), 0.0

    def estimate_contraction(self, dim: int) -> float:
        return max(self.contraction(dim), 0.5)  # 2/π for Gaussian vectors; the bound is for a one-hot vector

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        return bind_kernel(_quantize_block, x, symbols.integers, self.build_layout(symbols), None)

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        return bind_kernel(_add_block, symbols.integers, target, self.build_layout(symbols), float(gain))


@reduction
def _sum_magnitudes(x: Floats) -> float:
    total = 0.0
    for j in range(len(x)):
        total += abs(x[j])
    return total


@compile_blockwise
def _quantize_block(x: Floats, integers: Ints, scales: Floats, block: Block, parameters: None) -> bool:
    scale = np.float32(_sum_magnitudes(x) / len(x))
    scales[block[0]] = scale
    for j in range(len(x)):
        integers[j] = (x[j] < 0) & (scale > 0)
    return math.isfinite(scale)


@compile_blockwise
def _add_block(integers: Ints, target: Floats, scales: Floats, block: Block, gain: float) -> bool:
    magnitude = gain * np.float64(scales[block[0]])
    for j in range(len(target)):
        target[j] += -magnitude if integers[j] else magnitude
    return True
