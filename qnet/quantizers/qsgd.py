"""The QSGD quantizer: random rounding relative to the norm of each block."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import bind_kernel, inlined, reduction
from qnet.core.kinds import AUTO, Auto, Count
from qnet.core.randomness import draw_uniform
from qnet.quantizers.base import Symbols
from qnet.quantizers.blockwise import Block, Blockwise, compile_blockwise


class Qsgd(Blockwise):
    """Round s·x/‖x‖ at random, without bias, to integers. The norm is sent as float32.

    >>> Qsgd().resolved(step=0.01, dim=100).bounds(100)
    (0.25, 0.0)
    """

    kind: str = "qsgd"
    unbiased: ClassVar[bool] = True

    levels: Auto[Annotated[Count, Field(le=2**30)]] = AUTO
    """s: the number of levels above zero. The default, ⌈2√(block length)⌉, gives β² ≤ ¼."""

    def resolved(self, step: float, dim: int) -> Self:
        return self.fill_defaults(levels=math.ceil(2 * math.sqrt(self.get_max_block_length(dim))))

    def bounds(self, dim: int) -> tuple[float, float]:
        ratio = math.sqrt(self.get_max_block_length(dim)) / self.levels
        return min(ratio**2, ratio), 0.0

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        return bind_kernel(_round_block, x, symbols.integers, self.build_layout(symbols), float(self.levels))

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        factor = gain / self.levels
        return bind_kernel(_add_block, symbols.integers, target, self.build_layout(symbols), factor)


@reduction
def _sum_squares(x: Floats) -> float:
    total = 0.0
    for j in range(len(x)):
        total += np.float64(x[j]) * np.float64(x[j])
    return total


@inlined
def _ceil_to_float32(norm: float) -> np.float32:
    """Rounding up keeps every integer within ±s, and a tiny `norm` from underflowing to zero."""
    nearest = np.float32(norm)
    return np.int32(nearest.view(np.int32) + (np.float64(nearest) < norm)).view(np.float32)


@compile_blockwise
def _round_block(x: Floats, integers: Ints, scales: Floats, block: Block, levels: float) -> bool:
    scale_index, key, offset = block
    norm = np.float64(_ceil_to_float32(math.sqrt(_sum_squares(x))))
    if not norm < np.inf:
        return False
    inverse_spacing, used_bits = levels / norm if norm else 0.0, 0
    for j in range(len(x)):
        index = int(np.floor(x[j] * inverse_spacing + draw_uniform(key, offset + j)))
        integers[j] = index
        used_bits |= index
    scales[scale_index] = norm if used_bits else 0
    return True


@compile_blockwise
def _add_block(integers: Ints, target: Floats, scales: Floats, block: Block, factor: float) -> bool:
    spacing = factor * np.float64(scales[block[0]])
    for j in range(len(target)):
        target[j] += spacing * integers[j]
    return True
