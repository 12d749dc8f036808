"""Moves each shard of a vector along a tree of the graph's links to its owner, and a result back.

Agent s owns shard s. Messages have no fixed receive buffers, and every rank visits the links in one global
order, so sums do not depend on the ranks.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from qnet.comm.traffic import BROADCAST_BYTES, BYTES, COUNTER_COUNT, IDEAL_BITS, MESSAGES
from qnet.core.arrays import Array, Floats
from qnet.core.errors import RunError

if TYPE_CHECKING:
    from qnet.comm.context import ChannelContext

_TAG = 2**15 - 3  # above the tags of all channels
_MIN_SHARD_SIZE = 64  # components

type Link = tuple[int, int, int]  # shard, from, to
type Encode = Callable[[int, int], bytes]  # the message of (shard, sender)


def count_shards(agent_count: int, size: int) -> int:
    return max(min(agent_count, size // _MIN_SHARD_SIZE), 1)


def split_shards(size: int, shard_count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(size * s // shard_count for s in range(shard_count + 1))]


class ShardTrees:
    """Every rank calls the same methods in the same order. `traffic` is counted by link until drained."""

    def __init__(self, context: ChannelContext) -> None:
        self._context, self._hosted = context, set(context.rows.agents.tolist())
        links = context.routing.shard_links
        self.shard_count = count_shards(len(context.routing.dims), int(context.routing.dims[0]))
        self.inward_levels, self.outward_levels = (
            [[tuple(row[1:]) for row in level] for _, level in groupby(rows.tolist(), itemgetter(0))]
            for rows in (links[links[:, 0] < 0], links[links[:, 0] >= 0])
        )
        self.traffic: dict[tuple[int, int], Floats] = defaultdict(lambda: np.zeros(COUNTER_COUNT))
        self.requests: list[Any] = []  # of the transfers in flight
        self._local_messages: deque[bytes] = deque()

    def gather_messages(self, encode: Encode, shard_count: int) -> Iterator[tuple[Link, bytes]]:
        """Yield each message to a hosted agent. It encodes a shard after its children's messages."""
        for level in self.inward_levels:
            links = [link for link in level if link[0] < shard_count]
            for shard, sender, receiver in links:
                if sender in self._hosted:
                    self._send_message(sender, receiver, encode(shard, sender))
            yield from self._receive_messages(links)
        self._finish_sends()

    def broadcast_messages(self, encode: Encode, shard_count: int) -> Iterator[tuple[Link, bytes]]:
        """Relay each owner's message to all other agents, and yield it for each hosted one."""
        messages = {
            (shard, shard): encode(shard, shard) for shard in range(shard_count) if shard in self._hosted
        }
        for level in self.outward_levels:
            links = [link for link in level if link[0] < shard_count]
            unsent = set(messages)
            for shard, sender, receiver in links:
                if sender in self._hosted:
                    self._send_message(sender, receiver, messages[shard, sender], (shard, sender) in unsent)
                    unsent.discard((shard, sender))
            messages = {}
            for link, message in self._receive_messages(links):
                messages[link[0], link[2]] = message
                yield link, message
        self._finish_sends()

    def reduce_array(self, values: Array, combine: np.ufunc, is_sharded: bool = True) -> Array:
        """With one agent a rank: replace the flat `values` by the exact combination of all agents' values."""
        count = count_shards(self.shard_count, values.size) if is_sharded else 1
        parts = [values[shard] for shard in split_shards(values.size, count)]

        def encode_part(shard: int, sender: int) -> bytes:
            return parts[shard].tobytes()

        for (shard, *_), message in self.gather_messages(encode_part, count):
            combine(parts[shard], _decode_array(message, parts[shard]), out=parts[shard])
        for (shard, *_), message in self.broadcast_messages(encode_part, count):
            parts[shard][:] = _decode_array(message, parts[shard])
        return values

    def broadcast_array(self, values: Array) -> None:
        """With one agent a rank: replace the flat `values` by agent 0's."""
        for _, message in self.broadcast_messages(lambda shard, sender: values.tobytes(), 1):
            values[:] = _decode_array(message, values)

    def _send_message(self, sender: int, receiver: int, message: bytes, is_new: bool = True) -> None:
        """`is_new` is false if `sender` has already sent this message to another agent."""
        context, size = self._context, len(message)
        counters = [MESSAGES, BYTES, IDEAL_BITS, BROADCAST_BYTES]
        self.traffic[sender, receiver][counters] += 1, size, 8 * size, is_new * size
        context.payload_bytes += size
        if receiver in self._hosted:
            self._local_messages.append(message)
        elif context.transport:
            peer = int(context.routing.agent_ranks[receiver])
            self.requests.append((context.transport.start_send(memoryview(message), peer, _TAG), peer))

    def _receive_messages(self, links: list[Link]) -> Iterator[tuple[Link, bytes]]:
        transport, ranks = self._context.transport, self._context.routing.agent_ranks
        for link in (link for link in links if link[2] in self._hosted):
            if link[1] in self._hosted:
                yield link, self._local_messages.popleft()
            elif transport:
                peer = int(ranks[link[1]])
                message = bytearray(self._wait_for_request(transport.start_probe(peer, _TAG), peer))
                self.requests.append((transport.start_receive(memoryview(message), peer, _TAG), peer))
                self._wait_for_request(*self.requests[-1])
                self.requests.pop()
                yield link, bytes(message)

    def _finish_sends(self) -> None:
        while self.requests:
            self._wait_for_request(*self.requests[-1])
            self.requests.pop()

    def _wait_for_request(self, request: Any, peer: int) -> int:
        context, start_time = self._context, perf_counter()
        assert context.transport is not None
        byte_count = context.transport.wait_for_request(request, peer)
        context.wait_seconds += (seconds := perf_counter() - start_time)
        context.exchange_seconds += seconds
        if byte_count is None:
            raise RunError(f"{context.routing.format_rank(peer)} failed during a sharded reduction")
        return byte_count


def _decode_array(message: bytes, like: Array) -> Array:
    if len(message) != like.nbytes:
        raise RunError(
            f"received {len(message)} bytes where {like.nbytes} were expected; all ranks must keep the same "
            "buffers, and either all or none must load a state"
        )
    return np.frombuffer(message, like.dtype)
