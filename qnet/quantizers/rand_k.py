"""The rand-k sparsifier. Sender and receiver draw the same k indices, so only the values are sent."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from qnet.core.arrays import Bools, Floats, Ints, Keys
from qnet.core.jit import bind_kernel, inlined, kernel
from qnet.core.randomness import draw_uniform
from qnet.quantizers.base import Symbols, chain_stages, derive_message_key
from qnet.quantizers.sparsifier import Sparsifier, is_finite

Layout = tuple[Ints, Ints, Ints, Keys, Keys, Bools]  # offsets, keys and one row's scratch arrays


class RandK(Sparsifier):
    """Select k of the L components, drawn from a shared key, and scale them by L/k.

    If `then` is biased they are not scaled, which would add error without removing the bias.
    """

    kind: str = "rand-k"
    default_fraction: ClassVar[float] = 0.8  # β² ≤ ¼, at which no algorithm needs damping

    def bounds(self, dim: int) -> tuple[float, float]:
        if not self.unbiased:
            return super().bounds(dim)
        k, density = self.compute_sparsity(dim)
        beta2, sigma2 = self.then.bounds(k)
        return (1 + beta2) / density - 1, sigma2 / density**2

    def damping(self, dim: int) -> float:
        return super().damping(dim) * (self.compute_sparsity(dim)[1] if self.unbiased else 1)

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        return self.then.counts(self.count_selected(dims))

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        inner, values, layout = self._allocate_buffers(symbols)
        gather = bind_kernel(_gather_rows, x, values, layout)
        return chain_stages(gather, self.then.bind_quantize(values, inner))

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        inner, values, layout = self._allocate_buffers(symbols)
        scatter = bind_kernel(_scatter_rows, values, target, layout, float(gain), self.unbiased)
        return chain_stages(partial(values.fill, 0), self.then.bind_rebuild(inner, values, 1.0), scatter)

    def _allocate_buffers(self, symbols: Symbols) -> tuple[Symbols, Floats, Layout]:
        """Return the symbols of `then`, a buffer for the selected values, and the kernels' layout."""
        rows, selected = symbols.rows, symbols.rows.with_dims(self.count_selected(symbols.rows.dims))
        scratch = np.zeros(selected.dims.max(initial=0), np.uint64), np.zeros(rows.dims.max(initial=0), bool)
        layout = rows.starts, selected.starts, symbols.send_rounds, rows.derive_keys("sparsifier"), *scratch
        return replace(symbols, rows=selected), selected.allocate_zeros(), layout


@inlined
def _draw_indices(key: np.uint64, dim: int, k: int, indices: Keys, mask: Bools) -> None:
    """Fill ``indices[:k]`` with a uniformly random subset of range(dim), by Floyd's algorithm in k steps."""
    for j in range(k):
        last = dim - k + j
        index = np.uint64(np.int64(draw_uniform(key, j) * (last + 1)))
        indices[j] = index = np.uint64(last) if mask[index] else index
        mask[index] = True
    for j in range(k):
        mask[indices[j]] = False


@kernel
def _gather_rows(x: Floats, values: Floats, layout: Layout) -> int:
    starts, value_starts, send_rounds, keys, indices, mask = layout
    for r in range(len(send_rounds)):
        if send_rounds[r] >= 0:
            row, selected = x[starts[r] : starts[r + 1]], values[value_starts[r] : value_starts[r + 1]]
            if not is_finite(row):
                return r
            _draw_indices(derive_message_key(keys[r], send_rounds[r]), len(row), len(selected), indices, mask)
            for j in range(len(selected)):
                selected[j] = row[indices[j]]
    return -1


@kernel
def _scatter_rows(values: Floats, target: Floats, layout: Layout, gain: float, rescale: bool) -> None:
    starts, value_starts, send_rounds, keys, indices, mask = layout
    for r in range(len(send_rounds)):
        if send_rounds[r] >= 0:
            row, selected = target[starts[r] : starts[r + 1]], values[value_starts[r] : value_starts[r + 1]]
            _draw_indices(derive_message_key(keys[r], send_rounds[r]), len(row), len(selected), indices, mask)
            factor = gain * (len(row) / max(len(selected), 1)) if rescale else gain
            for j in range(len(selected)):
                row[indices[j]] += factor * selected[j]
