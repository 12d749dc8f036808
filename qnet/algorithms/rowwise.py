"""Row-by-row arithmetic on flat arrays whose rows share one length."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from qnet.core.arrays import Bools, Floats, Ints
from qnet.core.jit import bind_kernel, kernel


def bind_axpby(
    dim: int, out: Floats, out_gain: ArrayLike, x: Floats, gain: ArrayLike, active: Bools | None = None
) -> Callable[[], None]:
    """Return a function that sets out = out_gain · out + gain · x in the rows that `active` then marks.

    `out_gain` and `gain` are numbers, or arrays with one for each row, which may change in place.
    An `x` with fewer rows is repeated, so one agent's rows can go to many agents.
    """
    table = out.reshape(-1, dim)
    out_gains, gains = (c if np.ndim(c) else np.full(len(table), c, float) for c in (out_gain, gain))
    mask = np.ones(len(table), bool) if active is None else active
    return bind_kernel(_apply_axpby, table, out_gains, x.reshape(-1, dim), gains, mask)


def bind_sum(total: Floats, x: Floats, agents: Ints) -> Callable[[], None]:
    """Return a function that sums `x` over `agents` in increasing order, independently of the ranks."""
    return bind_kernel(_sum_agents, total, x, np.argsort(agents))


@kernel
def _apply_axpby(out: Floats, out_gains: Floats, x: Floats, gains: Floats, active: Bools) -> None:
    for row in range(len(out)):
        if active[row]:
            target, source, out_gain, gain = out[row], x[row % len(x)], out_gains[row], gains[row]
            for j in range(len(target)):
                target[j] = out_gain * target[j] + gain * source[j]


@kernel
def _sum_agents(total: Floats, x: Floats, order: Ints) -> None:
    for j in range(len(total)):
        total[j] = 0
    for index in order:
        term = x[index * len(total) :]
        for j in range(len(total)):
            total[j] += term[j]
