"""Interpolates and plots validation loss against bytes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

STYLES = {
    "DDP": {"color": "black", "marker": "s"},
    "PowerSGD": {"color": "tab:purple", "marker": "v"},
    "DiLoCo": {"color": "tab:green", "marker": "^"},
    "SparseLoCo": {"color": "tab:blue", "marker": "o"},
    "qnet, complete": {"color": "tab:red", "marker": "*", "markersize": 13},
    "qnet, ring": {"color": "tab:orange", "marker": "D"},
}


@dataclass(frozen=True)
class Point:
    name: str  # a key of STYLES
    loss: float
    megabytes: float  # sent by one worker


def interpolate_megabytes(points: Sequence[Point], loss: float) -> tuple[float, str]:
    """Return the fewest megabytes with which `points` reach `loss`, and the methods that give that figure.

    log(bytes) is linear in the loss between two points, and the most favourable pair counts. If `loss`
    is outside the points' range, the nearest point's size is returned, and labelled as a bound.
    """
    candidates = []
    for better, worse in itertools.permutations(points, 2):
        if better.loss <= loss < worse.loss:
            weight = (loss - better.loss) / (worse.loss - better.loss)
            megabytes = min(better.megabytes, better.megabytes ** (1 - weight) * worse.megabytes**weight)
            candidates.append((megabytes, " to ".join(dict.fromkeys([worse.name, better.name]))))
    if candidates:
        return min(candidates)
    if loss < (best := min(points, key=lambda point: point.loss)).loss:
        return best.megabytes, f"{best.name}, at a higher loss"
    smallest = min(points, key=lambda point: point.megabytes)
    return smallest.megabytes, f"{smallest.name}, at a lower loss"


def plot_points(points_by_case: dict[tuple[str, int], list[Point]], path: Path) -> None:
    """Save one panel for each (task, worker count), in two columns."""
    figure = Figure((9, 6.5), layout="constrained")
    panels = figure.subplots(len(points_by_case) // 2, 2, sharex=True, sharey="col").flat
    for axes, ((task, worker_count), points) in zip(panels, points_by_case.items(), strict=True):
        for name, style in STYLES.items():
            if pairs := sorted((point.megabytes, point.loss) for point in points if point.name == name):
                axes.semilogx(*zip(*pairs, strict=True), label=name, **style)
        axes.set_title(f"{task.capitalize()}, {worker_count} workers")
        axes.set(xlabel="MB sent by a worker", ylabel="Validation loss")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(STYLES))
    figure.savefig(path, dpi=110)
