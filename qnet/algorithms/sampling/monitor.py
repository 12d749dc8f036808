"""Records a chain's draws, and stops the run as soon as the chain is unstable.

Overflow is too late a signal: a step just above the limit takes thousands of iterations to cause it,
and with a bounded gradient never does. So the size and direction of the moves are monitored.
"""

from collections.abc import Callable

import numpy as np

from qnet.algorithms.sampling.base import DrawRecorder, Sampler
from qnet.algorithms.sampling.gradients import Potential
from qnet.core.arrays import Floats
from qnet.core.errors import AgentDivergedError
from qnet.core.jit import bind_kernel, kernel, reduction
from qnet.core.rows import Rows

_MAX_MOVE, _JUMP_COUNT, _REVERSAL_COUNT, _LAST_MOVE = range(4)  # columns of `statistics`
_JUMP_RATIO = 25.0  # a squared move this many times _MAX_MOVE is a jump, and replaces it
_MAX_JUMPS = 5
_MAX_REVERSALS = 24  # consecutive moves that undo the previous one, and are hardly smaller


def bind_monitor(
    sampler: Sampler, potential: Potential, rows: Rows, record_draw: DrawRecorder | None
) -> Callable[[int], None]:
    """Return a function that ends an iteration of the chains, which are the first `rows` of `potential.w`."""
    context, dim, theta, is_draw = potential.context, potential.dim, potential.w[: rows.size], sampler.is_draw
    previous, move = (context.declare_state(name, rows).reshape(-1, dim) for name in ("before", "move"))
    statistics = context.declare_state("marks", rows.with_dims(4)).reshape(-1, 4)
    statistics[:, _MAX_MOVE] = 2 * sampler.step * dim  # the noise alone moves a chain this far
    arrays = theta.reshape(-1, dim), previous, move, statistics
    find_unstable = bind_kernel(_find_unstable, *arrays, call_types=(int,))
    record_draw = record_draw if len(rows) else None

    def monitor_chain(iteration: int) -> None:
        if (row := find_unstable(iteration)) >= 0:
            raise AgentDivergedError(rows.get_agent(row), "its moves keep growing, or undo each other")
        if record_draw and is_draw(iteration):
            record_draw(theta)

    return monitor_chain


@reduction
def _measure_move(theta: Floats, previous: Floats, move: Floats) -> tuple[float, float]:
    """The new move's squared length, and its product with the last move, which it replaces."""
    size = overlap = 0.0
    for j in range(len(theta)):
        change = np.float64(theta[j] - previous[j])
        size += change * change
        overlap += change * move[j]
        previous[j], move[j] = theta[j], change
    return size, overlap


@kernel
def _find_unstable(theta: Floats, previous: Floats, move: Floats, statistics: Floats, iteration: int) -> int:
    for row in range(len(theta)):
        size, overlap = _measure_move(theta[row], previous[row], move[row])
        if iteration == 0 or size == 0:
            continue
        entry = statistics[row]
        if size > _JUMP_RATIO * entry[_MAX_MOVE]:
            entry[_MAX_MOVE], entry[_JUMP_COUNT] = size, entry[_JUMP_COUNT] + 1
        is_reversal = 2 * overlap < -0.95 * (size + entry[_LAST_MOVE]) and size > 0.9 * entry[_LAST_MOVE]
        entry[_REVERSAL_COUNT], entry[_LAST_MOVE] = entry[_REVERSAL_COUNT] + 1 if is_reversal else 0, size
        if not size < np.inf or entry[_JUMP_COUNT] >= _MAX_JUMPS or entry[_REVERSAL_COUNT] >= _MAX_REVERSALS:
            return row
    return -1
