"""A base class for quantizers written in NumPy, which process one vector at a time."""

from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from qnet.core.arrays import Floats, Ints, Keys, Ragged
from qnet.core.errors import RunError
from qnet.quantizers.base import Quantizer, Symbols
from qnet.quantizers.componentwise import get_max_index

RowView = tuple[int, Floats, Ints, Floats, Generator]  # a row's index, vector, integers, scales and generator


class VectorQuantizer(Quantizer):
    """Implement `quantize`, `rebuild` and `bounds`; this class loops over rows and validates the results.

    A vector becomes one integer per component and `scale_count` scales, unless `counts` is overridden.
    For one message, both methods receive an `rng` in the same state, so they can share random numbers.
    """

    # Class variables, so that a subclass can set them by assignment.
    scale_count: ClassVar[int] = 0
    unbiased: ClassVar[bool] = False
    keeps_zero: ClassVar[bool] = False

    def quantize(self, x: Floats, rng: Generator) -> tuple[ArrayLike, ArrayLike]:
        """Return the integers and the scales that represent `x`, which is finite and not empty."""
        raise NotImplementedError

    def rebuild(self, integers: Ints, scales: Floats, dim: int, rng: Generator) -> ArrayLike:
        """Return Q(x), of length `dim`."""
        raise NotImplementedError

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        return dims, np.where(dims > 0, self.scale_count, 0)

    def bind_quantize(self, x: Floats, symbols: Symbols) -> Callable[[], int]:
        keys = symbols.derive_row_keys()
        max_integer, max_scale = get_max_index(symbols), float(np.finfo(symbols.scales.dtype).max)

        def quantize_rows() -> int:
            for row, vector, integers, scales, rng in _iterate_rows(x, symbols, keys):
                if not np.isfinite(vector).all():
                    return row
                new_integers, new_scales = self.quantize(vector.copy(), rng)
                new_integers = self._check_size(new_integers, len(integers), "integers")
                new_scales = self._check_size(new_scales, len(scales), "scales")
                if not (_is_in_range(new_integers, max_integer) and _is_in_range(new_scales, max_scale)):
                    return row
                integers[:], scales[:] = new_integers, new_scales
                if (integers != new_integers).any():
                    raise RunError(f"quantizer '{self.kind}' returned fractions as integers; round them")
            return -1

        return quantize_rows

    def bind_rebuild(self, symbols: Symbols, target: Floats, gain: float) -> Callable[[], None]:
        keys = symbols.derive_row_keys()

        def rebuild_rows() -> None:
            for _, vector, integers, scales, rng in _iterate_rows(target, symbols, keys):
                values = self.rebuild(integers.copy(), scales.copy(), len(vector), rng)
                vector += np.float64(gain) * self._check_size(values, len(vector), "values")

        return rebuild_rows

    def _check_size(self, values: ArrayLike, expected_size: int, name: str) -> Floats:
        flat = np.ravel(values)
        if len(flat) != expected_size:
            raise RunError(
                f"quantizer '{self.kind}' returned {len(flat)} {name} where {expected_size} were expected; "
                "make its methods agree with its `scale_count` or `counts`"
            )
        return flat


def _is_in_range(values: Floats, max_magnitude: float) -> bool:
    return bool((np.abs(values, dtype=np.float64) <= max_magnitude).all())


def _iterate_rows(flat: Floats, symbols: Symbols, keys: Keys) -> Iterator[RowView]:
    """Yield views of each row that is active and not empty."""
    vectors, integers = Ragged(flat, symbols.rows.starts), Ragged(symbols.integers, symbols.integer_starts)
    scales = Ragged(symbols.scales, symbols.scale_starts)
    for row in np.flatnonzero((symbols.send_rounds >= 0) & (vectors.sizes > 0)).tolist():
        rng = np.random.default_rng([int(keys[row]), int(symbols.send_rounds[row])])
        yield row, vectors.get_part(row), integers.get_part(row), scales.get_part(row), rng
