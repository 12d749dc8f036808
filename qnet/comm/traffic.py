"""Counts the traffic that a rank sends, from the lengths of the encoded messages."""

from collections.abc import Callable

import numpy as np

from qnet.comm.messages import MessageCodec
from qnet.core.arrays import Bools, Floats, Ints
from qnet.core.jit import bind_kernel, kernel

COUNTER_COUNT = 5
# BROADCAST_BYTES counts a message on only one of the routes on which an agent sends it in a round.
MESSAGES, BYTES, IDEAL_BITS, LATE_BYTES, BROADCAST_BYTES = range(COUNTER_COUNT)
Sizes = tuple[Ints, Ints, Floats]  # each message's begin, end and ideal bits


class TrafficCounter:
    """One channel's traffic on each route that leaves a hosted agent, since it was last drained."""

    def __init__(
        self, codec: MessageCodec, origins: Ints, transmitters: Ints, route_counts: Ints, payload_bytes: Ints
    ) -> None:
        """`origins` indexes each route's sender in `codec.rows`. `payload_bytes` is the rank's total.

        `transmitters` are the agents that the routes leave, which are not the senders if they relay.
        """
        self._broadcast_ids = transmitters * len(codec.rows.agents) + origins
        self._codec, self._origins, self._payload_bytes = codec, origins, payload_bytes
        self.route_rows = codec.rows.get_row_indices(origins)
        self._is_alive = np.ones(len(origins), bool)
        self._totals = np.zeros((COUNTER_COUNT, len(origins)))
        self._fanout = codec.rows.expand_to_rows(np.bincount(origins, minlength=len(codec.rows.agents)))
        # A relay cannot know a message's ideal size, so its origin counts that for all of its routes.
        self._ideal_share = route_counts / np.maximum(self._fanout[:: len(codec.rows.repeats)], 1)
        self._bytes, self._ideal = np.zeros((2, len(codec.rows)))
        self._rounds = np.zeros(1, np.int64)
        self._sizes = codec.begins, codec.ends, codec.ideal_bits
        counters = (self._bytes, self._ideal, self._rounds, payload_bytes)
        self.count_all = bind_kernel(_count_all, self._sizes, self._fanout, *counters)

    def bind_count_open(
        self, is_open: Bools, backlog: Floats | None = None, backlog_offsets: Ints | None = None
    ) -> Callable[[], None]:
        """Return a function that counts a round on the routes × repeats that `is_open` then marks.

        With `backlog`, a closed route's three costs accumulate there, at its offset, until it opens.
        """
        routes = (self.route_rows, is_open, self._is_alive, backlog, backlog_offsets)
        counters = np.zeros(len(self._codec.rows)), self._totals, self._payload_bytes
        return bind_kernel(_count_open, *self._sizes, *routes, *counters)

    def drain_totals(self) -> Floats:
        """Counters × routes."""
        self._accumulate_totals()
        totals = self._totals.copy()
        self._totals.fill(0)
        return totals

    def close_routes(self, route_indices: Ints) -> None:
        self._accumulate_totals()
        self._is_alive[route_indices] = False
        rows = self._codec.rows
        fanout = np.bincount(self._origins[self._is_alive], minlength=len(rows.agents))
        self._fanout[:] = rows.expand_to_rows(fanout)

    def _accumulate_totals(self) -> None:
        repeats, origins = len(self._codec.rows.repeats), self._origins
        sent, ideal = (per_row.reshape(-1, repeats).sum(axis=1) for per_row in (self._bytes, self._ideal))
        self._totals[MESSAGES] += self._rounds[0] * repeats * self._is_alive
        self._totals[BYTES] += sent[origins] * self._is_alive
        self._totals[IDEAL_BITS] += (ideal * self._ideal_share)[origins] * self._is_alive
        alive = np.flatnonzero(self._is_alive)
        first_routes = alive[np.unique(self._broadcast_ids[alive], return_index=True)[1]]
        self._totals[BROADCAST_BYTES, first_routes] += sent[origins[first_routes]]
        for counter in (self._bytes, self._ideal, self._rounds):
            counter.fill(0)


@kernel
def _count_all(
    sizes: Sizes, fanout: Ints, sent: Floats, ideal: Floats, rounds: Ints, payload_bytes: Ints
) -> None:
    begins, ends, ideal_bits = sizes
    total = 0
    for row in range(len(begins)):
        sent[row] += ends[row] - begins[row]
        total += (ends[row] - begins[row]) * fanout[row]
    for row in range(len(ideal_bits)):
        ideal[row] += ideal_bits[row]
    rounds[0] += 1
    payload_bytes[0] += total


@kernel
def _count_open(
    begins: Ints, ends: Ints, ideal_bits: Floats, route_rows: Ints, is_open: Bools, is_alive: Bools,
    backlog: Floats | None, backlog_offsets: Ints, broadcast: Floats, totals: Floats, payload_bytes: Ints,
) -> None:  # fmt: skip
    """Each backlog is a row's latest messages, so a broadcast of the longest one serves all open routes."""
    for index in range(len(broadcast)):
        broadcast[index] = 0.0
    for route in range(len(route_rows)):
        message_count = sent = ideal = late = unshared = 0.0
        for repeat in range(route_rows.shape[1]):
            row, opened = np.uint64(route_rows[route, repeat]), np.float64(is_open[route, repeat])
            costs = 1.0, float(ends[row] - begins[row]), ideal_bits[row]
            if backlog is not None:
                deferred = backlog[np.uint64(backlog_offsets[route, repeat]) :]
                costs = costs[0] + deferred[0], costs[1] + deferred[1], costs[2] + deferred[2]
                late += opened * deferred[BYTES]
                for cost in range(3):
                    deferred[cost] = costs[cost] * (1 - opened)
            message_count += opened * costs[0]
            sent, ideal = sent + opened * costs[1], ideal + opened * costs[2]
            excess = max(opened * is_alive[route] * costs[1] - broadcast[row], 0.0)
            broadcast[row] += excess
            unshared += excess
        if is_alive[route]:
            for cost, amount in enumerate((message_count, sent, ideal, late, unshared)):
                totals[cost, route] += amount
            payload_bytes[0] += int(sent)
