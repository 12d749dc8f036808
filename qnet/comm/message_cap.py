"""Enforces `quantizer.max_message_bytes`: a message that is too long loses its smallest integers.

This happens before the sender updates its own state from the integers, so both ends stay equal.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qnet.core.arrays import Bytes, Ints
from qnet.core.errors import RunError
from qnet.core.jit import bind_kernel, inlined, kernel
from qnet.quantizers.base import Symbols

_FITS, _SHRUNK = -1, -2
_INTEGERS_PER_BYTE = 4  # set to zero for each excess byte, in the first pass


def bind_capped_encode(
    stages: Sequence[Callable[[], None]], symbols: Symbols, begins: Ints, ends: Ints, models: Bytes, cap: int
) -> Callable[[], None]:
    """Return a function that runs the encoding `stages` until each message has at most `cap` bytes.

    Each pass starts from the same `models`, so a row's result does not depend on the other rows.
    """
    arrays = symbols.integers, symbols.integer_starts, begins, ends
    shrink_rows, initial_models = bind_kernel(_shrink_rows, *arrays, cap, call_types=(int,)), models.copy()

    def encode_capped() -> None:
        initial_models[:], pass_count, row = models, 0, _SHRUNK
        while row == _SHRUNK:
            if pass_count:
                models[:] = initial_models
            for stage in stages:
                stage()
            row = shrink_rows(pass_count := pass_count + 1)
        if row != _FITS:
            raise RunError(
                f"agent {symbols.rows.get_agent(row)}'s message of zeros has {ends[row] - begins[row]} "
                f"bytes, above quantizer.max_message_bytes={cap}; lower quantizer.max_components"
            )

    return encode_capped


@inlined
def _zero_smallest(values: Ints, count: int) -> None:
    """Set the `count` nonzero `values` of least magnitude to zero."""
    while count:
        smallest = np.iinfo(np.int64).max
        for j in range(len(values)):
            smallest = min(smallest, abs(values[j]) if values[j] else smallest)
        for j in range(len(values)):
            if count and abs(values[j]) == smallest:
                values[j], count = 0, count - 1


@kernel
def _shrink_rows(integers: Ints, starts: Ints, begins: Ints, ends: Ints, cap: int, pass_count: int) -> int:
    """Shrink each row that exceeds `cap`. Returns _FITS, _SHRUNK, or a row that has only zeros left."""
    outcome = _FITS
    for row in range(len(begins)):
        excess = ends[row] - begins[row] - cap
        if excess <= 0:
            continue
        values, nonzero_count, outcome = integers[starts[row] : starts[row + 1]], 0, _SHRUNK
        for j in range(len(values)):
            nonzero_count += values[j] != 0
        if nonzero_count == 0:
            return row
        if nonzero_count > 1:
            _zero_smallest(values, min(_INTEGERS_PER_BYTE * excess * pass_count, nonzero_count // 2))
        else:
            for j in range(len(values)):
                values[j] = int(values[j] / 2)
    return outcome
