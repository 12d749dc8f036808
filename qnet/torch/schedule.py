"""Decides after which optimizer steps a round runs. The ranks agree on that before each round."""

from dataclasses import dataclass

import numpy as np

from qnet.comm.shard_trees import ShardTrees
from qnet.core.errors import RunError

_REFERENCE_ROUNDS = 8  # whose largest change is the reference for later ones
_MAX_GROWTH = 10


@dataclass
class RoundSchedule:
    """The steps between rounds grow in inverse proportion to the learning rate, once that has peaked.

    They fall to 1 if the ranks' changes grow tenfold. Local momentum can resonate when the ranks' data
    differ, and no other period is safe from that.
    """

    min_period: int
    max_period: int
    period: int
    peak_rate: float = 0.0
    round_index: int = 0
    joined_round: int = 0  # `round_index` after the last `join`
    step_count: int = 0  # since the last round
    change: float = 0.0  # of this rank's model by the last round's local steps, divided by `peak_rate`
    reference_change: float = 0.0

    def agree_on_round(self, trees: ShardTrees, learning_rate: float) -> int:
        """Collective. Return the highest `step_count` of any rank, and set the next `period`."""
        self.peak_rate = max(self.peak_rate, learning_rate)
        stretch = self.peak_rate / max(learning_rate, 1e-300) if self.peak_rate else 1
        period = round(min(self.min_period * stretch, self.max_period))
        change_bits = np.float32(min(self.change, 1e38)).view(np.int32)  # ordered as the floats are
        maxima = np.array(
            [self.step_count, period, self.round_index, -self.round_index, change_bits], np.int32
        )
        step_count, self.period, last_round, negated_first_round, _ = trees.reduce_array(
            maxima, np.maximum
        ).tolist()
        self._limit_growth(float(maxima.view(np.float32)[-1]))
        if last_round != -negated_first_round:
            raise RunError(
                f"the ranks loaded states of different rounds, {-negated_first_round} to {last_round}; call "
                "state_dict after the same number of steps on all ranks, or after join()"
            )
        return step_count

    def _limit_growth(self, change: float) -> None:
        if self.round_index <= _REFERENCE_ROUNDS or not self.reference_change:
            self.reference_change = max(self.reference_change, change)
        elif change > _MAX_GROWTH * self.reference_change and self.min_period < self.max_period:
            self.min_period = self.period = 1
