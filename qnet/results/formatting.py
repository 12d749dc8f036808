"""Formats numbers, names and table columns, for both the terminal and the HTML report."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

type Totals = dict[str, Any]  # one run's statistics, from `summary.compute_totals`

_EMPTY_CELL = "–"
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def escape_unprintable(text: object) -> str:
    """Escape control characters, so that a name cannot inject terminal sequences or line breaks."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def format_bytes(byte_count: float) -> str:
    """In decimal units, to three significant digits.

    >>> format_bytes(1_234_567)
    '1.23 MB'
    """
    rounded = float(f"{byte_count:.3g}")
    power = min((len(f"{rounded:.0f}") - 1) // 3, 5)
    return f"{rounded / 1000**power:g} {_BYTE_UNITS[power]}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds, threshold in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995)):
        if seconds >= threshold:
            return f"{seconds / unit_seconds:.3g} {unit}"
    return f"{seconds / 1e-3:.3g} ms"


def format_title(key: str) -> str:
    return "MSD (dB)" if key == "msd_db" else key.replace("_", " ")


def format_status(totals: Totals) -> str:
    return "running" if totals["running"] else str(totals["status"])


def format_wire_note(totals: Totals) -> str:
    """Why the wire bytes were not measured, or were measured on only some links. Empty otherwise."""
    return "not measured: " * (totals["measured_wire_bytes"] is None) + (totals["measured_wire_note"] or "")


@dataclass(frozen=True)
class Column:
    """A table column that shows one value of each run's totals."""

    path: tuple[str | int, ...]  # the keys and indices that lead to the value
    title: str
    short_title: str  # for tables that compare several runs
    format_value: Callable[[Any], str]

    def format_cell(self, totals: Totals) -> str:
        value: Any = totals
        for key in self.path:
            value = value.get(key) if isinstance(value, dict) else value and value[key]
        return _EMPTY_CELL if value is None else self.format_value(value)


WIRE_COLUMN = Column(
    (), "wire bytes", "wire", lambda x: f"{format_bytes(x['wire_bytes'])} {x['wire_bytes_source']}"
)


def select_columns(runs: Collection[Totals]) -> list[Column]:
    """The error, score and traffic columns for which at least one of `runs` has a value."""
    scores = {key: format_title(key) for run in runs for key in run["scores"] if key != "scored_estimates"}
    targets = [cost["target"] for cost in next(iter(runs)).get("to_accuracy", [])]
    suffix = "/repeat" if any(totals["repeats"] > 1 for totals in runs) else ""

    def format_cost(cost: dict[str, Any]) -> str:
        return "not reached" if cost["bytes"] is None else format_bytes(cost["bytes"]) + suffix

    columns = [
        Column(("converged",), "converged", "converged", _format_boolean),
        Column(("steady_msd_db",), "steady error (MSD)", "MSD", "{:.2f} dB".format),
        Column(("predicted_msd_db",), "closed form, uncompressed", "theory", "{:.2f} dB".format),
        *(Column(("scores", key), title, title, "{:.4g}".format) for key, title in scores.items()),
        Column(("payload_bytes",), "payload", "payload", format_bytes),
        Column(("setup_bytes",), "of that, before the loop", "setup", _format_nonzero_bytes),
        Column(("ideal_bits_per_component",), "bits per component, ideal", "ideal bits", _format_bits),
        Column(("bits_per_component",), "bits per component, sent", "sent bits", _format_bits),
        Column(("saving_over_float32",), "saving over float32", "vs float32", "{:,.1f}×".format),
    ]
    for index, target in enumerate(targets):
        columns += [Column(("to_accuracy", index), f"payload to reach {target}", f"to {target}", format_cost)]
    return _drop_empty_columns(columns, runs)


def select_posterior_columns(runs: Collection[Totals]) -> list[Column]:
    """The sampler diagnostics for which at least one of `runs` has a value."""
    specs: dict[str, tuple[str, str, Callable[[Any], str]]] = {
        "mixed": ("chains have mixed", "mixed", _format_boolean),
        "r_hat": ("largest R-hat", "R-hat", "{:.3f}".format),
        "ess": ("smallest effective sample size", "ESS", "{:,.0f}".format),
        "bytes_per_effective_sample": ("payload per effective sample", "payload/ESS", format_bytes),
        "accuracy": ("predictive accuracy", "accuracy", "{:.4f}".format),
        "ece": ("calibration error", "ECE", "{:.4f}".format),
        "hpd_error": ("HPD error", "HPD error", "{:.1e}".format),
        "variance_ratio": ("variance over the reference's", "variance ratio", "{:.3f}".format),
        "agreement": ("agreement", "agreement", "{:.4f}".format),
        "total_variation": ("total variation", "total variation", "{:.4f}".format),
    }
    return _drop_empty_columns([Column(("posterior", key), *spec) for key, spec in specs.items()], runs)


def _drop_empty_columns(columns: list[Column], runs: Collection[Totals]) -> list[Column]:
    return [column for column in columns if any(column.format_cell(run) != _EMPTY_CELL for run in runs)]


def _format_boolean(value: bool) -> str:
    return "yes" if value else "no"


def _format_nonzero_bytes(byte_count: int) -> str:
    return format_bytes(byte_count) if byte_count else _EMPTY_CELL


def _format_bits(bit_count: float) -> str:
    return f"{bit_count:.2f}" if bit_count >= 1 else f"{bit_count:.3g}"
