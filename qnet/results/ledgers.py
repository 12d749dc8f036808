"""Reads the ledgers of a run, from one directory or from one directory per host."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError
from qnet.storage.ledger import marks_checkpoint, read_estimates
from qnet.storage.records import Record, RecordReader, read_first_record
from qnet.storage.run_directory import RunDirectory


class RankLedger:
    """The accumulated records of one rank in one attempt.

    If a later attempt resumed from this one, reading stops at the checkpoint of `resume_iteration`.
    """

    def __init__(self, path: Path, header: Record, resume_iteration: int | None) -> None:
        self.path, self.header, self.last_iteration = path, header, header["start"]
        window_count, link_count = len(header["window_ends"]), len(header["links"])
        # Windows × repeats, summed over agents and iterations.
        self.squared_errors = np.zeros((window_count, len(header["repeats"])))
        self.payloads = np.zeros(window_count, np.int64)  # cumulative bytes at the end of each window
        self.message_counts, self.byte_counts = np.zeros((2, link_count), np.int64)
        self.ideal_bits, self.late_bytes, self.setup_bytes, self._record_count = 0.0, 0, 0, 0
        self.broadcast_bytes: int | None = 0  # None before format 5
        self.totals: dict[str, Any] = defaultdict(int)
        self.clock_readings: list[Floats] = []  # rows of (iteration, seconds)
        self.metrics: list[tuple[int, Record]] = []  # an iteration may have several
        self.sketches: dict[int, Floats] = {}  # by iteration
        self.checkpoint_checksums: dict[int, str | None] = {}  # by iteration
        self.end: Record | None = None
        self.has_estimates = self.is_torn = False  # `verify_estimates` sets `has_estimates`
        for record in (reader := RecordReader(path)):
            self._record_count += 1
            if record["record"] == "progress":
                self._add_progress(record)
            elif record["record"] == "metrics":
                self.metrics.append((record["iteration"], record["sums"]))
            elif record["record"] == "sketch":
                self.sketches[record["iteration"]] = record["values"]
            elif record["record"] == "end":
                self.end = record
            if marks_checkpoint(record, resume_iteration):
                break
        else:
            self.is_torn = reader.is_damaged or resume_iteration is not None
        self.payloads = np.maximum.accumulate(self.payloads)

    def read_estimates(self) -> Floats:
        """Ordered by agent and then repeat; memory-mapped, since they may not fit in memory."""
        self._check_not_replaced()
        return read_estimates(self.path)

    def read_records(self, kind: str) -> Iterator[Record]:
        """Read the records of one `kind` again, ignoring any appended since the ledger was loaded."""
        self._check_not_replaced()
        records = islice(RecordReader(self.path), self._record_count)
        return (record for record in records if record["record"] == kind)

    def _check_not_replaced(self) -> None:
        header = read_first_record(self.path)
        if header is None or header["id"] != self.header["id"]:
            raise InputError(
                f"{self.path.parents[2]} has been overwritten or removed since this result was loaded; "
                "read large estimates and samples before that, or use one output directory per run"
            )

    def _add_progress(self, record: Record) -> None:
        windows = slice(record["window"], record["window"] + len(record["payloads"]))
        self.squared_errors[windows] += record["errors"] if record["errors"].size else np.nan
        self.payloads[windows] = record["payloads"]
        self.message_counts += record["messages"]
        self.byte_counts += record["bytes"]
        self.ideal_bits += record["ideal_bits"]
        self.late_bytes += record["late_bytes"]
        self.setup_bytes += record.get("setup_bytes", 0)
        added = record.get("broadcast_bytes")
        self.broadcast_bytes = None if added is None else (self.broadcast_bytes or 0) + added
        if record["durable"]:
            self.checkpoint_checksums[record["iteration"]] = record.get("checkpoint_checksum")
        self.clock_readings.append(record["marks"])
        self.last_iteration, self.totals = record["iteration"], record["totals"]


@dataclass(frozen=True)
class AttemptLedgers:
    """The ledgers of one start or resume of a run."""

    number: int
    ranks: list[RankLedger]
    missing_ranks: list[int]

    @property
    def lost_agents(self) -> Ints:
        lost = [ledger.end["lost_agents"] for ledger in self.ranks if ledger.end]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *lost]))

    @property
    def surviving_ranks(self) -> list[RankLedger]:
        lost_agents = self.lost_agents
        return [rank for rank in self.ranks if rank.end or rank.header["agents"][0] not in lost_agents]

    @property
    def last_iteration(self) -> int:
        """The last iteration that every surviving rank has recorded."""
        return min(ledger.last_iteration for ledger in self.surviving_ranks)

    @property
    def loop_seconds(self) -> float:
        """The slowest rank's time in the iteration loop."""
        return max(ledger.totals["loop_seconds"] for ledger in self.ranks)


def get_worst_status(statuses: Iterable[str]) -> str:
    return min(statuses, key=("failed", "interrupted", "degraded", "complete").index)


def read_attempts(directories: Sequence[RunDirectory], run_id: str) -> list[AttemptLedgers]:
    """The latest attempt and the chain of attempts that it resumed from, oldest first."""
    files: dict[int, dict[int, tuple[Path, Record]]] = defaultdict(dict)  # by attempt and rank
    for path in (path for directory in directories for path in directory.list_ledgers()):
        if (header := read_first_record(path)) and header["id"] == run_id:
            files[header["attempt"]].setdefault(header["rank"], (path, header))
    attempts: list[AttemptLedgers] = []
    number, resume_iteration = max(files, default=None), None
    while number is not None and number in files:
        ledgers = [RankLedger(*files[number][rank], resume_iteration) for rank in sorted(files[number])]
        header = ledgers[0].header
        missing_ranks = [rank for rank in range(header["ranks"]) if rank not in files[number]]
        attempts.insert(0, AttemptLedgers(number, ledgers, missing_ranks))
        number, resume_iteration = header["follows"], header["start"]
    return attempts
