"""The dead-zone quantizer: uniform levels with a wider bin at zero, so that small components become 0."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from qnet.core.arrays import Floats, Ints
from qnet.core.kinds import AUTO, Auto, Number
from qnet.quantizers.adaptation import Setpoint
from qnet.quantizers.base import Symbols
from qnet.quantizers.componentwise import store_index
from qnet.quantizers.spaced import RESTATE_RATIO, Spaced, Width, compile_rounding

_INPUT_RMS = 1.3  # of x/Δ under an adaptive spacing


class DeadZone(Spaced):
    """Send n = sign(x)⌊|x|/Δ + 1 − t⌋, which represents nΔ. Biased."""

    kind: str = "deadzone"
    unbiased: ClassVar[bool] = False

    width: Auto[Width] = AUTO
    """Δ: the spacing of the levels. Learning algorithms default to `adaptive`, others to 3 step / √dim."""
    threshold: Annotated[Number, Field(ge=0.5, le=1)] = 1.0
    """t: components below tΔ become zero. 0.5 rounds to the nearest level, and 1 toward zero."""

    @property
    def setpoint(self) -> Setpoint:
        """Rounding shrinks |x|/Δ by t − ½ on average, so the integers' rms is 0.8 at t = 1 and 1.3 at t = ½.

        At t = ½ it must exceed 1: otherwise integers that overshoot and alternate between ±1 would grow Δ.
        """
        return Setpoint(_INPUT_RMS + 0.5 - self.threshold, _INPUT_RMS, RESTATE_RATIO * _INPUT_RMS)

    def resolved(self, step: float, dim: int) -> Self:
        return self.fill_defaults(width=3 * step / math.sqrt(max(dim, 1)))

    def compute_fixed_bounds(self, dim: int) -> tuple[float, float]:
        return 0.0, dim * (self.threshold * self.spacing) ** 2

    def estimate_contraction(self, dim: int) -> float:
        """The typical error is uniform between (t − 1)Δ and tΔ."""
        mean_square = (self.threshold**3 + (1 - self.threshold) ** 3) / 3
        return 1 - mean_square / _INPUT_RMS**2 if self.is_adaptive else 1.0

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        parameters = self.spacing, 1.0 - self.threshold, self._get_max_index(symbols)
        return self._bind_rule(_ROUND_COMPONENT, x, symbols.integers, symbols, parameters)


def _round_component(x: Floats, integers: Ints, i: int, draw: float, parameters: tuple[float, ...]) -> bool:
    width, offset, max_index = parameters
    # Divide by Δ: multiplying by 1/Δ would round some exact multiples of Δ down by one level.
    return store_index(integers, i, math.copysign(np.floor(abs(x[i]) / width + offset), x[i]), max_index)


_ROUND_COMPONENT = compile_rounding(_round_component, power=1, is_random=False)
