"""Collects one rank's measurements, and writes them to that rank's ledger."""

from functools import partial
from pathlib import Path
from socket import gethostname
from time import perf_counter

import numpy as np

from qnet.comm.channel import Channel
from qnet.comm.routing import FROM, TO
from qnet.comm.traffic import BROADCAST_BYTES, BYTES, COUNTER_COUNT, IDEAL_BITS, LATE_BYTES, MESSAGES
from qnet.comm.wire_meter import WireMeter
from qnet.core.arrays import Floats, Ints
from qnet.runner.curves import Curves, compute_window_ends
from qnet.runner.driver import Driver
from qnet.runner.sketches import bind_sketch
from qnet.storage.ledger import LedgerWriter
from qnet.storage.records import Record

_DRAW_BUFFER_BYTES = 2**22
_MAX_CAPTURE_BYTES = 2**22  # of one round's captured messages
_MAX_CAPTURE_AGENTS = 100


def build_metrics_record(iteration: int, tables: dict[str, Floats]) -> Record:
    """Each of `tables` is agents × repeats."""
    sums = {name: [np.nansum(x, axis=0), np.isfinite(x).sum(axis=0)] for name, x in tables.items()}
    return {"record": "metrics", "iteration": iteration, "sums": sums}


class Recorder:
    """Each record holds the increments since the previous one, which a reader sums."""

    def __init__(self, driver: Driver, wire_meter: WireMeter, start: int, stops: list[int]) -> None:
        """`stops` are the lengths that the run may end at, in ascending order."""
        assignment, context, run = driver.assignment, driver.context, driver.scheme.run
        self._driver, self._estimate, self._wire_meter = driver, driver.estimate, wire_meter
        ends, routes = compute_window_ends(start, stops), assignment.routes
        self.curves = Curves(
            context.rows, driver.scored_estimate, assignment.optimum, context.payload_bytes, ends
        )
        self._links = np.unique(routes[np.isin(routes[:, FROM], context.rows.agents)][:, [FROM, TO]], axis=0)
        self._span = {"start": start, "stop": stops[0], "window_ends": ends}
        self._link_indices = [self._find_links(channel.outgoing_links) for channel in context.channels]
        self.sketches: dict[int, Floats] = {}  # by iteration
        if not driver.scheme.algorithm.samples:
            iterates = [driver.engine.estimate] if driver.has_coordinates else []
            self._sketchers = [
                bind_sketch(context.rows, x, assignment.dims, run.repeats)
                for x in (driver.scored_estimate, *iterates)
            ]
        self._draws: list[Floats] = []
        self._timestamps: list[tuple[int, float]] = []
        self._iteration, self._start_time, self._end_time = start, 0.0, 0.0
        self._evaluation_seconds = self.agreement_seconds = 0.0
        self._capture_counts = [run.capture] * len(context.channels)  # rounds that remain to be captured
        driver.record_draw = self._buffer_draw
        for index, channel in enumerate(context.channels):
            if start == 0 and run.capture and len(channel.senders):
                channel.on_encoded = partial(self._capture_messages, index, channel)

    def open_ledger(self, path: Path, header: Record) -> None:
        rows = self._driver.context.rows
        layout = {"agents": rows.agents, "repeats": rows.repeats, "links": self._links, **self._span}
        layout |= self._wire_meter.describe_coverage()
        self._ledger = LedgerWriter(path, {"record": "header", "host": gethostname(), **header, **layout})

    def start_clock(self) -> None:
        """Any time until now, such as that of `Driver.run_setup`, is excluded from the totals."""
        context = self._driver.context
        context.exchange_seconds = context.wait_seconds = self.agreement_seconds = 0.0
        self._wire_meter.reset_counts()
        self._start_time = perf_counter()

    def stop_clock(self) -> None:
        self._end_time = perf_counter()

    @property
    def seconds(self) -> float:
        if not self._start_time:
            return 0.0
        return (self._end_time or perf_counter()) - self._start_time - self._evaluation_seconds

    def record_time(self, iteration: int) -> None:
        """Record that this many iterations are complete."""
        self._iteration = iteration
        self._timestamps.append((iteration, self.seconds))

    def write_metrics(self) -> None:
        """Record the problem's metrics. Their time is excluded from `seconds`."""
        start_time, agents = perf_counter(), self._driver.context.rows.agents
        if metrics := self._driver.costs.compute_metrics(self._estimate):
            is_used = (agents == 0) | (self._driver.scheme.algorithm.holders != "pooled")
            tables = {name: values.reshape(len(agents), -1)[is_used] for name, values in metrics.items()}
            self._ledger.append(build_metrics_record(self._iteration, tables))
        self._evaluation_seconds += perf_counter() - start_time

    def append_record(self, record: Record) -> None:
        self._ledger.append(record)

    def write_sketch(self) -> None:
        """Record a sketch of the estimates. Its time is excluded from `seconds`."""
        start_time = perf_counter()
        values = self.sketches[self._iteration] = np.concatenate([sketch() for sketch in self._sketchers])
        self._ledger.append({"record": "sketch", "iteration": self._iteration, "values": values})
        self._evaluation_seconds += perf_counter() - start_time

    def write_progress(self, is_durable: bool = False, checkpoint_checksum: str | None = None) -> None:
        """A durable record is synced to disk, and makes the checkpoint with this checksum valid."""
        context, traffic = self._driver.context, np.zeros((COUNTER_COUNT, len(self._links)))
        self._write_draws()
        for channel, link_indices in zip(context.channels, self._link_indices, strict=True):
            for total, route_totals in zip(traffic, channel.traffic.drain_totals(), strict=True):
                total += np.bincount(link_indices, route_totals, len(total))
        while context.shard_trees.traffic:
            link, counts = context.shard_trees.traffic.popitem()
            traffic[:, self._find_links(np.array([link]))[0]] += counts
        setup_traffic = self._drain_setup_traffic()
        traffic += setup_traffic
        record = {
            "record": "progress",
            "iteration": self._iteration,
            "durable": is_durable,
            "checkpoint_checksum": checkpoint_checksum,
            **self.curves.drain_windows(),
            "messages": traffic[MESSAGES].astype(np.int64),
            "bytes": traffic[BYTES].astype(np.int64),
            "setup_bytes": int(setup_traffic[BYTES].sum()),
            "broadcast_bytes": int(traffic[BROADCAST_BYTES].sum()),
            "late_bytes": int(traffic[LATE_BYTES].sum()),
            "ideal_bits": traffic[IDEAL_BITS].sum(),
            "marks": np.array(self._timestamps).reshape(-1, 2),
            "totals": {
                "mpi_bytes": context.transport.sent_bytes if context.transport else 0,
                "mpi_messages": context.transport.sent_messages if context.transport else 0,
                **self._wire_meter.read_totals(),
                "loop_seconds": self.seconds,
                "coding_seconds": context.exchange_seconds - context.wait_seconds,
                "waiting_seconds": context.wait_seconds + self.agreement_seconds,
            },
        }
        self._timestamps = []
        self._ledger.append(record, sync=is_durable)

    def close_ledger(self, status: str, reason: str, writes_estimates: bool = False) -> None:
        estimates = self._driver.costs.insert_buffers(self._estimate)
        end = {
            "record": "end",
            "status": status,
            "reason": reason,
            "lost_agents": np.flatnonzero(~self._driver.context.alive),
            "estimates_checksum": self._ledger.write_estimates(estimates) if writes_estimates else None,
        }
        try:
            self.write_progress()
            self._ledger.append(end, sync=True)
        finally:
            self._ledger.close()

    def _find_links(self, links: Ints) -> Ints:
        """The index of each (from, to) among the ledger's links."""
        strides = np.array([len(self._driver.assignment.dims), 1])
        return np.searchsorted(self._links @ strides, links @ strides)

    def _drain_setup_traffic(self) -> Ints:
        """Counters × links."""
        counts = np.zeros((len(self._links), COUNTER_COUNT), np.int64)
        if pending := self._driver.setup_traffic:
            link_indices = self._find_links(np.array(list(pending)))
            counts[np.ix_(link_indices, [MESSAGES, BYTES])] = list(pending.values())
            counts[0, BROADCAST_BYTES] = self._driver.context.setup_broadcast_bytes  # only the sum is stored
            pending.clear()
        return counts.T

    def _buffer_draw(self, draw: Floats) -> None:
        self._draws.append(draw.copy())
        if len(self._draws) * draw.nbytes > _DRAW_BUFFER_BYTES:
            self._write_draws()

    def _write_draws(self) -> None:
        if self._draws:
            self._ledger.append({"record": "draws", "values": np.stack(self._draws)})
            self._draws = []

    def _capture_messages(self, index: int, channel: Channel, round_index: int) -> None:
        """Store the first repeat's messages. Capture starts at round 0, since a code may be adaptive."""
        codec, senders = channel.codec, channel.senders
        rows = np.arange(min(len(senders.agents), _MAX_CAPTURE_AGENTS)) * len(senders.repeats)
        begins, ends = codec.begins[rows], codec.ends[rows]
        is_too_large = (ends - begins).sum() > _MAX_CAPTURE_BYTES
        self._capture_counts[index] -= 1
        if is_too_large or not self._capture_counts[index]:
            channel.on_encoded = None
        if not is_too_large:
            record = {
                "record": "messages",
                "channel": index,
                "quantizer": channel.quantizer.dump_config(),
                "round": round_index,
                "dtype": senders.dtype,
                "agents": senders.agents[: len(rows)],
                "dims": senders.dims[: len(rows)],
                "sent": codec.send_rounds[rows] >= 0,
                "data": [codec.data[begin:end].tobytes() for begin, end in zip(begins, ends, strict=True)],
            }
            self._ledger.append(record)
