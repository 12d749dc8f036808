"""Compares one iteration on two ranks with DISROPT's uncompressed consensus under the same launcher."""

import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.commands import PAPER_SCHEME, measure_command, measure_qnet_run
from benchmarks.harness import Measurement
from qnet.runner.launcher import build_launch_command

# (dim, iterations, target_ratio). The first iterations of a run have the longest messages.
CASES = [(5, 20_000, 4), (1_000, 10_000, None), (100_000, 1_000, 2), (10**6, 100, None), (10**6, 1_000, None)]
TRIAL_COUNT = 3


def run_benchmark() -> Iterator[Measurement]:
    for dim, iterations, target_ratio in CASES:
        config = PAPER_SCHEME | {
            "graph": {"kind": "complete", "agents": 2},
            "problem": {"kind": "average", "dim": dim},
            "run": {"iterations": iterations},
        }
        disropt_command = [*build_launch_command(2), sys.executable, "-m", __name__, dim, iterations]
        trial_seconds = [
            (measure_qnet_run(config, 2)[1]["loop_seconds"], float(measure_command(disropt_command).stdout))
            for _ in range(TRIAL_COUNT)
        ]
        qnet_us, disropt_us = 1e6 * np.min(trial_seconds, axis=0) / iterations
        workload = f"One of {iterations:,} iterations on 2 ranks, d = {dim:,}"
        yield Measurement(workload, "µs", qnet_us, disropt_us, "DISROPT, uncompressed", target_ratio)


def _run_disropt_rank(dim: int, iterations: int) -> None:
    """Run one of DISROPT's two agents. Rank 0 prints the duration in seconds, excluding the warm-up."""
    from disropt.agents import Agent
    from disropt.algorithms import Consensus
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    agent = Agent(in_neighbors=[1 - rank], out_neighbors=[1 - rank], in_weights=[0.5, 0.5])
    consensus = Consensus(agent, np.random.default_rng(rank).standard_normal(dim))
    consensus.run(iterations=5)
    start_time = time.perf_counter()
    consensus.run(iterations=iterations)
    if rank == 0:
        print(time.perf_counter() - start_time)


if __name__ == "__main__":
    _run_disropt_rank(*map(int, sys.argv[1:]))
