"""Measures the bytes that tuned schemes send at the paper's accuracy, on held-out networks and seeds.

`python -m benchmarks.savings` prints the table of docs/tuning.md.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import qnet
from benchmarks.commands import PAPER_QUANTIZER
from benchmarks.harness import Measurement, print_table
from qnet.experiment.cases import expand_cases
from qnet.experiment.document import Document
from qnet.results.formatting import format_bytes
from qnet.tuning.runner import Measurement as TrialMeasurement
from qnet.tuning.runner import Objective, TrialRunner
from qnet.tuning.tolerance import Tolerance

SCHEMES_PATH = Path(__file__).with_name("savings.yaml")
SEEDS = range(21, 31)  # each seed determines a network, its data and its noise
TRACKING_STEPS = (0.005, 0.006, 0.007, 0.008, 0.009, 0.01, 0.012)
MSD_TOLERANCE, LOSS_TOLERANCE = Tolerance.from_text("0.5dB"), Tolerance.from_text("2%")


def build_regression_config(seed: int, step: float) -> dict[str, Any]:
    return {
        "graph": {"kind": "geometric", "agents": 50, "seed": seed},
        "subspace": {"kind": "smooth", "rank": 2},
        "problem": {"kind": "regression", "dim": 5, "seed": seed},
        "algorithm": {"kind": "diffusion", "step": step},
        "quantizer": PAPER_QUANTIZER,
        "run": {"iterations": round(20 / step), "repeats": 10, "seed": seed},
    }


def build_tracking_config(seed: int, agent_count: int = 50) -> dict[str, Any]:
    """The paper's scheme at the step with which it best tracks this network's drifting optimum."""
    config = build_regression_config(seed, TRACKING_STEPS[0])
    config["graph"]["agents"], config["problem"]["drift_variance"] = agent_count, 3e-5
    config["run"]["iterations"] = 3000
    with TemporaryDirectory() as directory:
        results = qnet.run(config | {"sweep": {"algorithm.step": list(TRACKING_STEPS)}}, directory)
    errors = [result.steady_msd_db for result in results.values()]
    config["algorithm"]["step"] = TRACKING_STEPS[np.argmin(errors)]
    return config


def build_mnist_config(seed: int) -> dict[str, Any]:
    label_order = np.random.default_rng(seed).permutation(10)  # around the ring
    return {
        "graph": {"edges": np.column_stack([label_order, np.roll(label_order, 1)]).tolist()},
        "problem": {"kind": "softmax", "data": "mnist", "split": "label", "batch": 16},
        "algorithm": {"kind": "diffusion", "step": 0.05},
        "quantizer": {"kind": "anq", "eta": 0.0015},
        "run": {"iterations": 1500, "seed": seed},
    }


# Task name: (function from seed to configuration, accuracy tolerance, the bytes to save, target saving).
TASKS: dict[str, tuple[Any, Tolerance, Objective, int]] = {
    "regression, μ = 0.01": (lambda seed: build_regression_config(seed, 0.01), MSD_TOLERANCE, "payload", 6),
    "regression, μ = 0.001": (
        lambda seed: build_regression_config(seed, 0.001),
        MSD_TOLERANCE,
        "payload",
        10,
    ),
    "tracking": (build_tracking_config, MSD_TOLERANCE, "wire", 5),
    "MNIST softmax": (build_mnist_config, LOSS_TOLERANCE, "payload", 10),
}


@dataclass(frozen=True)
class SchemeResult:
    scheme: str
    gaps: list[float]  # per seed, the loss of accuracy relative to the paper's scheme
    mean: TrialMeasurement  # accuracy and bytes, averaged over the seeds


def compare_schemes(task: str) -> list[SchemeResult]:
    """Return the result of the paper's scheme, followed by those of the task's schemes in savings.yaml."""
    build_config, tolerance, *_ = TASKS[task]
    tuned = Document.from_file(SCHEMES_PATH).keys[task]
    figures, gaps = defaultdict(list), defaultdict(list)  # by scheme name, with one entry per seed
    for seed in SEEDS:
        document = Document(build_config(seed))
        (case,) = expand_cases(document, {})
        runner = TrialRunner(document, case, tolerance)
        repeats = runner.plan.experiment.run.repeats
        for name, scheme in ({"paper": runner.original} | tuned).items():
            figures[name].append(runner.measure_scheme(scheme, seed, repeats))
            gaps[name].append(runner.measure_gap(scheme, seed, repeats))
    return [SchemeResult(name, gaps[name], TrialMeasurement.from_mean(figures[name])) for name in figures]


def run_benchmark() -> Iterator[Measurement]:
    for task, (_, tolerance, objective, target_ratio) in TASKS.items():
        paper, tuned, *_ = compare_schemes(task)
        if np.mean(tuned.gaps) > tolerance.amount:
            raise RuntimeError(f"{task}: the tuned scheme exceeds tolerance={tolerance}: gaps={tuned.gaps}")
        tuned_mb, paper_mb = (result.mean.get_bytes(objective) / 1e6 for result in (tuned, paper))
        workload = (
            f"{'Payload' if objective == 'payload' else 'Estimated wire bytes'} of {task}, within {tolerance}"
        )
        yield Measurement(workload, "MB", tuned_mb, paper_mb, "the paper's scheme", target_ratio)


def generate_table_rows() -> Iterator[list[str]]:
    for task, (_, tolerance, *_) in TASKS.items():
        results = compare_schemes(task)
        for result in results:
            gaps = f"{np.mean(result.gaps):+.2f}, {max(result.gaps):+.2f}{tolerance.unit}"
            savings = (
                f"{results[0].mean.get_bytes(kind) / result.mean.get_bytes(kind):.3g}×"
                for kind in ("payload", "wire")
            )
            accuracy = f"{result.mean.accuracy:.4g}"
            yield [task, result.scheme, accuracy, gaps, format_bytes(result.mean.payload), *savings]


if __name__ == "__main__":
    header = [
        "Task",
        "Scheme",
        "MSD or loss",
        "Worse by: mean, most",
        "Payload",
        "Fewer",
        "Fewer on the wire",
    ]
    print_table(header, generate_table_rows())
