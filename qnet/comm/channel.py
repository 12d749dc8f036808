"""A channel quantizes and encodes each sender's vector, sends it to the neighbours' ranks, and decodes it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from qnet.comm.bundles import Bundle, Incoming, Outgoing
from qnet.comm.link_scheduler import LinkScheduler
from qnet.comm.messages import MessageCodec, Sinks
from qnet.comm.routing import CROSSES_RANKS, FROM, ORIGIN, STAGE, TO
from qnet.comm.traffic import TrafficCounter
from qnet.core.arrays import Bools, Floats, Ints
from qnet.quantizers.base import Quantizer

if TYPE_CHECKING:
    from qnet.comm.context import ChannelContext

Direction = Literal["neighbours", "up", "down"]  # all links, those into agent 0, or those out of it
_TAGS_PER_CHANNEL = 256  # one MPI tag for each stage of relaying


class Channel:
    """Links on which each sender broadcasts one vector for each repeat.

    With `replays`, a link that reopens is first sent the messages that it missed. Otherwise those
    are lost and a sender with no open link is silent; a sender whose links differ must then send floats.
    """

    def __init__(
        self,
        context: ChannelContext,
        direction: Direction,
        quantizer: Quantizer,
        dim: int | None,
        replays: bool,
    ) -> None:
        self._context, self.quantizer, self.replays = context, quantizer, replays
        routing, index = context.routing, len(context.channels)
        senders, routes, ranks = routing.rows.agents, routing.routes, routing.agent_ranks
        self._rank = ranks[senders[0]]
        if direction != "neighbours":
            routes = routes[routes[:, TO if direction == "up" else FROM] == 0]
            senders = senders[(senders == 0) == (direction == "down")]
        is_outgoing, is_incoming = ranks[routes[:, FROM]] == self._rank, ranks[routes[:, TO]] == self._rank
        rows = replace(routing.build_rows(senders, routes), stream=index)
        self.rows = rows if dim is None else rows.with_dims(dim)  # the hosted senders, then the remote ones
        self.codec = codec = MessageCodec(quantizer, context.code, self.rows, len(senders))
        self.senders, self.send_rounds = codec.senders, codec.send_rounds
        self.links = routes[:, [FROM, TO]]  # those with an end on this rank
        self.outgoing_links = self.links[is_outgoing]
        self._has_local_receiver = bool((is_outgoing & is_incoming).any())
        self.on_encoded: Callable[[int], None] | None = None

        self._stages: list[tuple[list, list]] = [
            (
                self._build_bundles(Outgoing, routes[is_in_stage & is_outgoing], TO, tag),
                self._build_bundles(Incoming, routes[is_in_stage & is_incoming], FROM, tag),
            )
            for stage in range(routes[:, STAGE].max(initial=0) + 1)
            for is_in_stage in [(routes[:, CROSSES_RANKS] == 1) & (routes[:, STAGE] == stage)]
            for tag in [index * _TAGS_PER_CHANNEL + stage]
        ]
        self.outgoing, self.incoming = ([b for stage in self._stages for b in stage[side]] for side in (0, 1))
        offsets = codec.allocate_buffer(np.array([bundle.capacity for bundle in self.incoming], np.int64))
        for bundle, offset in zip(self.incoming, offsets.tolist(), strict=True):
            bundle.bind_buffer(offset)
        for bundle in self.outgoing:
            bundle.bind_buffer()

        origins, route_counts = routes[is_outgoing, ORIGIN], routing.route_counts
        if direction != "neighbours":
            route_counts = np.bincount(origins, minlength=len(routing.dims))
        sources = self.rows.find_indices(origins), routes[is_outgoing, FROM]
        self.traffic = TrafficCounter(codec, *sources, route_counts[rows.agents], context.payload_bytes)
        register, model_name = context.states.register_array, f"channel {index} model"
        register(model_name, codec.model_rows.select_agents(slice(len(senders))), codec.encoder_models)
        register(model_name, codec.model_rows, codec.decoder_models, is_saved=False)
        if codec.spacing_count:
            spacing_rows = self.rows.with_dims(codec.spacing_count)
            register(f"channel {index} spacing", spacing_rows, codec.expected_exponents)
        if replays:
            register(f"channel {index} owed", *self._scheduler.backlog)

    @cached_property
    def _scheduler(self) -> LinkScheduler:
        return LinkScheduler(self, self._context.routing.agent_ranks, self._rank)

    def _build_bundles(self, bundle_class: type[Bundle], routes: Ints, peer_column: int, tag: int) -> list:
        """One bundle for each peer or, with one agent a rank and one repeat, one for each message."""
        transport, ranks = self._context.transport, self._context.routing.agent_ranks
        peers, origins = ranks[routes[:, peer_column]], routes[:, ORIGIN]
        is_unframed = len(self.rows.repeats) == 1 and np.ptp(ranks) + 1 == len(ranks)
        return [
            bundle_class(transport, self.codec, peer, tag, group)  # type: ignore[arg-type]
            for peer in np.unique(peers).tolist()
            for rows in [self.rows.get_row_indices(self.rows.find_indices(np.unique(origins[peers == peer])))]
            for group in rows.reshape(rows.size if is_unframed else 1, -1)
        ]

    def close_links(self, alive: Bools, failed_ranks: set[int]) -> None:
        """Stop counting, and stop retaining, messages for the agents that are not `alive`."""
        self.traffic.close_routes(np.flatnonzero(~alive[self.outgoing_links[:, 1]]))
        if self.replays:
            self._scheduler.remove_peers(failed_ranks)

    def bind_exchange(
        self, x: Floats, sinks: Sinks, on_delivery: Callable[[], None] | None = None
    ) -> tuple[Callable[..., None], Callable[[], None]]:
        """Return the functions that start and finish a round, which every rank calls in the same order.

        A round sends Q(x), and adds gain · Q(x) of each of `rows` to each (target, gain) in `sinks`.
        A target that is laid out by `senders` receives only the hosted rows. `on_delivery` runs after
        each delivery, replayed ones included. Starting takes the round's index and a mask of the open
        links (links × repeats), which both ends must compute alike, or None for all.
        """
        context, codec, set_send_round = self._context, self.codec, self.send_rounds.fill
        encode, count_all = codec.bind_encode(x), self.traffic.count_all
        decode_hosted, *decode_remote = codec.bind_decoders(sinks, self._has_local_receiver)
        first_stage, *relay_stages = [incoming + outgoing for outgoing, incoming in self._stages]
        in_flight: list[Any] = first_stage
        count_round = count_all
        # A checkpoint finishes delayed rounds early, which must not change when their bytes are counted.
        counts_at_start = context.has_delayed_rounds and not relay_stages

        def start_round(round_index: int, open_links: Bools | None = None) -> None:
            nonlocal in_flight, count_round
            clock_offset = context.exchange_seconds - perf_counter()  # so that replays are timed only once
            if open_links is None:
                set_send_round(round_index)
                encode()
                in_flight, count_round = first_stage, count_all
            else:
                in_flight = self._scheduler.begin_round(round_index, open_links, encode, replay_round)
                count_round = self._scheduler.count_round
            for bundle in in_flight:
                bundle.start_transfer()
            if counts_at_start:
                count_round()
            decode_hosted()  # while the bytes are in transit
            if self.on_encoded:
                self.on_encoded(round_index)
            context.exchange_seconds = clock_offset + perf_counter()

        def finish_round(is_replay: bool = False) -> None:
            if in_flight:
                start_time = perf_counter()
                for bundle in in_flight:
                    bundle.finish_transfer()
                for stage in relay_stages:
                    for bundle in stage:
                        bundle.start_transfer()
                    for bundle in stage:
                        bundle.finish_transfer()
                context.wait_seconds += perf_counter() - start_time
                for decode in decode_remote:
                    decode()
                context.exchange_seconds += perf_counter() - start_time
            if on_delivery:
                on_delivery()
            if not (is_replay or counts_at_start):
                count_round()
            if codec.is_large:
                codec.release_scratch()

        def replay_round(bundles: list[Any]) -> None:
            nonlocal in_flight
            for bundle in (in_flight := bundles):
                bundle.start_transfer()
            finish_round(is_replay=True)

        return start_round, finish_round
