"""Times a run to a fixed accuracy with and without `algorithm.delay_rounds`, on the test bed (needs root).

The links' rate is set so that a round's transfer takes as long as its computing.
"""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import qnet
from benchmarks.harness import Measurement
from benchmarks.wire import run_on_hosts
from launch.testbed import Hosts

HOST_COUNT = 2  # each needs a core of its own
PROBLEM = f"{Path(__file__).with_name('ridge_problem.py')}:RidgeProblem"
MAX_ROUNDS = 60
# Each agent's rows, its local steps, and the steps to try. In the second, mixing limits the progress.
WORKLOADS = [(1500, 1, (0.3, 0.4, 0.5)), (300, 4, (0.1, 0.15, 0.2))]
TARGET_ERROR_DB = -50  # below the initial error
TRIAL_COUNT = 3


def build_experiment(row_count: int, keys: dict[str, Any], round_count: int) -> dict[str, Any]:
    return {
        "graph": {"kind": "complete", "agents": HOST_COUNT},
        "problem": {"kind": "custom", "factory": PROBLEM, "options": {"row_count": row_count}},
        "algorithm": {"kind": "exact-diffusion", **keys},
        "run": {"iterations": keys["local_steps"] * round_count, "evaluations": 1, "capture": 0},
    }


def select_best_experiment(row_count: int, candidates: list[dict[str, Any]]) -> tuple[dict[str, Any], int]:
    """The experiment with the candidate keys that reach the target first, and the rounds that they need."""
    round_counts = []
    for keys in candidates:
        with TemporaryDirectory() as directory:
            history = qnet.run(build_experiment(row_count, keys, MAX_ROUNDS), directory).history
        is_reached = history.msd[:, 0] <= history.msd[0, 0] * 10 ** (TARGET_ERROR_DB / 10)
        round_counts.append(min(history.iterations[is_reached], default=math.inf) / keys["local_steps"])
    round_count = math.ceil(min(round_counts))
    return build_experiment(row_count, candidates[np.argmin(round_counts)], round_count), round_count


def measure_workload(hosts: Hosts, row_count: int, local_steps: int, steps: tuple[float, ...]) -> Measurement:
    (blocking, blocking_rounds), (delayed, delayed_rounds) = (
        select_best_experiment(
            row_count, [{"step": x, "local_steps": local_steps, "delay_rounds": delay} for x in steps]
        )
        for delay in (0, 1)
    )

    def measure_seconds(experiment: dict[str, Any]) -> float:
        return float(run_on_hosts(hosts, experiment).history.seconds[-1])

    hosts.set_rate_limit(None)
    results = [run_on_hosts(hosts, blocking) for _ in range(TRIAL_COUNT)]
    compute_seconds = median(result.history.seconds[-1] for result in results)
    hosts.set_rate_limit(mbit := 8e-6 * results[0].measured_wire_bytes / HOST_COUNT / compute_seconds)
    trials = [(measure_seconds(delayed), measure_seconds(blocking)) for _ in range(TRIAL_COUNT)]
    workload = (
        f"Time to {TARGET_ERROR_DB} dB with delay_rounds=1, {row_count} rows, {mbit:.0f} Mbit/s "
        f"({delayed_rounds} rounds against {blocking_rounds}, which compute for {compute_seconds:.2f} s)"
    )
    return Measurement(workload, "s", *map(median, zip(*trials, strict=True)), "no delay", target_ratio=1.6)


def run_benchmark() -> Iterator[Measurement]:
    if os.geteuid():
        print("skipping delay: the test bed requires root", file=sys.stderr)
        return
    with TemporaryDirectory() as directory, Hosts(HOST_COUNT, Path(directory)) as hosts:
        for workload in WORKLOADS:
            yield measure_workload(hosts, *workload)
