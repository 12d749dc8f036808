"""Trains every task with qnet and its peers, and writes docs/figures/training.png.

Prints each run's loss and bytes to stderr. qnet's bytes are its payload; the peers' are computed by formula.
"""

import sys
from collections.abc import Iterator

from benchmarks.commands import ROOT
from benchmarks.harness import Measurement
from benchmarks.training.frontier import Point, interpolate_megabytes, plot_points
from benchmarks.training.peer_settings import PEER_SETTINGS
from benchmarks.training.trials import Trial, run_trials
from qnet.problems.data.datasets import FASHION_MNIST_DIRECTORY

GRAPH_KINDS = {4: ("complete", "ring"), 8: ("complete",)}  # by worker count
MAX_LOSS_RATIO = 1.08  # to DDP's loss


def measure_points(task: str, worker_count: int) -> list[Point]:
    trials = [Trial(task, "qnet", {"graph": graph}) for graph in GRAPH_KINDS[worker_count]]
    trials += [Trial(task, method, settings) for method, settings in PEER_SETTINGS[task, worker_count]]
    points = []
    for trial, outcome in zip(trials, run_trials(trials, worker_count), strict=True):
        name = f"qnet, {trial.settings['graph']}" if trial.method == "qnet" else trial.method
        points.append(point := Point(name, outcome.validation_loss, outcome.sent_bytes / 1e6))
        result = f"loss {point.loss:.4f}, {point.megabytes:.3f} MB"
        print(f"{task}, {worker_count} workers, {trial.method} {trial.settings}: {result}", file=sys.stderr)
    return points


def compare_points(task: str, worker_count: int, points: list[Point]) -> Iterator[Measurement]:
    """A ring all-reduce or all-gather sends the same bytes on both graphs, so the peers run only once."""
    graph_kinds = GRAPH_KINDS[worker_count]
    qnet_points, peer_points = points[: len(graph_kinds)], points[len(graph_kinds) :]
    for ddp in (point for point in peer_points if point.name == "DDP"):
        workload = f"Validation loss, {task}, {worker_count} workers"
        yield Measurement(workload, "nats", qnet_points[0].loss, ddp.loss, "DDP", 1 / MAX_LOSS_RATIO)
    for graph, point in zip(graph_kinds, qnet_points, strict=True):
        megabytes, name = interpolate_megabytes(peer_points, point.loss)
        workload = f"A worker's bytes at a loss of {point.loss:.4g}, {task}, {graph} graph of {worker_count}"
        target_ratio = 2 if (graph, worker_count) == ("complete", 4) else 1
        yield Measurement(workload, "MB", point.megabytes, megabytes, f"{name}, by formula", target_ratio)


def compare_methods() -> Iterator[Measurement]:
    if not FASHION_MNIST_DIRECTORY.is_dir():
        print("skipping training: run sudo apt-get install dataset-fashion-mnist", file=sys.stderr)
        return
    points_by_case = {}
    for case in PEER_SETTINGS:
        points_by_case[case] = measure_points(*case)
        yield from compare_points(*case, points_by_case[case])
    plot_points(points_by_case, ROOT / "docs/figures/training.png")
