"""Defines `Quantizer`, the quantizers' base class, its output `Symbols`, and shared kernel helpers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from qnet.core.arrays import Floats, Ints, Keys
from qnet.core.jit import define_kernel, inlined
from qnet.core.kinds import Kind
from qnet.core.randomness import STRIDE, fold_key
from qnet.core.rows import Rows
from qnet.quantizers.exponents import allocate_exponents, compute_spacings

Rule = Callable[..., bool]  # processes one component or block, and returns whether it was in range


@dataclass(frozen=True)
class Symbols:
    """The quantized form of `rows`: everything that is transmitted, and all that a receiver may use.

    Row r has ``integers[integer_starts[r]:integer_starts[r + 1]]``, which a code turns into bytes, and
    likewise some `scales`, which are sent uncoded. ``send_rounds[r]`` is the round in which the row was
    sent, or -1 if it is inactive and must be skipped.

    A row with adaptive spacings has equally many `exponents`, which define the spacings of this message,
    and `expected_exponents`, which both ends predicted from the previous one. Quantizing sets the former,
    which are sent only if they differ from the latter. Rebuilding sets the latter for the next message.
    """

    rows: Rows
    send_rounds: Ints
    integers: Ints  # of type `rows.integer_dtype`
    integer_starts: Ints
    scales: Floats
    scale_starts: Ints
    exponents: Ints  # int16
    expected_exponents: Ints

    def with_scales_of(self, other: Symbols) -> Symbols:
        """Return these symbols with the scale and exponent arrays of `other`, a wrapper's symbols."""
        return replace(
            self, scales=other.scales, exponents=other.exponents, expected_exponents=other.expected_exponents
        )

    def list_scales(self) -> Floats:
        """Return `scales` as floats, followed by the adaptive spacings."""
        scales = decode_scales(self.scales)
        return np.append(scales, compute_spacings(self.exponents)) if len(self.exponents) else scales

    def derive_row_keys(self) -> Keys:
        return self.rows.derive_keys("quantizer")


def decode_scales(scales: Floats) -> Floats:
    """Scales of type uint16 are the bits of bfloat16 numbers, which NumPy lacks."""
    return (scales.astype(np.uint32) << 16).view(np.float32) if scales.dtype == np.uint16 else scales


@inlined
def derive_message_key(key: np.uint64, send_round: int) -> np.uint64:
    """Return the key that sender and receivers draw from. It is a sum, so rows share the round's hash."""
    return key + fold_key(STRIDE, send_round)


def compile_rule(loop: Callable[..., int], rule: Rule) -> Any:
    """Return a kernel that takes (source, target, layout, parameters) and passes `rule` and those to `loop`.

    Numba's disk cache misses on a closure over functions, so the kernel is defined as if in `rule`'s file.
    """
    arguments = "source, target, layout, parameters"
    source = f"({arguments}): return loop(rule, {arguments})"
    return define_kernel(f"{loop.__name__}_{rule.__name__}", source, rule, loop=loop, rule=inlined(rule))


def chain_stages(*stages: Callable[[], int | None]) -> Callable[[], Any]:
    """Return a callable that runs all `stages` and returns the lowest row that any of them rejects, or -1."""

    def run_stages() -> int:
        invalid_row = -1
        for stage in stages:
            row = stage()
            if row is not None and (invalid_row < 0 or 0 <= row < invalid_row):
                invalid_row = row
        return invalid_row

    return run_stages


