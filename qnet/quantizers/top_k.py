"""The top-k sparsifier. A row's integers are the gaps between its k indices, then the integers of `then`.

Selection takes linear time. It views floats as integers of the same width: without the sign bit, those have
the order of the floats' magnitudes, with infinity and NaN highest, and loops over them vectorise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import bind_kernel, inlined, kernel
from qnet.quantizers.base import Symbols, chain_stages
from qnet.quantizers.sparsifier import Sparsifier, is_finite

_MAX_PAIRWISE_DIM = 8  # up to this length, comparing all pairs is fastest
_COMPACTION_RATIO = 8  # candidates are copied out once they are this many times fewer than their array

Magnitude = Any  # an integer as wide as the floats, so that float32 rows use twice the SIMD lanes
Layout = tuple[Ints, Ints, Ints, Ints, Ints]  # row starts, value starts, integers, their starts, send rounds
Arrays = tuple[Ints, Ints, Ints, Ints, Ints]  # integers, their starts, the same for `then`, send rounds


class TopK(Sparsifier):
    """Select the k components of largest magnitude; ties go to the lower index. Biased."""

    kind: str = "top-k"
    unbiased: ClassVar[bool] = False
    default_fraction: ClassVar[float] = 0.25

    def estimate_contraction(self, dim: int) -> float:
        # At worst the selection is round-robin, which halves the mean delay of random selection.
        return super().estimate_contraction(dim) * 2 / (1 + self.compute_sparsity(dim)[1])

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        selected_counts = self.count_selected(dims)
        integer_counts, scale_counts = self.then.counts(selected_counts)
        return selected_counts + integer_counts, scale_counts

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        inner, values, layout, arrays = self._allocate_buffers(symbols)
        bits = x.view(x.dtype.name.replace("float", "int"))
        indices = np.zeros(inner.rows.dims.max(initial=0) + 1, symbols.integers.dtype)
        scratch = np.zeros(symbols.rows.dims.max(initial=0) // _COMPACTION_RATIO + 1, bits.dtype)
        gather = bind_kernel(_gather_rows, x, bits, values, layout, indices, scratch)
        append_tails = bind_kernel(_append_tails, arrays, inner.scales, inner.scale_starts, self.keeps_zero)
        return chain_stages(gather, self.then.bind_quantize(values, inner), append_tails)

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        inner, values, layout, arrays = self._allocate_buffers(symbols)
        scatter = bind_kernel(_scatter_rows, values, target, layout, float(gain))
        extract_tails = [bind_kernel(_extract_tails, arrays)] if inner.integers.size else []
        rebuild_values = self.then.bind_rebuild(inner, values, 1.0)
        return chain_stages(*extract_tails, partial(values.fill, 0), rebuild_values, scatter)

    def _allocate_buffers(self, symbols: Symbols) -> tuple[Symbols, Floats, Layout, Arrays]:
        """Return the symbols of `then`, whose integers omit the gaps, a value buffer and kernel arguments."""
        rows = symbols.rows.with_dims(self.count_selected(symbols.rows.dims))
        send_rounds = symbols.send_rounds
        inner = replace(self.then.allocate_symbols(rows), send_rounds=send_rounds).with_scales_of(symbols)
        layout = symbols.rows.starts, rows.starts, symbols.integers, symbols.integer_starts, send_rounds
        arrays = symbols.integers, symbols.integer_starts, inner.integers, inner.integer_starts, send_rounds
        return inner, rows.allocate_zeros(), layout, arrays


@inlined
def _get_magnitude(bits: Ints, j: int) -> Magnitude:
    return bits.dtype.type(bits[j] & np.iinfo(bits.dtype).max)


@inlined
def _compare_to_pivot(bits: Ints, pivot: Magnitude) -> tuple[int, Magnitude, Magnitude]:
    """Return the number of magnitudes ≥ `pivot`, the minimum of those, and the maximum of the others."""
    # Modulo 2^(width - 1), magnitude - pivot is smallest just above the pivot and largest just below it.
    word, mask = bits.dtype.type, np.iinfo(bits.dtype).max
    count, min_offset, max_offset = 0, word(mask), word(0)
    for j in range(len(bits)):
        count += _get_magnitude(bits, j) >= word(pivot)
        offset = word((bits[j] - pivot) & mask)
        min_offset, max_offset = min(min_offset, offset), max(max_offset, offset)
    return count, (pivot + min_offset) & mask, (pivot + max_offset) & mask


@inlined
def _find_cutoff(bits: Ints, k: int, scratch: Ints) -> tuple[Magnitude, int]:
    """Return the k-th largest magnitude and the number of ties to select, in at most one pass per bit."""
    low, high = _get_magnitude(bits, 0), _get_magnitude(bits, 0)
    for j in range(len(bits)):
        low, high = min(low, _get_magnitude(bits, j)), max(high, _get_magnitude(bits, j))
    low_count, high_count = len(bits), 0  # the numbers of magnitudes ≥ low, and > high
    while low < high and low_count > k:
        if (low_count - high_count) * _COMPACTION_RATIO <= len(bits):
            size = np.uint64(0)
            for j in range(len(bits)):
                scratch[size] = magnitude = _get_magnitude(bits, j)
                size += np.uint64((low <= magnitude) & (magnitude <= high))
            bits, k, low_count, high_count = scratch[:size], k - high_count, low_count - high_count, 0
        count, min_above, max_below = _compare_to_pivot(bits, high - (high - low) // 2)
        if count >= k:
            low, low_count = min_above, count
        else:
            high, high_count = max_below, count
    return low, k - high_count


@inlined
def _find_largest(bits: Ints, k: int, indices: Ints, scratch: Ints) -> None:
    """Write the ascending indices of the `k` largest, using ``indices[:k + 1]``. Ties go to lower indices."""
    count = np.uint64(0)
    if len(bits) <= _MAX_PAIRWISE_DIM:
        for j in range(len(bits)):
            rank = 0
            for other in range(len(bits)):
                rank += _get_magnitude(bits, other) > _get_magnitude(bits, j) - (other < j)
            indices[count] = j
            count += np.uint64(rank < k)
        return
    cutoff, tie_count = _find_cutoff(bits, k, scratch)
    for j in range(len(bits)):
        indices[count] = j
        if _get_magnitude(bits, j) == cutoff and tie_count:
            tie_count -= 1
            count += np.uint64(1)
        count += np.uint64(_get_magnitude(bits, j) > cutoff)


@kernel
def _gather_rows(x: Floats, bits: Ints, values: Floats, layout: Layout, indices: Ints, scratch: Ints) -> int:
    starts, value_starts, integers, integer_starts, send_rounds = layout
    for r in range(len(send_rounds)):
        if send_rounds[r] >= 0:
            row, selected = x[starts[r] : starts[r + 1]], values[value_starts[r] : value_starts[r + 1]]
            if not is_finite(row):
                return r
            _find_largest(bits[starts[r] : starts[r + 1]], len(selected), indices, scratch)
            gaps, previous = integers[integer_starts[r] :], -1
            for j in range(len(selected)):
                selected[j], gaps[j] = row[np.uint64(indices[j])], indices[j] - previous - 1
                previous = indices[j]
    return -1


@kernel
def _scatter_rows(values: Floats, target: Floats, layout: Layout, gain: float) -> None:
    starts, value_starts, integers, integer_starts, send_rounds = layout
    for r in range(len(send_rounds)):
        if send_rounds[r] >= 0:
            selected, gaps = values[value_starts[r] : value_starts[r + 1]], integers[integer_starts[r] :]
            index = starts[r]
            for j in range(len(selected)):
                if not 0 <= gaps[j] < starts[r + 1] - index:  # a corrupt gap
                    break
                index += gaps[j]
                target[np.uint64(index)] += gain * selected[j]
                index += 1


@kernel
def _append_tails(arrays: Arrays, scales: Floats, scale_starts: Ints, keeps_zero: bool) -> None:
    """Copy the integers of `then` after the gaps. If a row's values are all zero, zero its gaps too."""
    integers, starts, tails, tail_starts, send_rounds = arrays
    for r in range(len(send_rounds)):
        if send_rounds[r] >= 0:
            row, tail = integers[starts[r] : starts[r + 1]], tails[tail_starts[r] : tail_starts[r + 1]]
            after_gaps, is_nonzero = row[len(row) - len(tail) :], not keeps_zero
            for j in range(len(tail)):
                after_gaps[j] = tail[j]
                is_nonzero |= tail[j] != 0
            for index in range(scale_starts[r], scale_starts[r + 1]):
                is_nonzero |= scales[np.uint64(index)] != 0
            if not is_nonzero:
                row[:] = 0


@kernel
def _extract_tails(arrays: Arrays) -> None:
    integers, starts, tails, tail_starts, send_rounds = arrays
    for r in range(len(send_rounds)):
        if send_rounds[r] >= 0:
            tail = tails[tail_starts[r] : tail_starts[r + 1]]
            after_gaps = integers[starts[r + 1] - len(tail) :]
            for j in range(len(tail)):
                tail[j] = after_gaps[j]
