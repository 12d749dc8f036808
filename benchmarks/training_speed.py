"""Measures the step time and the memory that DecentralizedOptimizer adds, and its speed on slow links.

The slow links require root, for launch/testbed.py.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from benchmarks.harness import Measurement
from benchmarks.training.tasks import TASKS
from benchmarks.training.trials import Trial, run_trials, run_trials_on_hosts
from launch.testbed import Hosts

METHOD_NAMES = ("isolated", "qnet", "DDP")
RANK_COUNT = 2
TIMED_STEPS, WARMUP_STEPS, REPEAT_COUNT = 120, 20, 3
MEMORY_STEPS = 7  # one round
HOST_COUNT, RATE_MBIT = 2, 100


def measure_added_step_time() -> Measurement:
    """Subtract the mean step time without communication, and take the median of the repeats."""
    trials = [Trial("6M", name, step_count=WARMUP_STEPS + TIMED_STEPS) for name in METHOD_NAMES]
    outcomes = run_trials(trials * REPEAT_COUNT, RANK_COUNT)
    milliseconds = [1e3 * fmean(outcome.step_seconds[WARMUP_STEPS:]) for outcome in outcomes]
    isolated, qnet, ddp = (median(milliseconds[index :: len(trials)]) for index in range(len(trials)))
    parameter_count = outcomes[0].parameter_count
    workload = (
        f"Time added to a step of {isolated:.0f} ms, {parameter_count:,} parameters, {RANK_COUNT} ranks"
    )
    return Measurement(workload, "ms", qnet - isolated, ddp - isolated, "DDP over gloo", target_ratio=2)


def measure_model_copies(method: str) -> float:
    """Return the growth of the peak RSS per byte of weights between two models, which excludes libraries."""
    # A fixed threshold makes glibc return freed tensors to the system.
    small, large = (
        run_trials(
            [Trial(task, method, step_count=MEMORY_STEPS)], RANK_COUNT, MALLOC_MMAP_THRESHOLD_="262144"
        )[0]
        for task in ("6M", "24M")
    )
    return (large.peak_bytes - small.peak_bytes) / (4 * (large.parameter_count - small.parameter_count))


def measure_added_memory() -> Measurement:
    added_copies = measure_model_copies("qnet") - measure_model_copies("isolated")
    workload = f"Peak memory added, {RANK_COUNT} ranks"
    return Measurement(workload, "copies", added_copies, RANK_COUNT - 1 + 4, "neighbours + 4", target_ratio=1)


def find_min_ddp_steps(task: str, loss: float) -> int:
    """Bisect for the shortest complete schedule, in 16ths of the task's, with which DDP reaches `loss`."""
    failing_steps, passing_steps = 0, TASKS[task].step_count
    for _ in range(4):
        step_count = (failing_steps + passing_steps) // 2
        if run_trials([Trial(task, "DDP", step_count=step_count)], HOST_COUNT)[0].validation_loss <= loss:
            passing_steps = step_count
        else:
            failing_steps = step_count
    return passing_steps


def measure_time_to_loss(task: str) -> Measurement:
    with TemporaryDirectory() as directory, Hosts(HOST_COUNT, Path(directory), RATE_MBIT) as hosts:
        # The first trial loads the compiled kernels.
        _, qnet = run_trials_on_hosts(
            [Trial(task, "qnet", step_count=MEMORY_STEPS), Trial(task, "qnet")], hosts
        )
        step_count = find_min_ddp_steps(task, qnet.validation_loss)
        (ddp,) = run_trials_on_hosts([Trial(task, "DDP", step_count=step_count)], hosts)
    workload = (
        f"Time to a loss of {qnet.validation_loss:.3f}, {task}, {HOST_COUNT} hosts at {RATE_MBIT} Mbit/s"
    )
    return Measurement(workload, "s", qnet.seconds, ddp.seconds, f"DDP, {step_count} steps", target_ratio=10)


def run_benchmark() -> Iterator[Measurement]:
    yield measure_added_step_time()
    yield measure_added_memory()
    if os.geteuid():
        print("skipping the time to a loss: the test bed requires root", file=sys.stderr)
        return
    yield measure_time_to_loss("transformer")
