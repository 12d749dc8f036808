"""Times each algorithm, quantizer, code and problem in a complete run, on short and on long vectors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import PAPER_QUANTIZER, measure_iteration_seconds
from benchmarks.harness import Measurement
from qnet.experiment.cases import apply_overrides

BASE = {
    "graph": {"kind": "torus", "agents": 36},
    "problem": {"kind": "regression"},
    "algorithm": {"kind": "diffusion", "step": 1e-5},
    "quantizer": PAPER_QUANTIZER,
}
SHAPES = {
    "d = 7": {"problem.dim": 7, "run": {"repeats": 60, "iterations": 400}, "algorithm.step": 0.01},
    "d = 30,000": {"problem.dim": 30_000, "run": {"iterations": 20}},
}
USER_KIND = f"{Path(__file__).with_name('user_algorithm.py')}:GossipSgd"
# Overrides of BASE. The last key and value of each label its row.
VARIANTS: list[dict] = [
    *(
        {"algorithm.kind": kind}
        for kind in ("error-feedback", "actc", "choco", "exact-diffusion", "beer", "push-sum", USER_KIND)
    ),
    *(
        {"algorithm.kind": "choco", "quantizer": kind}
        for kind in ("none", "dithered", "deadzone", "qsgd", "sign", "rand-k", "top-k")
    ),
    *({"optimizer": kind} for kind in ("momentum", "adamw")),
    {"quantizer.omega": 0.3},
    *({"code": kind} for kind in ("fixed", "elias", "adaptive")),
    {"code": {"kind": "prefix", "table": {0: "0", 1: "100", -1: "101", 2: "110", -2: "111"}}},
    {"code.base": 7},
    {"outages.probability": 0.2},
    {"problem.kind": "average"},
]
# (agents, repeats, dim, iterations, eta). Each numeric eta costs about as many bits as `adaptive`.
SPACING_CASES = [(4, 1, 5, 10_000, 0.003), (50, 50, 5, 400, 0.006), (4, 1, 100_000, 60, 6.5e-5)]
SPACING_TRIAL_COUNT = 15


def run_benchmark() -> Iterator[Measurement]:
    for shape, size_overrides in SHAPES.items():
        base_config = apply_overrides(BASE, size_overrides)
        baseline_ns = _measure_component_nanoseconds(base_config)
        for overrides in VARIANTS:
            key, value = list(overrides.items())[-1]
            label = value["kind"] if isinstance(value, dict) else str(value).rpartition("/")[2]
            workload = f"{key.removesuffix('.kind')}: {label}, {shape}"
            variant_ns = _measure_component_nanoseconds(apply_overrides(base_config, overrides))
            yield Measurement(workload, "ns per component", variant_ns, baseline_ns, "the paper's scheme")
    yield from compare_spacings()


def compare_spacings() -> Iterator[Measurement]:
    """Time an iteration with `eta: adaptive` and with a numeric `eta`, as medians of alternating runs."""
    for agent_count, repeats, dim, iterations, eta in SPACING_CASES:
        config = {
            "graph": {"kind": "ring", "agents": agent_count},
            "problem": {"kind": "regression", "dim": dim},
            "algorithm": {"kind": "exact-diffusion", "step": min(0.01, 0.1 / dim)},
            "run": {"iterations": iterations, "repeats": repeats},
        }
        trial_seconds = [
            [measure_iteration_seconds(config, {"quantizer.eta": value}, 1) for value in ("adaptive", eta)]
            for _ in range(SPACING_TRIAL_COUNT)
        ]
        adaptive_us, numeric_us = 1e6 * np.median(trial_seconds, axis=0)
        workload = f"eta: adaptive, d = {dim:,}, {agent_count} agents × {repeats} repeat(s)"
        yield Measurement(workload, "µs", adaptive_us, numeric_us, f"eta: {eta}", target_ratio=1 / 1.15)


def _measure_component_nanoseconds(config: dict) -> float:
    component_count = config["graph"]["agents"] * config["problem"]["dim"] * config["run"].get("repeats", 1)
    return 1e9 * measure_iteration_seconds(config, trial_count=5) / component_count
