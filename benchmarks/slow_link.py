"""Compares the time to a fixed accuracy with quantized and float32 messages on rate-limited links.

Also validates a cost model of a round. Requires root, for launch/testbed.py.
`python -m benchmarks.slow_link` prints the tables of docs/cluster.md.
"""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import qnet
from benchmarks.harness import Measurement, print_table
from benchmarks.wire import run_on_hosts
from launch.testbed import Hosts
from qnet.results.result import Result
from qnet.results.wire import estimate_wire_bytes

Config = dict[str, Any]

HOST_COUNT, DIM = 4, 100_000
TARGET_ERROR = 0.005  # mean squared error per parameter: under 2% of the initial error
STEPS = (0.025, 0.03, 0.035, 0.04, 0.05)
MAX_ITERATIONS = 130
RATES_MBIT = (100, 1000, 2000, 4000)
RING_DEGREE = 2
DATA = {"kind": "gaussian-toy", "clients": HOST_COUNT, "dim": DIM, "fewest": 6, "most": 6, "spread": 1}
SCHEME_NAMES = ("float32", "quantized")


def build_float32_scheme(step: float) -> Config:
    return {
        "algorithm": {"kind": "diffusion", "step": step, "mixing": 1},
        "quantizer": {"kind": "none", "precision": "float32"},
    }


def build_quantized_scheme(step: float) -> Config:
    return {
        "algorithm": {"kind": "choco", "step": step, "mixing": 1},
        "quantizer": {"kind": "deadzone", "width": 2 * step, "threshold": 1},
        "code": "adaptive",
    }


def build_experiment(scheme: Config, iterations: int, graph_kind: str = "ring") -> Config:
    return scheme | {
        "graph": {"kind": graph_kind, "agents": HOST_COUNT},
        "problem": {"kind": "gaussian", "data": DATA, "batch": 1},
        "run": {"iterations": iterations, "evaluations": 1, "capture": 0},
    }


def count_iterations_to_target(result: Result) -> float:
    """Return the first iteration whose error is at most TARGET_ERROR, or infinity if there is none."""
    iterations = result.history.iterations[result.history.msd[:, 0] <= TARGET_ERROR * DIM]
    return int(iterations[0]) if len(iterations) else math.inf


def select_best_scheme(schemes: Iterable[Config], output_directory: Path) -> tuple[Config, int]:
    """Return the scheme that reaches TARGET_ERROR first, and its iteration count.

    The trials run in this process, since results do not depend on the rank count.
    """
    trials = []
    for scheme in schemes:
        result = qnet.run(build_experiment(scheme, MAX_ITERATIONS), output_directory, overwrite=True)
        trials.append((scheme, count_iterations_to_target(result)))
    scheme, iterations = min(trials, key=lambda trial: trial[1])
    return scheme, int(iterations)


@dataclass(frozen=True)
class Timing:
    iterations: int
    seconds: float
    message_bytes: float  # estimated wire bytes per message
    bits_per_component: float

    @classmethod
    def from_result(cls, result: Result) -> Timing:
        message_bytes = estimate_wire_bytes(*result.link_traffic) / result.link_traffic[0].sum()
        bits = result.summary()["bits_per_component"]
        return cls(result.iterations, float(result.history.seconds[-1]), message_bytes, bits)

    @property
    def round_seconds(self) -> float:
        return self.seconds / self.iterations

    def compute_link_seconds(self, degree: int, mbit: float) -> float:
        """Return the time to send one message to each of `degree` neighbours at `mbit` Mbit/s."""
        return 8 * degree * self.message_bytes / (mbit * 1e6)

    def predict_round_seconds(self, degree: int, mbit: float) -> tuple[float, float]:
        """Return a round's duration with full overlap of computation and transmission, and with none.

        This timing must come from a ring with unlimited links.
        """
        # A rank processes its local vector and one per neighbour.
        compute_seconds = self.round_seconds * (degree + 1) / (RING_DEGREE + 1)
        link_seconds = self.compute_link_seconds(degree, mbit)
        return max(compute_seconds, link_seconds), compute_seconds + link_seconds


