"""Accuracy targets, and the iterations, bytes and seconds that a run needed to reach one."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnet.core.errors import InputError, format_list, format_suggestion
from qnet.results.curves import MSD, is_higher_better, is_loss, to_decibels
from qnet.results.formatting import format_title
from qnet.results.recording import Recording


@dataclass(frozen=True)
class AccuracyTarget:
    measure: str  # a key of `Recording.curves`
    level: float  # in decibels for the MSD

    def __str__(self) -> str:
        is_msd = self.measure == MSD
        return f"{self.level:.4g} dB" if is_msd else f"{format_title(self.measure)} {self.level:g}"

    def compute_cost(self, result: Recording) -> dict[str, Any]:
        """`iteration`, `bytes` and `seconds` when the mean over repeats first reached `level`, or None."""
        cost = {"target": str(self), **vars(self), "iteration": None, "bytes": None, "seconds": None}
        if curve := result.curves.get(self.measure):
            reached = curve.mean >= self.level if is_higher_better(self.measure) else curve.mean <= self.level
            if reached.any():
                index = reached.argmax()
                cost["iteration"], cost["bytes"] = int(curve.iterations[index]), round(curve.bytes[index])
                cost["seconds"] = float(curve.seconds[index])
        return cost


def list_measures(runs: Collection[Recording]) -> list[str]:
    return list(dict.fromkeys(measure for result in runs for measure in result.curves))


def parse_target(text: str, measures: list[str]) -> AccuracyTarget:
    """Parse `-30dB`, `85%`, `test_loss=0.5`, or a bare number that fits only one of `measures`.

    >>> parse_target("85%", ["msd_db", "test_accuracy"])
    AccuracyTarget(measure='test_accuracy', level=0.85)
    """
    option = f"--accuracy {text}"
    name, _, value = text.lower().replace("−", "-").replace(" ", "").rpartition("=")
    unit = next((unit for unit in ("db", "%") if value.endswith(unit)), "")
    try:
        level = float(value.removesuffix(unit)) / (100 if unit == "%" else 1)
    except ValueError:
        level = math.nan
    if not math.isfinite(level):
        raise InputError(f"{option}: expected a level such as -30dB, 85% or test_loss=0.5")
    if not measures:
        return AccuracyTarget(MSD, level)  # no curve is recorded yet, so no target is reached
    in_decibels = unit == "db" or name == MSD or (level < 0 and MSD in measures)
    if name:
        matches = (measure for measure in measures if measure.lower().replace(" ", "") == name)
        measure = next(matches, MSD if name == "msd" else name)
    elif unit == "%":
        measure = next(filter(is_higher_better, measures), "test_accuracy")
    elif in_decibels or len(measures) == 1:
        measure = MSD if in_decibels else measures[0]
    else:
        example = f"{measures[-1]}={value}"
        raise InputError(f"{option} could mean any of {format_list(measures)}; name one, as in {example}")
    if measure not in measures:
        raise InputError(f"{option}: '{measure}' was not recorded; {format_suggestion(measure, measures)}")
    return AccuracyTarget(measure, float(to_decibels(level)) if measure == MSD and not in_decibels else level)


def choose_default_targets(runs: Collection[Recording]) -> list[AccuracyTarget]:
    """At most one target: a rounded level of the first measure that every non-failed learning run reaches."""
    runs = [result for result in runs if result.status != "failed" and not result.is_sampler]
    for measure in list_measures(runs)[:1]:
        runs = [result for result in runs if measure in result.curves]
        if measure == MSD:
            return _choose_msd_targets(runs)
        if not (is_loss(measure) or is_higher_better(measure)):
            return []
        sign = -1 if is_higher_better(measure) else 1
        worst = max(np.min(sign * result.curves[measure].mean) for result in runs)
        digits = 2 - math.floor(math.log10(abs(worst) or 1))
        return [AccuracyTarget(measure, sign * round(math.ceil(worst * 10**digits) / 10**digits, digits))]
    return []


def _choose_msd_targets(runs: Collection[Recording]) -> list[AccuracyTarget]:
    """A multiple of 1 dB, or else of 0.1 dB, below every initial MSD. Ignores runs whose MSD increased."""
    spans = [(run.curves[MSD].mean[0], run.steady_msd_db or run.curves[MSD].mean[-1]) for run in runs]
    spans = [(initial, final) for initial, final in spans if final < initial]
    for levels_per_db in (1, 10) if spans else ():
        level = math.ceil(max(final for _, final in spans) * levels_per_db + 1) / levels_per_db
        if level < min(initial for initial, _ in spans):
            return [AccuracyTarget(MSD, level)]
    return []
