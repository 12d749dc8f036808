"""The channels of one rank, with what they share: transport, checkpointed states and counters."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from qnet.codes.base import Code
from qnet.comm.channel import Channel, Direction
from qnet.comm.outages import Outages
from qnet.comm.routing import Routing
from qnet.comm.shard_trees import ShardTrees
from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.core.rows import Rows
from qnet.quantizers.base import Quantizer
from qnet.storage.states import StateRegistry

if TYPE_CHECKING:
    from qnet.comm.transport import Transport


class UnrecoverableRankError(Exception):
    """Ranks have failed, and the remaining ones cannot continue the run without them."""


class ChannelContext:
    """All ranks must open the same channels and declare the same states, in the same order."""

    def __init__(
        self,
        routing: Routing,
        transport: Transport | None,
        quantizer: Quantizer,
        code: Code,
        outages: Outages | None,
    ) -> None:
        self.routing, self.rows, self.transport = routing, routing.rows, transport
        self.quantizer, self.code, self.outages = quantizer, code, outages
        self.states = StateRegistry(self.rows.agents)
        self.channels: list[Channel] = []
        self.shard_trees = ShardTrees(self)
        self.start_states: list[Floats] = []  # the states and replicas that start as copies of w
        self.alive = np.ones(len(routing.dims), bool)  # for each agent of the network
        self.failure_callbacks: list[Callable[[], None]] = []  # called after `alive` has changed
        self.payload_bytes = np.zeros(1, np.int64)  # an array, so that kernels can add to it
        self.has_delayed_rounds = False  # whether computing continues while messages are in flight
        self.setup_broadcast_bytes = 0  # counted by `TreeReducer`
        self.exchange_seconds = self.wait_seconds = 0.0  # the first includes the second

    @cached_property
    def replica_rows(self) -> Rows:
        """The layout of a replica: the hosted agents, then the remote ones whose messages arrive here."""
        return self.routing.build_rows(self.rows.agents, self.routing.routes)

    def declare_state(self, name: str, rows: Rows | None = None) -> Floats:
        """Zeros that checkpoints save and restore, laid out by `rows`, or else by the hosted rows."""
        rows = self.rows if rows is None else rows
        return self.states.register_array(name, rows, rows.allocate_zeros())

    def open_channel(
        self,
        direction: Direction = "neighbours",
        quantizer: Quantizer | None = None,
        dim: int | None = None,
        replays: bool = False,
    ) -> Channel:
        """By default a channel has the experiment's quantizer and dimensions. See `Channel` for `replays`."""
        self.channels.append(Channel(self, direction, quantizer or self.quantizer, dim, replays))
        cap, byte_count = (
            self.quantizer.message_cap,
            (dim or int(self.routing.dims.max())) * np.dtype(self.rows.dtype).itemsize,
        )
        if cap and quantizer and byte_count > cap:
            raise InputError(
                f"quantizer.max_message_bytes: the run also sends a weight or a module's "
                f"buffers unquantized, in {byte_count} bytes; raise the cap of {cap} to that"
            )
        return self.channels[-1]

    def remove_failed_ranks(self, failed_ranks: set[int]) -> None:
        """Continue without the agents of these ranks, provided that the remaining graph is connected."""
        alive = ~np.isin(self.routing.agent_ranks, list(failed_ranks))
        if (alive == self.alive).all():
            return
        self.alive[:] = alive
        if not self._is_connected():
            raise UnrecoverableRankError
        for channel in self.channels:
            channel.close_links(alive, failed_ranks)
        for callback in self.failure_callbacks:
            callback()

    def _is_connected(self) -> bool:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        links, alive = self.routing.survivable_links, self.alive
        if links is None:
            return False
        links = links[alive[links].all(axis=1)]
        adjacency = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(alive),) * 2)
        return alive.sum() > 1 and len(np.unique(connected_components(adjacency)[1][alive])) == 1