class SchemeComparison:
    """Times both schemes on `hosts`, each at its best step. All lists follow the order of SCHEME_NAMES."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.best_schemes = [
            select_best_scheme(map(build_scheme, STEPS), hosts.directory / "trial")
            for build_scheme in (build_float32_scheme, build_quantized_scheme)
        ]

    def time_on_ring(self, mbit: float | None) -> list[Timing]:
        results = self._run_schemes("ring", mbit)
        assert all(count_iterations_to_target(result) == result.iterations for result in results)
        return [Timing.from_result(result) for result in results]

    def time_on_complete_graph(self, mbit: float) -> list[Timing]:
        return [Timing.from_result(result) for result in self._run_schemes("complete", mbit)]

    def _run_schemes(self, graph_kind: str, mbit: float | None) -> list[Result]:
        hosts = self._hosts
        cases = {
            name: build_experiment(scheme, iterations, graph_kind)
            for name, (scheme, iterations) in zip(SCHEME_NAMES, self.best_schemes, strict=True)
        }
        hosts.set_rate_limit(mbit)
        results = run_on_hosts(hosts, {"cases": cases})
        return [results[name] for name in SCHEME_NAMES]


@contextmanager
def set_up_comparison() -> Iterator[SchemeComparison]:
    with TemporaryDirectory() as directory, Hosts(HOST_COUNT, Path(directory)) as hosts:
        yield SchemeComparison(hosts)


def compute_break_even_mbit(float32: Timing, quantized: Timing) -> float:
    """Return the rate at which sending the floats takes as long as the quantized run on unlimited links."""
    return float32.iterations * float32.compute_link_seconds(RING_DEGREE, 1) / quantized.seconds


def format_milliseconds(*seconds: float) -> str:
    return "–".join(f"{1e3 * value:.1f}" for value in seconds)


def print_titled_table(title: str, header: str, rows: Iterable[Iterable[object]]) -> None:
    print(f"**{title}**\n")
    print_table(header.split(" | "), rows)
    print()


def print_schemes(best_schemes: list[tuple[Config, int]], unlimited_timings: list[Timing]) -> None:
    print_titled_table(
        f"To an error of {TARGET_ERROR} a parameter: {DIM:,} parameters, a ring of {HOST_COUNT} hosts",
        "Messages | Best step | Iterations | Bits a component",
        [
            (name, scheme["algorithm"]["step"], timing.iterations, f"{timing.bits_per_component:.2f}")
            for name, (scheme, _), timing in zip(SCHEME_NAMES, best_schemes, unlimited_timings, strict=True)
        ],
    )


def print_timings(timings_by_rate: dict[float, list[Timing]], unlimited_timings: list[Timing]) -> None:
    rows = []
    for mbit, (float32, quantized) in (timings_by_rate | {math.inf: unlimited_timings}).items():
        utilization = float32.compute_link_seconds(RING_DEGREE, mbit) / float32.round_seconds
        link_cells = (f"{mbit:,} Mbit/s", f"{utilization:.0%}") if utilization else ("unlimited", "")
        speedup = float32.seconds / quantized.seconds
        rows.append((*link_cells, f"{float32.seconds:.2f}", f"{quantized.seconds:.2f}", f"{speedup:.1f}×"))
    print_titled_table("Measured times", "Link | Filled by float32 | float32, s | Quantized, s | Gain", rows)
    break_even_mbit = round(compute_break_even_mbit(*unlimited_timings), -2)
    print(f"At {break_even_mbit:,.0f} Mbit/s, sending the floats takes as long as the whole quantized run.\n")


def print_model_validation(
    timings_by_degree_and_rate: dict[tuple[int, float], list[Timing]], unlimited_timings: list[Timing]
) -> None:
    rows = []
    for (degree, mbit), timings in timings_by_degree_and_rate.items():
        row: list[object] = [degree, f"{mbit:,}"]
        for unlimited, timing in zip(unlimited_timings, timings, strict=True):
            predicted_range, measured = unlimited.predict_round_seconds(degree, mbit), timing.round_seconds
            relative_error = measured / np.clip(measured, *predicted_range) - 1
            suffix = f" ({relative_error:+.0%})" if relative_error else ""
            row += [format_milliseconds(*predicted_range), format_milliseconds(measured) + suffix]
        rows.append(row)
    print_titled_table(
        "The model against the test bed, in ms a round; in brackets, how far outside its range",
        "Neighbours | Mbit/s | float32: model | measured | Quantized: model | measured",
        rows,
    )


def print_projection(unlimited_timings: list[Timing], mbit: float) -> None:
    rows = []
    for rank_count in (1000, 100_000):
        # Each graph's degree and spectral gap 1 − ρ under uniform weights, at the size nearest to rank_count.
        hypercube_dim = round(math.log2(rank_count))
        graphs = {
            "torus": (4, 2 * (1 - np.cos(2 * np.pi / rank_count**0.5)) / 5),
            "hypercube": (hypercube_dim, 2 / (hypercube_dim + 1)),
        }
        for name, (degree, gap) in graphs.items():
            durations = " / ".join(
                format_milliseconds(*timing.predict_round_seconds(degree, mbit))
                for timing in unlimited_timings
            )
            gigabytes = " / ".join(
                f"{rank_count * degree * timing.message_bytes / 1e9:.3g}" for timing in unlimited_timings
            )
            rows.append((f"{rank_count:,}", name, degree, durations, gigabytes, f"{1 / gap:,.0f}"))
    print_titled_table(
        f"A projection, not a measurement: one rank a host at {mbit:,} Mbit/s, float32 / quantized",
        "Ranks | Graph | Neighbours | ms a round | GB a round, all links | Rounds to mix, 1/(1 − ρ)",
        rows,
    )


def run_benchmark() -> Iterator[Measurement]:
    if os.geteuid():
        print("skipping slow_link: the test bed requires root", file=sys.stderr)
        return
    with set_up_comparison() as comparison:
        float32, quantized = comparison.time_on_ring(RATES_MBIT[0])
    workload = f"Time to a fixed accuracy, {DIM:,} parameters on {HOST_COUNT} hosts at {RATES_MBIT[0]} Mbit/s"
    yield Measurement(workload, "s", quantized.seconds, float32.seconds, "float32 messages", target_ratio=10)


def main() -> None:
    with set_up_comparison() as comparison:
        unlimited_timings = comparison.time_on_ring(None)
        ring_timings: dict[float, list[Timing]] = {mbit: comparison.time_on_ring(mbit) for mbit in RATES_MBIT}
        validation_timings = {(RING_DEGREE, mbit): timings for mbit, timings in ring_timings.items()}
        validation_timings[HOST_COUNT - 1, 500] = comparison.time_on_complete_graph(500)
    print_schemes(comparison.best_schemes, unlimited_timings)
    print_timings(ring_timings, unlimited_timings)
    print_model_validation(validation_timings, unlimited_timings)
    print_projection(unlimited_timings, RATES_MBIT[0])


if __name__ == "__main__":
    main()
