"""Applies a quantizer separately to each segment of a vector, such as each tensor of a model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, SerializeAsAny

from qnet.core.arrays import Floats, Ints, compute_offsets
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, Count
from qnet.core.randomness import derive_keys
from qnet.quantizers.base import Quantizer, Symbols, Wrapper, chain_stages


class PerSegment(Wrapper):
    """Quantize each segment with `then`, as if it were a separate vector."""

    kind: str = "per-segment"

    then: SerializeAsAny[Quantizer] = Field(default_factory=lambda: Quantizer.model_validate({}))
    """The quantizer of each segment, `anq` by default. Its own defaults use the full vector's length."""
    segments: Auto[dict[str, list[Count]]] = AUTO
    """Names and shapes, in the vector's order. The default is the problem's segments, or else just one."""

    def with_segments(self, segments: Mapping[str, Sequence[int]]) -> Self:
        return self.fill_defaults(segments={name: list(shape) for name, shape in segments.items()})

    def select_components(self, components: slice) -> Self:
        ends = compute_offsets([math.prod(shape) for shape in self.segments.values()])
        sizes = np.diff(np.clip(ends, components.start, components.stop)).tolist()
        segments = {name: [size] for name, size in zip(self.segments, sizes, strict=True) if size}
        return self.model_copy(update={"segments": segments})

    def resolved(self, step: float, dim: int) -> Self:
        self.split_dim(dim)  # rejects `segments` of the wrong total size
        return self.with_segments({}).model_copy(update={"then": self.then.resolved(step, dim)})

    def split_dim(self, dim: int) -> list[int]:
        sizes = [math.prod(shape) for shape in self.segments.values()] if self.segments else [dim]
        if sum(sizes) != dim:
            raise InputError(
                f"quantizer.segments: the sizes sum to {sum(sizes)}, but a vector has dimension {dim}; "
                "list shapes that sum to the dimension, which must be the same for every agent"
            )
        return sizes

    def bounds(self, dim: int) -> tuple[float, float]:
        beta2, sigma2 = zip(*map(self.then.bounds, self.split_dim(dim)), strict=True)
        return max(beta2), sum(sigma2)

    def damping(self, dim: int) -> float:
        return min(map(self.then.damping, self.split_dim(dim)))

    def contraction(self, dim: int) -> float:
        return self._combine_contractions(self.then.contraction, dim)

    def estimate_contraction(self, dim: int) -> float:
        return self._combine_contractions(self.then.estimate_contraction, dim)

    def _combine_contractions(self, get_delta: Callable[[int], float], dim: int) -> float:
        """Segments share the smallest κ. By convexity, one whose own κ is larger keeps δ in proportion."""
        return self.damping(dim) * min(get_delta(n) / self.then.damping(n) for n in self.split_dim(dim))

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        sizes = self._split_dims(dims)
        integers, scales = self.then.counts(sizes.ravel())
        return integers.reshape(sizes.shape).sum(1), scales.reshape(sizes.shape).sum(1)

    def count_spacings(self, dims: Ints) -> int:
        sizes = self._split_dims(dims)
        return sizes.shape[1] * self.then.count_spacings(sizes.ravel())

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        inner, copy_rounds = self._split_symbols(symbols)
        quantize_segments = chain_stages(copy_rounds, self.then.bind_quantize(x, inner))
        segment_count = self._split_dims(symbols.rows.dims).shape[1]
        return lambda: quantize_segments() // segment_count  # floor division preserves -1

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        inner, copy_rounds = self._split_symbols(symbols)
        return chain_stages(copy_rounds, self.then.bind_rebuild(inner, target, gain))

    def _split_dims(self, dims: Ints) -> Ints:
        """Return the segment sizes as an array of vectors × segments."""
        sizes = [self.split_dim(dim) for dim in dims.tolist()]
        return np.array(sizes, np.int64).reshape(len(dims), -1 if sizes else 1)

    def _split_symbols(self, symbols: Symbols) -> tuple[Symbols, Callable[[], None]]:
        """Return a view of `symbols` with one row per segment, and a callable that sets its send rounds."""
        rows, sizes = symbols.rows, self._split_dims(symbols.rows.dims)
        # Each segment is a pseudo-agent, numbered by a hash of global numbers and so independent of ranks.
        numbers = derive_keys(0, "segment", *np.ix_(rows.agents, rows.repeats, np.arange(sizes.shape[1])))
        dims = np.repeat(sizes, len(rows.repeats), axis=0).ravel()
        inner_rows = replace(rows, agents=numbers.view(np.int64), repeats=np.array([0]), dims=dims)
        inner = self.then.allocate_symbols(inner_rows, symbols.integers).with_scales_of(symbols)
        inner_rounds = inner.send_rounds.reshape(len(rows), sizes.shape[1])
        return inner, partial(np.copyto, inner_rounds, symbols.send_rounds[:, None])
