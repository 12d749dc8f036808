"""The factor by which an owner extrapolates each tensor's mean change in `sharded`.

A factor above 1 speeds up noisy training, but overshoots where a round's local steps converge. Overshooting
makes successive changes point in opposite directions, so their cosine controls the factor.
"""

import math

import numpy as np

from qnet.comm.context import ChannelContext
from qnet.core.arrays import Floats, Ints, compute_offsets
from qnet.core.jit import bind_kernel, kernel, reduction

_RAMP_ROUNDS = 50  # after which the limit has risen halfway from 1 to its maximum
_TARGET_COSINE = -0.2
_GAIN = 0.5  # the change of a rate in a round, for each unit by which the cosine exceeds its target


class OuterRate:
    """Scales the hosted owners' shards of `x` before they are sent, and scales back what remains after.

    `boundaries` has, for each shard, the offsets in a vector at which its segments begin and end.
    """

    def __init__(
        self, context: ChannelContext, x: Floats, boundaries: list[Ints], min_rate: float, max_rate: float
    ) -> None:
        rows, self._min_rate, self._max_rate = context.rows, min_rate, max_rate
        owned = [boundaries[k] if k < len(boundaries) else np.zeros(1, np.int64) for k in rows.agents]
        row_ends = [start + owned[row // len(rows.repeats)] for row, start in enumerate(rows.starts[:-1])]
        starts = np.concatenate([ends[:-1] for ends in row_ends])
        offsets = compute_offsets(np.concatenate([np.diff(ends) for ends in row_ends]))
        rates = context.declare_state("outer rate", rows.with_dims(np.array([len(x) - 1 for x in owned])))
        sent = context.declare_state("sent change", rows.with_dims(np.array([np.ptp(x) for x in owned])))
        self._scale = bind_kernel(_scale_segments, x, sent, starts, offsets, rates, call_types=(float, float))
        self._unscale = bind_kernel(_unscale_segments, x, sent, starts, offsets, rates)

    def scale_shards(self, round_index: int) -> None:
        ramp = round_index / (round_index + _RAMP_ROUNDS)
        self._scale(self._min_rate, self._min_rate + ramp * (self._max_rate - self._min_rate))

    def unscale_shards(self, round_index: int) -> None:
        self._unscale()


@reduction
def _compute_cosine(x: Floats, y: Floats) -> float:
    xy = xx = yy = 0.0
    for j in range(len(x)):
        a, b = np.float64(x[j]), np.float64(y[j])
        xy, xx, yy = xy + a * b, xx + a * a, yy + b * b
    norms = math.sqrt(xx) * math.sqrt(yy)
    return xy / norms if 0 < norms < math.inf else 0.0


@kernel
def _scale_segments(
    x: Floats, sent: Floats, starts: Ints, offsets: Ints, rates: Floats, min_rate: float, max_rate: float
) -> None:
    for index in range(len(rates)):
        previous, segment = sent[offsets[index] : offsets[index + 1]], x[starts[index] :]
        proposal = rates[index] + _GAIN * (_compute_cosine(previous, segment) - _TARGET_COSINE)
        rates[index] = min(max(proposal, min_rate), max_rate)
        rate = rates[index]
        for j in range(len(previous)):
            previous[j] = segment[j] = segment[j] * rate


@kernel
def _unscale_segments(x: Floats, sent: Floats, starts: Ints, offsets: Ints, rates: Floats) -> None:
    for index in range(len(rates)):
        scaled, segment = sent[offsets[index] : offsets[index + 1]], x[starts[index] :]
        for j in range(len(scaled)):
            scaled[j] -= segment[j]
            segment[j] /= rates[index]
