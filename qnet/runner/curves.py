"""Records the error and the payload at every iteration, summed over windows of iterations.

Windows widen as the run goes on, so their number grows only with its logarithm.
"""

from collections.abc import Callable

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import AgentDivergedError
from qnet.core.jit import UnrolledLength, bind_kernel, get_unrolled_length, kernel, reduction
from qnet.core.rows import Rows
from qnet.storage.records import Record

_PER_OCTAVE = 256
_MAX_SQUARED_NORM = 1e100  # finite, so that sums and squares of it stay so


def compute_window_ends(start: int, stops: list[int]) -> Ints:
    """Where the windows after `start` end. One ends halfway to each stop, where its steady part begins."""
    stop, halves = stops[-1], [stop // 2 for stop in stops]
    octaves = [np.arange(_PER_OCTAVE + 1, 2 * _PER_OCTAVE + 1) << k for k in range(stop.bit_length())]
    ends = np.unique(np.concatenate([np.arange(_PER_OCTAVE + 1), *octaves, halves, stops]))
    return ends[(ends > start) & (ends <= stop)]


class Curves:
    def __init__(
        self, rows: Rows, estimate: Floats, optimum: Floats | None, payload: Ints, ends: Ints
    ) -> None:
        self._rows, self._estimate, self._payload = rows, estimate, payload
        self._errors = np.zeros((len(ends), 0 if optimum is None else len(rows.repeats)))
        self._payloads = np.zeros(len(ends), np.int64)
        self._window, self._drained = np.zeros(1, np.int64), 0
        target, dims = (np.zeros(0), rows.dims[:0]) if optimum is None else (optimum.astype(float), rows.dims)
        counters = (self._errors, payload, self._payloads, ends, self._window)
        self.record_iteration: Callable[[int], None] = bind_kernel(
            _record_iteration, estimate, target, dims, counters, get_unrolled_length(dims), call_types=(int,)
        )

    def check_finite(self) -> None:
        """Raise if the estimates have diverged, which a quantizer alone may notice late or never."""
        w = self._estimate
        if not float(w @ w) < _MAX_SQUARED_NORM:
            index = np.argmax(np.nan_to_num(np.abs(w), nan=np.inf))
            raise AgentDivergedError(
                self._rows.get_agent(int(np.searchsorted(self._rows.starts, index, "right")) - 1)
            )

    def drain_windows(self) -> Record:
        """The sums since the last call. The last window may be incomplete, and is then continued."""
        first, self._drained = self._drained, int(self._window[0])
        part = slice(first, self._drained + 1)
        self._payloads[part][-1:] = self._payload[0]  # bytes may follow an iteration, such as delayed relays
        record = {
            "window": first,
            "errors": self._errors[part].copy(),
            "payloads": self._payloads[part].copy(),
        }
        self._errors[part] = 0
        return record


@reduction
def _compute_squared_distance(w: Floats, target: Floats) -> float:
    total = 0.0
    for j in range(len(target)):
        total += (w[j] - target[j]) ** 2
    return total


@kernel
def _record_iteration(
    w: Floats, optimum: Floats, dims: Ints, counters: tuple, unrolled: UnrolledLength, iteration: int
) -> None:
    errors, payload, payloads, ends, window = counters
    if iteration == ends[window[0]]:
        window[0] += 1
    payloads[window[0]] = payload[0]
    sums, position, first = errors[window[0]], 0, 0
    for agent in range(len(dims)):
        dim = len(unrolled) or dims[agent]
        target = optimum[first : first + dim]
        for repeat in range(len(sums)):
            if dim < 16:  # too short to repay a call and SIMD's set-up
                total = 0.0
                for j in range(np.uint64(dim)):
                    total += (w[np.uint64(position) + j] - target[j]) ** 2
                sums[repeat] += total
            else:
                sums[repeat] += _compute_squared_distance(w[position:], target)
            position += dim
        first += dim
