"""Measures how time and peak memory scale with the number of iterations, agents and parameters."""

import sys
import tempfile
from collections.abc import Iterator

from benchmarks.commands import PAPER_SCHEME, ResourceUsage, measure_command, measure_qnet_run
from benchmarks.harness import Measurement
from qnet.runner.launcher import build_launch_command

PARAMETER_COUNT = 10**7
HIDDEN_WIDTH = 3125  # two hidden layers of this width give 10,003,135 parameters


def _build_ring_config(agent_count: int, iterations: int, **problem: object) -> dict:
    return PAPER_SCHEME | {
        "graph": {"kind": "ring", "agents": agent_count},
        "problem": problem or "regression",
        "run": {"iterations": iterations},
    }


def _measure_fastest_run(agent_count: int) -> tuple[ResourceUsage, float]:
    """Return the resource usage and loop_seconds of the fastest of three runs on two ranks."""
    trials = (measure_qnet_run(_build_ring_config(agent_count, 500), 2) for _ in range(3))
    return min(((usage, summary["loop_seconds"]) for usage, summary in trials), key=lambda trial: trial[1])


def _measure_torch_peak_bytes(hidden_width: int) -> int:
    """Return the largest peak RSS of a rank, read before it exits: unloading PyTorch touches many pages."""
    config = _build_ring_config(
        3, 5, kind="torch", hidden=[hidden_width] * 2, data="digits", batch=8, rows=96
    )
    with tempfile.TemporaryDirectory() as output_directory:
        script = f"import qnet, os, resource; qnet.run({config}, {output_directory!r}); "
        script += "os.write(1, b'%d\\n' % resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
        usage = measure_command([*build_launch_command(3), sys.executable, "-c", script])
    return 1024 * max(map(int, usage.stdout.split()))


def run_benchmark() -> Iterator[Measurement]:
    measure_qnet_run(_build_ring_config(4, 1), 2)  # warm-up, since compilation would raise the peak
    short_peak, long_peak = (
        measure_qnet_run(_build_ring_config(12, iterations), 2)[0].peak_mebibytes
        for iterations in (10**4, 10**6)
    )
    yield Measurement("Peak memory, 10⁶ iterations", "MiB", long_peak, short_peak, "10⁴ iterations", 0.98)

    (small, small_loop_seconds), (large, large_loop_seconds) = map(_measure_fastest_run, (10**4, 10**5))
    for quantity, unit, large_cost, small_cost, target_ratio in [
        ("the whole command", "s", large.seconds, small.seconds, 1 / 13),
        ("the loop", "s", large_loop_seconds, small_loop_seconds, 1 / 13),
        ("peak memory", "MiB", large.peak_mebibytes, small.peak_mebibytes, 1 / 10),
    ]:
        workload = f"100,000 agents on 2 ranks: {quantity}"
        yield Measurement(workload, unit, large_cost, small_cost, "10,000 agents", target_ratio)

    _measure_torch_peak_bytes(8)  # warm-up
    model_bytes = _measure_torch_peak_bytes(HIDDEN_WIDTH) - _measure_torch_peak_bytes(8)
    copy_count = model_bytes / (4 * PARAMETER_COUNT)
    workload = "A torch model of 10⁷ parameters, 2 neighbours"
    yield Measurement(workload, "copies per rank", copy_count, 8, "neighbours + 6", target_ratio=1)
