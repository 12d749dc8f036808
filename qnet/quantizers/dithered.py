"""The subtractively dithered quantizer: the receiver regenerates the sender's noise and subtracts it."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

from qnet.core.arrays import Floats, Ints
from qnet.core.kinds import AUTO, Auto
from qnet.quantizers.base import Symbols
from qnet.quantizers.spaced import Spaced, Width, compile_rebuilding


class Dithered(Spaced):
    """Send n = ⌊x/Δ + u⌋, which represents (n − u + ½)Δ, with u uniform and drawn from a shared key.

    The error is uniform on ±Δ/2 for every x, including zero.
    """

    kind: str = "dithered"
    unbiased: ClassVar[bool] = True
    keeps_zero: ClassVar[bool] = False

    width: Auto[Width] = AUTO
    """Δ: the spacing of the levels. Learning algorithms default to `adaptive`, others to 2 step / √dim."""

    def resolved(self, step: float, dim: int) -> Self:
        return self.fill_defaults(width=2 * step / math.sqrt(max(dim, 1)))

    def compute_fixed_bounds(self, dim: int) -> tuple[float, float]:
        return 0.0, dim * self.spacing**2 / 12

    def bounds(self, dim: int) -> tuple[float, float]:
        """The variance Δ²/12 is exact, so β² needs a margin for an adaptive Δ that lags behind ‖x‖."""
        beta2, sigma2 = super().bounds(dim)
        return 2 * beta2, sigma2

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        return self._bind_rule(_ADD_DITHERED, symbols.integers, target, symbols, (gain * self.spacing,))


def _add_dithered(integers: Ints, target: Floats, i: int, draw: float, parameters: tuple[float]) -> bool:
    target[i] += parameters[0] * (integers[i] + (0.5 - draw))
    return True


_ADD_DITHERED = compile_rebuilding(_add_dithered, is_random=True)
