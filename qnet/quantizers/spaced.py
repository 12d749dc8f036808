"""The base class of quantizers whose levels scale with one spacing Δ, which is fixed or adaptive."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator
from pydantic_core import PydanticKnownError

from qnet.core.arrays import Array, Floats, Ints
from qnet.core.kinds import Count, Positive
from qnet.quantizers.adaptation import MAX_INDEX, Setpoint, bind_loop, quantize_rows, rebuild_rows
from qnet.quantizers.base import Quantizer, Rule, Symbols, compile_rule
from qnet.quantizers.componentwise import bind_rule, compile_componentwise, get_max_index, store_index
from qnet.quantizers.exponents import MIN_FLOAT32_SPACING

TARGET_RMS = 1.5  # of the integers under an adaptive spacing: about 3.3 bits each in the default code
RESTATE_RATIO = 16  # a sender restates the spacing for an input that is this many times too large


def build_keyword_validator(*keywords: str) -> WrapValidator:
    """Return a validator of a number or one of `keywords`, which raises one error for the whole union."""

    def validate_key(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError as errors:
            if not isinstance(value, str):
                number_error = errors.errors()[0]
                raise PydanticKnownError(number_error["type"], number_error.get("ctx")) from None  # type: ignore[arg-type]
            choices = " or ".join(map(repr, keywords))
            raise ValueError(f"expected a positive number, or {choices} (got {value!r})") from None

    return WrapValidator(validate_key)


Width = Annotated[Positive | Literal["adaptive"], build_keyword_validator("adaptive")]


class SpacedRule(NamedTuple):
    """A componentwise rule, compiled for both kinds of spacing. Only its first parameter depends on Δ."""

    fixed: Any
    adaptive: Any
    power: int  # the first parameter is proportional to Δ^power
    is_random: bool  # whether the rule uses its draw


def compile_rounding(rule: Rule, *, power: int, is_random: bool) -> SpacedRule:
    return SpacedRule(compile_componentwise(rule), compile_rule(quantize_rows, rule), power, is_random)


def compile_rebuilding(rule: Rule, *, is_random: bool) -> SpacedRule:
    return SpacedRule(compile_componentwise(rule), compile_rule(rebuild_rows, rule), 1, is_random)


class Spaced(Quantizer):
    """By default, round x/Δ at random to an integer n, which represents nΔ."""

    spacing_key: ClassVar[str] = "width"  # the key that holds Δ, or a fixed multiple of it

    max_message_bytes: Count | None = None
    """A hard cap on one message. The spacing follows from it, and what does not fit is sent later."""
    max_components: Count | None = None
    """With a cap: how many components, drawn at random, a message holds. By default as many as fit."""

    @model_validator(mode="after")
    def _check_cap(self) -> Self:
        key = self.spacing_key
        if self.max_message_bytes and getattr(self, key) not in (None, "adaptive"):
            raise ValueError(f"the spacing follows from max_message_bytes; leave out '{key}'")
        if self.max_components and not self.max_message_bytes:
            raise ValueError("'max_components' needs 'max_message_bytes'; without a cap, use rand-k")
        return self

    @property
    def message_cap(self) -> int | None:
        return self.max_message_bytes

    def with_selection(self) -> Quantizer:
        if not self.max_components:
            return self
        from qnet.quantizers.capped import Capped

        return Capped.from_quantizer(self)

    @property
    def is_adaptive(self) -> bool:
        return getattr(self, self.spacing_key) == "adaptive"

    @property
    def spacing(self) -> float:
        """Δ, or 1 if it adapts, since the kernels then rescale their parameters for each row."""
        return 1.0 if self.is_adaptive else getattr(self, self.spacing_key)

    @property
    def setpoint(self) -> Setpoint:
        return Setpoint(TARGET_RMS, TARGET_RMS, RESTATE_RATIO * TARGET_RMS)

    def with_adaptive_spacing(self) -> Self:
        return self.fill_defaults(**{self.spacing_key: "adaptive"})

    def compute_fixed_bounds(self, dim: int) -> tuple[float, float]:
        """Return β² and σ² at Δ = `spacing`."""
        raise NotImplementedError

    def bounds(self, dim: int) -> tuple[float, float]:
        """An adaptive Δ is proportional to ‖x‖, so σ² becomes part of β², except at the smallest Δ.

        The bound holds for a settled Δ, but not for the rounds after a sudden fall in ‖x‖.
        """
        if not self.is_adaptive:
            return self.compute_fixed_bounds(dim)
        beta2, sigma2 = self.compute_fixed_bounds(1)
        return beta2 + sigma2 / self.setpoint.input_rms**2, dim * sigma2 * MIN_FLOAT32_SPACING**2

    def count_spacings(self, dims: Ints) -> int:
        return int(self.is_adaptive)

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        parameters = 1 / self.spacing, self._get_max_index(symbols)
        return self._bind_rule(_ROUND_RANDOMLY, x, symbols.integers, symbols, parameters)

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        return self._bind_rule(ADD_SCALED, symbols.integers, target, symbols, (float(gain * self.spacing),))

    def _get_max_index(self, symbols: Symbols) -> float:
        return MAX_INDEX if self.is_adaptive else get_max_index(symbols, self.spacing)

    def _bind_rule(
        self, rule: SpacedRule, source: Array, target: Array, symbols: Symbols, parameters: tuple[Any, ...]
    ) -> Callable[[], Any]:
        if self.is_adaptive:
            return bind_loop(rule.adaptive, source, target, symbols, parameters, self.setpoint, rule.power)
        return bind_rule(rule.fixed, source, target, symbols, parameters, random=rule.is_random)


def _round_randomly(x: Floats, integers: Ints, i: int, draw: float, parameters: tuple[float, float]) -> bool:
    inverse_spacing, max_index = parameters
    return store_index(integers, i, np.floor(x[i] * inverse_spacing + draw), max_index)


def _add_scaled(source: Array, target: Floats, i: int, draw: float, parameters: tuple[float]) -> bool:
    target[i] += parameters[0] * source[i]
    return True


_ROUND_RANDOMLY = compile_rounding(_round_randomly, power=-1, is_random=True)
ADD_SCALED = compile_rebuilding(_add_scaled, is_random=False)
