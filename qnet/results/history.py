"""Merges the MSD, payload, time and problem metrics of a run over its ranks and attempts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.results.ledgers import AttemptLedgers

type Metrics = dict[str, tuple[Ints, Floats]]  # by name: iterations, and means over agents (points × repeats)


@dataclass(frozen=True)
class History:
    """One point for each window of iterations."""

    iterations: Ints  # the end of each window
    msd: Floats  # windows × repeats: the mean of ‖w° − w‖² over agents and the window; NaN if w° is unknown
    payload_bytes: Ints  # cumulative, summed over repeats
    seconds: Floats  # cumulative, of the slowest rank; interpolated between clock readings

    @property
    def steady_msd(self) -> Floats:
        """Each repeat's mean over the last half of the iterations."""
        if not len(self.iterations):
            return np.full(self.msd.shape[1], np.nan)
        half = self.iterations[-1] // 2
        widths = np.diff(np.maximum(self.iterations, half), prepend=half)
        return np.average(self.msd[widths > 0], axis=0, weights=widths[widths > 0])


def merge_history(attempts: Sequence[AttemptLedgers], repeat_count: int) -> History:
    empty = np.zeros(0, np.int64), np.zeros((0, repeat_count)), np.zeros(0, np.int64), np.zeros(0)
    parts: list[tuple[Ints, Floats, Ints, Floats]] = [empty]  # the fields of `History`, for each attempt
    earlier_bytes, earlier_seconds = 0, 0.0
    for attempt in attempts:
        header = attempt.ranks[0].header
        edges = np.concatenate([[header["start"]], header["window_ends"]])
        window_count = int(np.searchsorted(edges[:-1], attempt.last_iteration))
        edges = edges[: window_count + 1]
        window_ends = np.minimum(edges[1:], attempt.last_iteration)
        sums, counts = np.zeros((2, window_count, repeat_count))
        payloads, seconds = np.full(window_count, earlier_bytes), np.zeros(window_count)
        for ledger in attempt.ranks:
            repeats, widths = ledger.header["repeats"], np.diff(np.minimum(edges, ledger.last_iteration))
            sums[:, repeats] += ledger.squared_errors[:window_count]
            counts[:, repeats] += len(ledger.header["agents"]) * widths[:, None]
            payloads += ledger.payloads[:window_count]
            readings = np.concatenate([[[header["start"], 0.0]], *ledger.clock_readings])
            seconds = np.maximum(seconds, np.interp(window_ends, *readings.T))
        parts.append((window_ends, _compute_means(sums, counts), payloads, earlier_seconds + seconds))
        earlier_bytes += sum(int(ledger.byte_counts.sum()) for ledger in attempt.ranks)
        earlier_seconds += attempt.loop_seconds
    return History(*map(np.concatenate, zip(*parts, strict=True)))


def merge_metrics(attempts: Sequence[AttemptLedgers], repeat_count: int) -> Metrics:
    # By name and iteration: the sum over agents and the agent count of each repeat.
    totals: dict[str, dict[int, Floats]] = defaultdict(dict)
    for attempt in attempts:
        # In a user's own loop, ranks may complete different numbers of iterations.
        is_complete = all(ledger.end and ledger.end["status"] == "complete" for ledger in attempt.ranks)
        last_iteration = np.inf if is_complete else attempt.last_iteration
        for ledger in attempt.ranks:
            for iteration, sums in ledger.metrics:
                for name, sum_and_count in sums.items() if iteration <= last_iteration else ():
                    total = totals[name].setdefault(iteration, np.zeros((2, repeat_count)))
                    total[:, ledger.header["repeats"]] += sum_and_count
    return {
        name: (np.array(sorted(points)), np.array([_compute_means(*points[i]) for i in sorted(points)]))
        for name, points in totals.items()
    }


def _compute_means(sums: Floats, counts: Floats) -> Floats:
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
