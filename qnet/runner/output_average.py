"""The moving average that `algorithm.output_averaging` reports. It never feeds back into the recursion."""

from qnet.comm.context import ChannelContext
from qnet.core.arrays import Floats
from qnet.core.jit import bind_kernel, kernel


class OutputAverage:
    """`values` averages `estimate` as it is after each round, when it is nearest to the subspace."""

    def __init__(self, context: ChannelContext, estimate: Floats, weight: float, local_steps: int) -> None:
        self.values, self._weight, self._local_steps = context.declare_state("average"), weight, local_steps
        self.values[:] = estimate
        self._move_average = bind_kernel(_move_average, self.values, estimate, call_types=(float,))

    def add_iterate(self, iteration: int) -> None:
        """The first rounds count equally, so that the start point leaves no bias."""
        round_count, remainder = divmod(iteration + 1, self._local_steps)
        if not remainder:
            self._move_average(max(self._weight, 1 / round_count))


@kernel
def _move_average(average: Floats, estimate: Floats, weight: float) -> None:
    for j in range(len(average)):
        average[j] += weight * (estimate[j] - average[j])
