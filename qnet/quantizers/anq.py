"""The adaptive non-uniform quantizer (ANQ), whose level spacing grows geometrically with magnitude."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import inlined, kernel
from qnet.core.kinds import AUTO, Auto, NonNegative, Positive
from qnet.quantizers.adaptation import MAX_INDEX, Setpoint
from qnet.quantizers.base import Symbols
from qnet.quantizers.componentwise import get_max_index, store_index
from qnet.quantizers.spaced import (
    RESTATE_RATIO,
    TARGET_RMS,
    Spaced,
    build_keyword_validator,
    compile_rebuilding,
    compile_rounding,
)

_TABLE_RADIUS = 1024  # levels on each side of zero that are tabulated; the others are computed on demand
_MIN_OMEGA = 1e-30  # below this ω, every representable level equals the uniform grid's within rounding
_LN2 = math.log(2)

Levels = tuple[float, Floats, float, float]  # a factor, the tabulated levels, and their `unit` and `rate`
Eta = Annotated[Positive | Literal["adaptive", "paper"], build_keyword_validator("adaptive", "paper")]


class Anq(Spaced):
    """Round |x| at random, without bias, to the levels (η/ω)(e^(2j·asinh ω) − 1), and keep the sign."""

    kind: str = "anq"
    unbiased: ClassVar[bool] = True
    spacing_key: ClassVar[str] = "eta"

    omega: Annotated[NonNegative, Field(le=1000)] | Literal["paper"] = 0.0
    """ω: the growth rate of the spacing. 0 spaces levels 2η apart; `paper` is 2ω² = (step/0.01)^(1/45)/4."""
    eta: Auto[Eta] = AUTO
    """η: half the spacing near zero. Learning defaults to `adaptive`, and `paper` is step / √(2 dim)."""

    @field_validator("omega", mode="wrap")
    @classmethod
    def _merge_union_errors(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError("expected a number from 0 to 1000, or 'paper'") from None

    @property
    def spacing(self) -> float:
        return 1.0 if self.is_adaptive else 2 * float(self.eta)

    @property
    def setpoint(self) -> Setpoint:
        if (omega := float(self.omega)) < _MIN_OMEGA:
            return super().setpoint
        rate = 2 * math.asinh(omega)
        level = math.expm1(TARGET_RMS * rate)  # in units of η/ω
        return Setpoint(TARGET_RMS, level / (2 * omega), math.log1p(RESTATE_RATIO * level) / rate + 1)

    def resolved(self, step: float, dim: int) -> Self:
        omega = math.sqrt((step / 0.01) ** (1 / 45) / 8) if self.omega == "paper" else self.omega
        eta = step / math.sqrt(2 * max(dim, 1)) if self.eta in (None, "paper") else self.eta
        return self.model_copy(update={"omega": omega, "eta": eta})

    def compute_fixed_bounds(self, dim: int) -> tuple[float, float]:
        eta = self.spacing / 2
        return 2 * float(self.omega) ** 2, 2 * dim * eta * eta

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        omega, eta = float(self.omega), self.spacing / 2
        if omega < _MIN_OMEGA:
            return super().bind_quantize(x, symbols)
        rate, max_value = 2 * math.asinh(omega), float(np.finfo(x.dtype).max)
        if self.is_adaptive:  # the last finite level depends on Δ, so the limit is on x
            limits = min(MAX_INDEX, math.log(1e290) // rate), max_value / (2 * math.exp(rate))
        else:
            finite_levels = math.log1p(min(max_value / eta * omega, 1e300)) // rate
            limits = min(get_max_index(symbols), finite_levels), math.inf
        parameters = omega / eta, math.expm1(rate), 1 / rate, *limits
        return self._bind_rule(_ROUND_COMPONENT, x, symbols.integers, symbols, parameters)

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        omega, eta = float(self.omega), self.spacing / 2
        if omega < _MIN_OMEGA:
            return super().bind_rebuild(symbols, target, gain)
        levels = np.empty(2 * _TABLE_RADIUS + 1), gain * eta / omega, 2 * math.asinh(omega)
        _tabulate_levels(*levels)
        return self._bind_rule(_ADD_LEVEL, symbols.integers, target, symbols, (1.0, *levels))


@inlined
def _compute_log_ratio(a: float, b: float) -> float:
    """Return log((1 + a) / (1 + b)) to 12 digits. Unlike a call to the C library, it vectorises."""
    # A float's bit pattern approximates its logarithm, so this finds a power of two near the ratio.
    exponent = (np.float64(1 + a).view(np.int64) - np.float64(1 + b).view(np.int64) + (1 << 51)) >> 52
    power = np.int64((exponent + 1023) << 52).view(np.float64)
    s = ((1 - power) + (a - power * b)) / ((1 + a) + power * (1 + b))
    t = s * s  # the remainder is 2 atanh s, with |s| < 0.21
    low = (2 + t * (2 / 3)) + t * t * (2 / 5 + t * (2 / 7))
    high = (2 / 9 + t * (2 / 11)) + t * t * (2 / 13 + t * (2 / 15))
    return exponent * _LN2 + s * (low + (t * t) * (t * t) * high)


def _round_component(x: Floats, integers: Ints, i: int, draw: float, parameters: tuple[float, ...]) -> bool:
    # In terms of y = 1 + |x|ω/η, level j is r^j with r = 1 + growth. Rounding up when y exceeds
    # r^j (1 + draw · growth) is unbiased, and one logarithm gives both j and the rounding direction.
    inverse_unit, growth, inverse_rate, max_index, max_input = parameters
    index = np.ceil(_compute_log_ratio(abs(x[i]) * inverse_unit, draw * growth) * inverse_rate)
    index = math.copysign(0.0 if index < 0 else index, x[i])
    return store_index(integers, i, index, max_index) & (abs(x[i]) <= max_input)


@inlined
def _compute_level(index: float, unit: float, rate: float) -> float:
    return unit * math.copysign(np.expm1(abs(index) * rate), index)


def _add_level(integers: Ints, target: Floats, i: int, draw: float, levels: Levels) -> bool:
    factor, table, unit, rate = levels
    entry = np.uint64(np.int64(integers[i])) + np.uint64(_TABLE_RADIUS)
    is_tabulated = entry <= np.uint64(2 * _TABLE_RADIUS)
    target[i] += factor * (table[entry] if is_tabulated else _compute_level(float(integers[i]), unit, rate))
    return True


_ROUND_COMPONENT = compile_rounding(_round_component, power=-1, is_random=True)
_ADD_LEVEL = compile_rebuilding(_add_level, is_random=False)


@kernel
def _tabulate_levels(table: Floats, unit: float, rate: float) -> None:
    for entry in range(len(table)):
        table[entry] = _compute_level(float(entry - _TABLE_RADIUS), unit, rate)
