"""Combines one vector from each agent over the graph's links before the loop, and counts those bytes."""

from collections import defaultdict
from collections.abc import Callable
from itertools import product

import numpy as np

from qnet.comm.context import ChannelContext
from qnet.core.arrays import Floats, Ints
from qnet.core.errors import RunError

type Combine = Callable[[Floats, Floats], Floats]

_TAG = 2**15 - 2  # above the tags of all channels


class TreeReducer:
    """Sends values along a spanning tree to agent 0, and the result back.

    All ranks visit the links in one global order, so no two wait for each other and the result does not
    depend on the ranks. Each repeat is an independent run, and is sent its own copy of every message.
    """

    def __init__(self, context: ChannelContext) -> None:
        self._context, self._routing = context, context.routing
        self._indices = {agent: index for index, agent in enumerate(context.rows.agents.tolist())}
        # The message count and the byte count of each link (from, to) that leaves a hosted agent.
        self.traffic: dict[tuple[int, int], Ints] = defaultdict(lambda: np.zeros(2, np.int64))

    def reduce_values(
        self, get_values: Callable[[int], Floats], size: int, combine: Combine = np.add, dtype: str = "<f8"
    ) -> Floats:
        """Return the combination of all agents' `size` values. `get_values` takes a hosted agent's index."""
        return self._reduce_copies(get_values, size, combine, dtype, len(self._context.rows.repeats))

    def reduce_repeats(self, values: Floats, combine: Combine) -> Floats:
        """Combine `values` (hosted agents × repeats) over all agents, separately for each repeat."""
        return np.concatenate(
            [self._reduce_copies(x[:, None].__getitem__, 1, combine, "<f8", 1) for x in values.T]
        )

    def _reduce_copies(
        self, get_values: Callable[[int], Floats], size: int, combine: Combine, dtype: str, copy_count: int
    ) -> Floats:
        byte_count = size * np.dtype(dtype).itemsize
        subtotals: dict[int, Floats] = {}  # of the agents below a hosted one

        def encode_subtotal(agent: int) -> bytes:
            values = get_values(self._indices[agent])
            total = combine(subtotals.pop(agent), values) if agent in subtotals else values
            return np.asarray(total, dtype).tobytes()

        for child, parent in self._routing.inward_links.tolist():
            data = encode_subtotal(child) if child in self._indices else b""
            data = self._transfer_bytes(child, parent, data, byte_count, copy_count)
            if parent in self._indices:
                values = np.frombuffer(data, dtype)
                subtotals[parent] = combine(subtotals[parent], values) if parent in subtotals else values
        data = encode_subtotal(0) if 0 in self._indices else b""
        for parent, child in self._routing.outward_links.tolist():
            data = self._transfer_bytes(parent, child, data, byte_count, copy_count)
        # Each agent but 0 sends its subtotal, and each parent broadcasts the result.
        senders = {*self._routing.outward_links[:, 0].tolist()} & self._indices.keys()
        broadcast_count = len(senders) + len(self._indices.keys() - {0})
        self._context.setup_broadcast_bytes += broadcast_count * copy_count * byte_count
        return np.frombuffer(data, dtype)

    def _transfer_bytes(
        self, sender: int, receiver: int, data: bytes, byte_count: int, copy_count: int
    ) -> bytes:
        """Return the message of a link that has an end on this rank. Only a hosted sender has `data`."""
        transport, is_sender = self._context.transport, sender in self._indices
        part_size = self._context.quantizer.message_cap or max(byte_count, 1)
        offsets = range(0, max(byte_count, 1), part_size)  # of the messages into which the cap splits it
        if is_sender:
            self.traffic[sender, receiver] += copy_count * len(offsets), copy_count * len(data)
            if receiver in self._indices:
                return data
        assert transport is not None
        peer = int(self._routing.agent_ranks[receiver if is_sender else sender])
        buffer = memoryview(data if is_sender else bytearray(byte_count))
        start_transfer = transport.start_send if is_sender else transport.start_receive
        for _, offset in product(range(copy_count), offsets):
            request = start_transfer(buffer[offset : offset + part_size], peer, _TAG)
            if transport.wait_for_request(request, peer) is None:
                raise RunError(f"{self._routing.format_rank(peer)} failed during the set-up; run again")
        return data if is_sender else buffer.tobytes()
