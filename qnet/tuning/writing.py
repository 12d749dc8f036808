"""Writes the tuned experiment as YAML with paths relative to that file, and the plot of the trials."""

import os
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from qnet.core.errors import InputError
from qnet.experiment.document import dump_yaml
from qnet.experiment.plan import Plan
from qnet.files.in_memory import find_in_memory_sources
from qnet.storage.filesystem import store_file, write_atomically
from qnet.storage.inputs import find_input_fault
from qnet.tuning.outcome import Tuning

_MAX_RELATIVE_GAP = 6  # in tolerances; plotting worse trials would compress the y-axis


def get_plot_path(out: Path) -> Path:
    return out.with_suffix(".png")


def check_output_path(out: Path, overwrite: bool) -> None:
    """Raise InputError before the search if `out` or its plot could not be written after it."""
    if os.path.isdir(out) or out.suffix == ".png":
        raise InputError(f"--out {out}: expected the name of a YAML file, such as tuned.yaml")
    for path in (out, get_plot_path(out)):
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists; choose another --out, or give --overwrite")
    ancestor = next(parent for parent in out.absolute().parents if os.path.exists(parent))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise InputError(f"--out {out}: {ancestor} is not a writable directory; choose another")


def write_tuning(tuning: Tuning, plan: Plan, out: Path) -> None:
    config, run = plan.experiment.dump_config() | tuning.tuned.scheme, plan.experiment.run
    config["run"] = run.model_dump(include=run.model_fields_set | {"iterations"}, exclude_none=True)
    heading = f"Tuned for the fewest {tuning.objective} bytes within {tuning.tolerance} of the original."
    comment = "".join(f"# {line}\n" for line in [heading, *repr(tuning).splitlines()])
    try:
        for source in find_in_memory_sources([plan.experiment])[0]:
            if find_input_fault(out.parent / source.name):
                store_file(out.parent / source.name, source.serialize())
        config = _make_paths_relative(config, set(plan.files), out.parent.resolve())
        store_file(out, (comment + dump_yaml(config)).encode())
        with write_atomically(get_plot_path(out)) as file:
            _plot_trials(tuning).savefig(file, format="png", dpi=150)
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}; choose another") from None


def _make_paths_relative(value: Any, files: set[str], base: Path, key: str = "") -> Any:
    """Validation made every path absolute. Those that share a directory with `base` become relative to it."""
    if isinstance(value, dict):
        return {name: _make_paths_relative(item, files, base, name) for name, item in value.items()}
    if not isinstance(value, str) or not os.path.isabs(value):
        return value
    is_path = value in files or value.rpartition(":")[0] in files or (key == "file" and ".." not in value)
    shares_ancestor = os.path.commonpath([value, base]) != base.anchor
    return os.path.relpath(value, base) if is_path and shares_ancestor else value


def _plot_trials(tuning: Tuning) -> Figure:
    """The accuracy gap against bytes, for every trial of the search."""
    tolerance, objective = tuning.tolerance, tuning.objective
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    series: dict[str, list[tuple[float, float]]] = {}
    for trial in tuning.trials[1:]:
        if trial.gap < _MAX_RELATIVE_GAP * tolerance.amount and trial.figures.get_bytes(objective):
            name = "float32" if trial.is_uncompressed else trial.scheme["algorithm"]["kind"]
            series.setdefault(name, []).append((trial.figures.get_bytes(objective), trial.gap))
    for name, points in series.items():
        byte_counts, gaps = zip(*points, strict=True)
        axes.scatter(byte_counts, gaps, s=12, alpha=0.55, linewidths=0, label=f"trials: {name}")
    for name, candidate, marker in (
        ("original", tuning.original, "o"),
        (f"tuned: {tuning.saving:,.1f}× fewer", tuning.tuned, "*"),
        ("best uncompressed", tuning.uncompressed, "s"),
    ):
        if candidate:
            point = max(candidate.figures.get_bytes(objective), 1), candidate.gap
            axes.plot(*point, marker, color="black", fillstyle="none", markersize=11, label=name)
    axes.axhline(tolerance.amount, color="black", linestyle="--", linewidth=0.8, label=f"limit: {tolerance}")
    metric = "Loss" if tolerance.metric == "loss" else "Steady MSD"
    x_label = "Payload of one run" if objective == "payload" else "Estimated bytes on the wire in one run"
    y_label = f"{metric} above the original's {tuning.original.figures.accuracy:.4g}"
    axes.set(xscale="log", xlabel=x_label, ylabel=f"{y_label} ({tolerance.unit.strip()})")
    axes.xaxis.set(major_formatter=EngFormatter("B"), minor_formatter=NullFormatter())
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
