"""Runs the named benchmarks, or all of them, and prints a Markdown table: python -m benchmarks [NAME …]."""

import os
import sys
from importlib import import_module

from benchmarks.harness import Measurement, print_table

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # for qnet and the baselines

BENCHMARK_NAMES = [
    "iteration",
    "simulation",
    "codes",
    "savings",
    "startup",
    "memory",
    "design",
    "sampling",
    "slow_link",
    "wire",
    "delay",
    "parts",
    "growth",
    "training",
    "training_speed",
]
HEADER = ["Workload", "qnet", "Baseline", "Baseline name", "Baseline / qnet", "Target"]


def format_row(measurement: Measurement) -> list[str]:
    ratio, target = measurement.baseline_cost / measurement.qnet_cost, ""
    if measurement.target_ratio is not None:
        target = f"{measurement.target_ratio:.3g}{'' if ratio >= measurement.target_ratio else ', missed'}"
    costs = (measurement.qnet_cost, measurement.baseline_cost)
    cost_cells = (f"{float(f'{cost:.3g}'):,g} {measurement.unit}" for cost in costs)
    return [measurement.workload, *cost_cells, measurement.baseline_name, f"{ratio:.3g}", target]


modules = (import_module(f"benchmarks.{name}") for name in sys.argv[1:] or BENCHMARK_NAMES)
print_table(HEADER, (format_row(measurement) for module in modules for measurement in module.run_benchmark()))
