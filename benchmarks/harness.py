"""Timing and table output for the benchmarks.

Each benchmark module defines `run_benchmark()`, which yields `Measurement`s.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """The cost of a workload in qnet and in a baseline, measured in the same run. Lower is better."""

    workload: str
    unit: str
    qnet_cost: float
    baseline_cost: float
    baseline_name: str
    target_ratio: float | None = None  # the minimum acceptable baseline_cost / qnet_cost


def measure_min_seconds(function: Callable[[], object], trial_count: int = 5) -> float:
    """Return the minimum duration of `trial_count` calls of `function`, after one warm-up call."""
    function()
    durations = []
    for _ in range(trial_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, flushing each row as soon as `rows` yields it."""
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for cells in rows:
        print("|", " | ".join(map(str, cells)), "|", flush=True)
