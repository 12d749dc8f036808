"""One rank's view of a server and its clients: participation, the uplink, and the broadcast of θ."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from qnet.algorithms.rowwise import bind_axpby, bind_sum
from qnet.comm.channel import Channel
from qnet.comm.context import ChannelContext
from qnet.core.arrays import Array, Bools, Floats
from qnet.core.randomness import derive_keys, draw_uniforms
from qnet.core.rows import Rows
from qnet.quantizers.base import Quantizer


def select_agent_zero(rows: Rows) -> Rows:
    """The rows of agent 0, which come first on its rank. They are empty on any other rank."""
    return rows.select_agents(slice(int(rows.agents[0] == 0)))


class Star:
    """All ranks run the same code. The arrays of a server or of clients on other ranks are empty."""

    def __init__(self, context: ChannelContext) -> None:
        self.context, self.rows, self.server = context, context.rows, select_agent_zero(context.rows)
        self.dim, self.client_count = int(context.routing.dims.max()), len(context.alive) - 1
        self.active = np.zeros(len(self.rows), bool)  # the hosted rows of participating clients
        self.set_participants(None)

    def set_participants(self, mask: Bools | None) -> None:
        """From now on only the clients in `mask` (clients × repeats) participate, or all if it is None."""
        self._mask, agents = mask, self.rows.agents[:, None]
        self.active.reshape(len(agents), -1)[:] = (agents > 0) & (mask is None or mask[agents[:, 0] - 1])

    def split_rows(self, array: Array) -> tuple[Array, Array]:
        """Views of the server's and the clients' part of an array that is laid out by the hosted rows."""
        boundary = len(array) // len(self.rows) * len(self.server)
        return array[:boundary], array[boundary:]

    def bind_exchange(
        self, channel: Channel, x: Floats, received: Floats, on_delivery: Callable[[], None] | None = None
    ) -> Callable[[int], None]:
        """Return a function of the round that adds Q(x) to `received`, over the participants' links."""
        start_round, finish_round = channel.bind_exchange(x, [(received, 1.0)], on_delivery)
        client_indices = channel.links.max(axis=1) - 1

        def run_round(round_index: int) -> None:
            start_round(round_index, None if self._mask is None else self._mask[client_indices])
            finish_round()

        return run_round

    def bind_participation(self, probability: float) -> Callable[[int], Bools]:
        """Return a function from a round to its participants. It is keyed, so every rank can compute it."""
        count, rows = self.client_count, self.rows
        keys = derive_keys(rows.seed, "participation", np.arange(count)[:, None], rows.repeats)
        return lru_cache(2)(lambda index: draw_uniforms(keys, index).reshape(count, -1) < probability)

    def bind_broadcast(self, w: Floats, quantizer: Quantizer) -> Callable[[int], None]:
        """Return a function of the round that sends the server's rows of `w` into the participants' rows."""
        channel, (theta, copies) = self.context.open_channel("down", quantizer), self.split_rows(w)
        received = channel.rows.allocate_zeros()
        run_round = self.bind_exchange(channel, theta, received)
        update_copies = bind_axpby(self.dim, copies, 0, received, 1, self.split_rows(self.active)[1])

        def broadcast_theta(round_index: int) -> None:
            received.fill(0)
            run_round(round_index)
            update_copies()

        return broadcast_theta


class Uplink:
    """The participating clients send Q(x) to the server. `x` is laid out by the hosted rows."""

    def __init__(self, star: Star, x: Floats, quantizer: Quantizer | None = None) -> None:
        dim = len(x) // len(star.rows)
        channel = star.context.open_channel("up", quantizer, dim)
        self.rows = channel.rows  # the hosted clients, and on the server's rank all others too
        self.received = channel.rows.allocate_zeros()  # zero for a client that sent nothing
        self.total = star.server.with_dims(dim).allocate_zeros()
        self._run_round = star.bind_exchange(channel, star.split_rows(x)[1], self.received)
        self._sum_received = bind_sum(self.total, self.received, self.rows.agents)

    def run_round(self, round_index: int) -> None:
        self.received.fill(0)
        self._run_round(round_index)
        self._sum_received()

    def sort_received(self) -> Floats:
        """`received`, as clients × repeats × dim in the clients' order."""
        return self.rows.view_3d(self.received)[np.argsort(self.rows.agents)]
