"""The identity quantizer, a baseline that sends floats."""

from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.quantizers.base import Quantizer, Symbols
from qnet.quantizers.componentwise import bind_rule, compile_componentwise
from qnet.quantizers.spaced import ADD_SCALED


class Unquantized(Quantizer):
    """Send every component as a float."""

    kind: str = "none"
    unbiased: ClassVar[bool] = True

    precision: Literal["float64", "float32"] | None = None
    """The dtype that is sent. The default is the model's dtype."""

    @property
    def scale_type(self) -> str | None:
        return self.precision

    def bounds(self, dim: int) -> tuple[float, float]:
        return 0.0, 0.0

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        return np.zeros_like(dims), dims

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        return bind_rule(_copy_component, x, symbols.scales, symbols, None, random=False)

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        return bind_rule(ADD_SCALED.fixed, symbols.scales, target, symbols, (float(gain),), random=False)


@compile_componentwise
def _copy_component(x: Floats, scales: Floats, i: int, draw: float, parameters: None) -> bool:
    scales[i] = x[i]
    return abs(scales[i]) < np.inf
