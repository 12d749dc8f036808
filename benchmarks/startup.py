"""Compares the startup of 50 qnet ranks with that of ranks that only import Numba and load one kernel."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import PAPER_SCHEME, measure_command, measure_qnet_run
from benchmarks.harness import Measurement
from qnet.runner.launcher import build_launch_command

BASELINE_SCRIPT = """
import numba
from mpi4py import MPI

@numba.njit(cache=True)
def double_value(x):
    return 2 * x

double_value(1.0)
MPI.COMM_WORLD.Barrier()
"""
RANK_COUNT = 50
CONFIG = PAPER_SCHEME | {
    "graph": {"kind": "ring", "agents": RANK_COUNT},
    "problem": {"kind": "regression"},
    "run": {"iterations": 1},
}


def _time_cold_and_warm_runs(rank_count: int) -> list[float]:
    """Return the durations of two consecutive runs that share an initially empty Numba cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        return [
            measure_qnet_run(CONFIG, rank_count, NUMBA_CACHE_DIR=cache_directory)[0].seconds for _ in range(2)
        ]


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "baseline.py")
        script.write_text(BASELINE_SCRIPT)
        measure_command([sys.executable, script])  # caches the baseline's kernel
        baseline_seconds = measure_command(
            [*build_launch_command(RANK_COUNT), sys.executable, script]
        ).seconds
    single_cold_seconds, single_warm_seconds = _time_cold_and_warm_runs(1)
    compile_seconds = single_cold_seconds - single_warm_seconds
    cold_seconds, warm_seconds = _time_cold_and_warm_runs(RANK_COUNT)
    workload, baseline_name = f"Start and end of {RANK_COUNT} ranks", f"{RANK_COUNT} minimal Numba ranks"
    yield Measurement(
        f"{workload}, cold cache",
        "s",
        cold_seconds,
        baseline_seconds + compile_seconds,
        f"{baseline_name}, plus {compile_seconds:.1f} s for one compilation",
        target_ratio=1 / 1.5,
    )
    yield Measurement(f"{workload}, warm cache", "s", warm_seconds, baseline_seconds, baseline_name)
