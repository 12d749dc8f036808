"""Schedules rounds in which only some links are open. Both ends know which, so nothing is negotiated."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from qnet.comm.bundles import Bundle
from qnet.core.arrays import Bools, Bytes, Ints, compute_offsets

if TYPE_CHECKING:
    from qnet.comm.channel import Channel


class LinkScheduler:
    """Selects the rows of each bundle for a round, and counts traffic on the open links.

    A *transfer* is one row of one bundle. It is open if any link that it serves is. With `replays`,
    a transfer that reopens first carries the messages that it missed, in order.
    """

    def __init__(self, channel: Channel, agent_ranks: Ints, rank: int) -> None:
        codec, traffic, links, replays = channel.codec, channel.traffic, channel.links, channel.replays
        bundles = [*channel.incoming, *channel.outgoing]
        self._codec, self._route_rows, self._bundles = codec, traffic.route_rows, bundles
        self._replays, self._hosted_count = replays, len(codec.senders)
        self._starts = compute_offsets([len(bundle.row_indices) for bundle in bundles])
        self._rows = np.concatenate([np.zeros(0, np.int64), *(bundle.row_indices for bundle in bundles)])
        self._is_send = self._rows < self._hosted_count
        self._peers = np.repeat([bundle.peer for bundle in bundles], np.diff(self._starts)).astype(np.int64)
        self._last_rounds: Ints | None = None  # the last round that each transfer has carried
        self._history: dict[int, tuple[Bytes, Ints, Ints]] = {}  # data, begins and ends, by round

        source_ranks, target_ranks = agent_ranks[links.T]
        self._is_outgoing, self._crosses_ranks = source_ranks == rank, source_ranks != target_ranks
        link_peers = np.where(self._is_outgoing, target_ranks, source_ranks)[self._crosses_ranks]
        link_rows = codec.rows.get_row_indices(codec.rows.find_indices(links[self._crosses_ranks, 0]))
        transfer_ids = self._peers * len(codec.rows) + self._rows
        link_ids, order = link_peers[:, None] * len(codec.rows) + link_rows, np.argsort(transfer_ids)
        self._link_transfers = order[np.searchsorted(transfer_ids, link_ids, sorter=order)]

        self._open_routes, backlog, offsets = np.zeros(self._route_rows.shape, bool), None, None
        if replays:  # the uncounted costs of each closed route, laid out by sender for checkpoints
            senders = self._route_rows[:, 0] // self._route_rows.shape[1]  # sorted
            degrees = np.bincount(senders, minlength=len(codec.senders.agents))
            layout = codec.senders.with_dims(3 * degrees)
            positions = np.arange(len(senders)) - compute_offsets(degrees)[senders]  # within each sender
            offsets = layout.starts[self._route_rows] + 3 * positions[:, None]
            self.backlog = layout, (backlog := np.zeros(layout.size))
        self.count_round = traffic.bind_count_open(self._open_routes, backlog, offsets)

    def begin_round(
        self, round_index: int, open_links: Bools, encode: Callable[[], None], replay: Callable[[list], None]
    ) -> list:
        """Replay missed rounds and `encode` this one. Returns the bundles to transfer."""
        self._open_routes[:] = open_links[self._is_outgoing]
        is_open = np.zeros(len(self._rows), bool)
        is_open[self._link_transfers[open_links[self._crosses_ranks]]] = True
        if not self._replays:
            bundles = self._select_bundles(round_index, is_open)
            self._codec.send_rounds[self._route_rows[self._open_routes]] = round_index
            encode()
            return bundles
        if self._last_rounds is None:  # a run starts, and resumes, with all replicas up to date
            self._last_rounds = np.full(len(self._rows), round_index - 1)
        codec, hosted_count, last_rounds = self._codec, self._hosted_count, self._last_rounds
        for missed_round in range(last_rounds[is_open].min(initial=round_index - 1) + 1, round_index):
            is_selected = is_open & (last_rounds < missed_round)
            if is_selected[self._is_send].any():
                data, codec.begins[:hosted_count], codec.ends[:hosted_count] = self._history[missed_round]
                codec.data[: len(data)] = data
            replay(self._select_bundles(missed_round, is_selected))
        bundles = self._select_bundles(round_index, is_open)
        codec.send_rounds[:hosted_count] = last_rounds[is_open] = round_index
        encode()
        self._update_history(round_index, int(last_rounds[self._is_send].min(initial=round_index)))
        return bundles

    def remove_peers(self, failed_ranks: set[int]) -> None:
        """Stop retaining messages for these ranks."""
        if self._last_rounds is not None:
            self._last_rounds[np.isin(self._peers, list(failed_ranks))] = 2**62

    def _select_bundles(self, round_index: int, is_selected: Bools) -> list[Bundle]:
        """Mark every row as silent except those that will arrive, and return the bundles that have a row."""
        self._codec.send_rounds.fill(-1)
        self._codec.send_rounds[self._rows[is_selected & ~self._is_send]] = round_index
        for bundle, start in zip(self._bundles, self._starts, strict=False):
            bundle.is_selected[:] = is_selected[start : start + len(bundle.row_indices)]
        return [bundle for bundle in self._bundles if bundle.is_selected.any()]

    def _update_history(self, round_index: int, delivered_round: int) -> None:
        """Retain the messages after `delivered_round`, the last round that every peer has received."""
        if delivered_round < round_index:
            codec, count = self._codec, self._hosted_count
            begins, ends = codec.begins[:count].copy(), codec.ends[:count].copy()
            self._history[round_index] = self._codec.data[: ends.max()].copy(), begins, ends
        while self._history and (oldest_round := next(iter(self._history))) <= delivered_round:
            del self._history[oldest_round]
