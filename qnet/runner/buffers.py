"""Averages a model's buffers, such as BatchNorm's running statistics, with the neighbours' in each round.

They travel as floats on a channel of their own. They may differ in scale by many orders of magnitude, and
a quantizer or a bias correction could make a variance negative.
"""

from collections.abc import Callable

import numpy as np

from qnet.comm.context import ChannelContext
from qnet.problems.base import Costs
from qnet.quantizers.none import Unquantized


class BufferExchange:
    """`values` (rows × buffer size) is checkpointed. It starts as `costs.buffers`."""

    def __init__(self, context: ChannelContext, costs: Costs) -> None:
        self._context, self._costs, rows, dim = context, costs, context.rows, costs.buffers.shape[1]
        self.values = context.declare_state("buffers", rows.with_dims(dim)).reshape(-1, dim)
        self.values[:] = costs.buffers
        channel = context.open_channel("neighbours", Unquantized(), dim)
        self._received = channel.rows.view_3d(channel.rows.allocate_zeros())
        self._start, self._finish = channel.bind_exchange(
            self.values.ravel(), [(self._received.ravel(), 1.0)]
        )
        self._find_open_links = context.outages and context.outages.bind_schedule(channel.links, rows)
        # Each incoming link once, in the order of the senders, so that sums do not depend on the ranks.
        links, indices = np.unique(channel.links, axis=0, return_index=True)
        is_incoming = np.isin(links[:, 1], rows.agents) & np.isin(links[:, 0], channel.rows.agents)
        self._link_indices, (self._senders, receivers) = indices[is_incoming], links[is_incoming].T
        self._sources, self._targets = channel.rows.find_indices(self._senders), rows.find_indices(receivers)

    def wrap_iteration(self, run_iteration: Callable[[int], None], local_steps: int) -> Callable[[int], None]:
        def run_iteration_with_buffers(iteration: int) -> None:
            run_iteration(iteration)
            self.values[:] = self._costs.next_buffers
            if not (iteration + 1) % local_steps:
                self._run_round(iteration // local_steps)

        return run_iteration_with_buffers

    def _run_round(self, round_index: int) -> None:
        open_links = self._find_open_links(round_index) if self._find_open_links else None
        self._received[:] = 0
        self._start(round_index, open_links)
        self._finish()
        values = self.values.reshape(-1, *self._received.shape[1:])
        is_used = self._context.alive[self._senders, None] & (
            True if open_links is None else open_links[self._link_indices]
        )
        sums, counts = values.astype(float), np.ones(values.shape[:2])
        np.add.at(sums, self._targets, self._received[self._sources] * is_used[:, :, None])
        np.add.at(counts, self._targets, is_used)
        values[:] = sums / counts[:, :, None]
