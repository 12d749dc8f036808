"""Learning curves: the MSD, a loss or an accuracy against iterations, bytes and seconds."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.results.history import History, Metrics

MSD = "msd_db"  # the mean-square deviation from the optimum
BAND_PERCENTILES = (10, 90)  # over repeats


def to_decibels(power: Floats | float) -> Floats:
    """Zero maps to −400 dB, which is below the rounding error of float64."""
    return 10 * np.log10(np.maximum(power, 1e-40))


def is_higher_better(measure: str) -> bool:
    return bool(re.search(r"(?<![a-z])acc(uracy)?(?![a-z])", measure.lower()))


def is_loss(measure: str) -> bool:
    return "loss" in measure.lower()


@dataclass(frozen=True)
class Curve:
    measure: str
    iterations: Ints
    bytes: Floats  # cumulative payload on all links, in one repeat
    seconds: Floats  # cumulative, for all repeats together, since they run concurrently
    values: Floats  # points × repeats; the MSD is linear here, and in decibels in `mean` and `band`

    @cached_property
    def mean(self) -> Floats:
        return self._convert_units(self.values.mean(axis=1))

    @cached_property
    def band(self) -> Floats:
        """The lower and upper `BAND_PERCENTILES`, as 2 × points."""
        return self._convert_units(np.percentile(self.values, BAND_PERCENTILES, axis=1).reshape(2, -1))

    def downsample_points(self, count: int = 150) -> Curve:
        """Keep `count` linearly spaced points and half as many geometric ones, to suit either axis scale."""
        last = self.iterations[-1]
        grid = np.concatenate([np.linspace(0, last, count), np.geomspace(1, max(last, 1), count // 2)])
        indices = np.unique(np.searchsorted(self.iterations, np.minimum(grid, last)))
        columns = (self.iterations, self.bytes, self.seconds, self.values)
        return Curve(self.measure, *(column[indices] for column in columns))

    def _convert_units(self, values: Floats) -> Floats:
        return to_decibels(values) if self.measure == MSD else values


def build_curves(history: History, metrics: Metrics, repeat_count: int, with_msd: bool) -> dict[str, Curve]:
    """The MSD if the optimum is known, then the `test_*` metrics, the losses, and the other metrics.

    `repeat_count` includes only the repeats whose ledgers were found.
    """
    curves = {}
    series = [(MSD, (history.iterations, history.msd))] if with_msd else []
    names = sorted(metrics, key=lambda name: (0 if name.startswith("test_") else 2 - is_loss(name), name))
    series += [(f"logged_{name}" if name == MSD else name, metrics[name]) for name in names]
    window_ends, payloads = np.append(0, history.iterations), np.append(0, history.payload_bytes)
    for measure, (iterations, values) in series:
        values = values[:, ~np.isnan(values).all(axis=0)]  # drops the repeats of missing hosts
        is_finite = np.isfinite(values).all(axis=1)
        if values.size and is_finite.any():
            points = iterations[is_finite]
            sent_bytes = np.interp(points, window_ends, payloads) / repeat_count
            seconds = np.interp(points, window_ends, np.append(0, history.seconds))
            curves[measure] = Curve(measure, points, sent_bytes, seconds, values[is_finite])
    return curves