class Quantizer(Kind):
    """A map Q with E‖x − Q(x)‖² ≤ β²‖x‖² + σ², applied to many rows per call. Call `resolved` first."""

    family: ClassVar[str] = "quantizer"
    builtin: ClassVar[dict[str, str]] = {
        "anq": "qnet.quantizers.anq:Anq",
        "deadzone": "qnet.quantizers.deadzone:DeadZone",
        "dithered": "qnet.quantizers.dithered:Dithered",
        "none": "qnet.quantizers.none:Unquantized",
        "per-segment": "qnet.quantizers.per_segment:PerSegment",
        "qsgd": "qnet.quantizers.qsgd:Qsgd",
        "rand-k": "qnet.quantizers.rand_k:RandK",
        "relative": "qnet.quantizers.relative:Relative",
        "sign": "qnet.quantizers.sign:Sign",
        "top-k": "qnet.quantizers.top_k:TopK",
    }

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str:
        return "anq"

    @property
    def unbiased(self) -> bool:
        """Whether E Q(x) = x."""
        raise NotImplementedError

    @property
    def keeps_zero(self) -> bool:
        """Whether all-zero symbols represent the zero vector."""
        return True

    @property
    def scale_type(self) -> str | None:
        """The dtype in which scales are sent; None selects the dtype of the rows."""
        return "float32"

    @property
    def message_cap(self) -> int | None:
        """The most bytes that one message may have."""
        return None

    def with_selection(self) -> Quantizer:
        """Return the quantizer that a run applies, which under a `message_cap` may select components."""
        return self

    def with_segments(self, segments: Mapping[str, Sequence[int]]) -> Self:
        """Return the quantizer for vectors that concatenate tensors of these names and shapes."""
        return self

    def split_dim(self, dim: int) -> list[int]:
        """Return the sizes of the segments that are quantized separately in a vector of length `dim`."""
        return [dim]

    def select_components(self, components: slice) -> Self:
        """Return the quantizer for this range of a vector's components."""
        return self

    def with_adaptive_spacing(self) -> Self:
        """Return a copy in which an omitted spacing is `adaptive`. Call it before `resolved`."""
        return self

    def resolved(self, step: float, dim: int) -> Self:
        """Return a copy with defaults filled in, for step size `step` and vectors of length `dim`."""
        return self

    def bounds(self, dim: int) -> tuple[float, float]:
        """Return β² and σ² for vectors of length `dim`."""
        raise NotImplementedError

    def damping(self, dim: int) -> float:
        """Return the κ ≤ 1 at which κ·Q is a contraction: a stable gain for a state updated through Q."""
        return 1 / (1 + self.bounds(dim)[0]) if self.unbiased else 1.0

    def contraction(self, dim: int) -> float:
        """Return the δ in E‖x − κQ(x)‖² ≤ (1 − δ)‖x‖² + κ²σ² at κ = `damping`. It is 1 if β² is 0."""
        return self.damping(dim) if self.unbiased else max(1 - self.bounds(dim)[0], 0.0)

    def estimate_contraction(self, dim: int) -> float:
        """Return the typical δ over many rounds, which sets algorithms' default gains. It is not a bound."""
        return self.contraction(dim)

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        """Return the integer count and the scale count of a vector of each length in `dims`."""
        return dims, np.zeros_like(dims)

    def count_spacings(self, dims: Ints) -> int:
        """Return the number of adaptive spacings in a row, which is the same for each length in `dims`."""
        return 0

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        """Return a callable that fills `symbols` from `x` without modifying `x`.

        It returns the first row that holds NaN, infinity or a value out of range, or else -1.
        """
        raise NotImplementedError

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        """Return a callable that adds `gain` · Q(x) to `target`, within bounds even for corrupt `symbols`."""
        raise NotImplementedError

    def allocate_symbols(self, rows: Rows, scratch: Ints | None = None) -> Symbols:
        """Allocate the symbols of `rows`. If `scratch` is passed, `integers` is a view of its start."""
        integer_rows, scale_rows = (rows.with_dims(count) for count in self.counts(rows.dims))
        size, send_rounds = integer_rows.size, np.zeros(len(rows), np.int64)
        integers = np.zeros(size, rows.integer_dtype) if scratch is None else scratch[:size]
        scales = np.zeros(scale_rows.size, self.scale_type or rows.dtype)
        exponents = allocate_exponents(len(rows) * self.count_spacings(rows.dims), rows.dtype)
        arrays = integers, integer_rows.starts, scales, scale_rows.starts, exponents, exponents.copy()
        return Symbols(rows, send_rounds, *arrays)


class Wrapper(Quantizer):
    """A quantizer that delegates to an inner quantizer, which each subclass declares as the key `then`."""

    if TYPE_CHECKING:
        then: Quantizer

    @model_validator(mode="after")
    def _reject_inner_cap(self) -> Self:
        if self.then.message_cap:
            raise ValueError("max_message_bytes caps a whole message, so 'then' cannot have it")
        return self

    @property
    def unbiased(self) -> bool:
        return self.then.unbiased

    @property
    def keeps_zero(self) -> bool:
        return self.then.keeps_zero

    @property
    def scale_type(self) -> str | None:
        return self.then.scale_type

    def with_adaptive_spacing(self) -> Self:
        return self.model_copy(update={"then": self.then.with_adaptive_spacing()})
