"""Detects, on a resume, that the user's gradient function has changed.

Each row records one of the run's early gradient calls, and a resume replays it. The check therefore
adds no call to a first run, and evaluates the function only at a point that the run has visited.
"""

from collections.abc import Callable

import numpy as np

from qnet.core.arrays import Floats
from qnet.core.rows import Rows

# Calls are recorded before this iteration: w has moved by then, but the gradient is above rounding error.
SNAPSHOT_ITERATIONS = 16
_REPLAY_COUNT = 20  # equal results after which a function is considered deterministic


class GradientSnapshot:
    """Each row of `values` is (iteration, full, w, gradient), or NaN before the first call."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows.with_dims(2 * rows.dims + 2)
        self.values = np.full(self.rows.size, np.nan)

    def record_call(self, row: int, iteration: int, full: bool, w: Floats, gradient: Floats) -> None:
        np.concatenate([(iteration, full), w, gradient], out=self._get_record(row))

    def find_changed_row(self, gradient: Callable[[int, int, bool, Floats], Floats]) -> int | None:
        """Return the first row for which `gradient(row, iteration, full, w)` differs from its record.

        A function that does not reproduce its own result has hidden randomness, and is not reported.
        """
        for row, record in enumerate(map(self._get_record, range(len(self.rows)))):
            if not np.isfinite(record).all():
                continue
            w, expected = np.split(record[2:], 2)
            w.flags.writeable = False
            arguments = row, int(record[0]), bool(record[1]), w
            actual = np.array(gradient(*arguments))
            # This tolerance covers float32 arithmetic on a different processor.
            atol = 1e-4 * np.abs(expected).max() + 1e-6 * np.abs(w).max()
            if not np.allclose(actual, expected, rtol=0, atol=atol):
                replays = (gradient(*arguments) for _ in range(_REPLAY_COUNT))
                matches = (np.allclose(other, actual, rtol=0, atol=atol, equal_nan=True) for other in replays)
                return row if all(matches) else None
        return None

    def _get_record(self, row: int) -> Floats:
        return self.values[self.rows.starts[row] : self.rows.starts[row + 1]]
