"""Renders the report as one self-contained HTML page without scripts."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from qnet.core.errors import format_list
from qnet.report.plotting import choose_colors
from qnet.results import formatting
from qnet.results.comparison import Comparison
from qnet.results.curves import BAND_PERCENTILES
from qnet.results.result import Result
from qnet.results.summary import compute_rank_totals

# Limits for the page, divided among its runs. The CSV files are never truncated.
_MAX_TABLE_ROWS = 1000
_MAX_YAML_LENGTH = 200_000

_ENVIRONMENT = Environment(
    loader=PackageLoader("qnet.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "format_bytes": formatting.format_bytes,
    "format_duration": formatting.format_duration,
    "format_title": formatting.format_title,
    "format_status": formatting.format_status,
    "format_wire_note": formatting.format_wire_note,
    "escape_unprintable": formatting.escape_unprintable,
    "format_list": format_list,
    "format_count": "{:,}".format,
}


@dataclass(frozen=True)
class Plot:
    section: str  # of the page
    topic: str
    run_name: str | None  # None if it shows all runs
    file_stem: str
    svg_base64: str


def render_page(comparison: Comparison, plots: list[Plot], csv_names: list[str]) -> str:
    count, totals = len(comparison.runs), comparison.totals
    runs = [
        {"name": name, "color": color, "totals": totals[name], **_build_run_context(result, count)}
        for (name, result), color in zip(comparison.runs.items(), choose_colors(count), strict=True)
    ]
    directory_names = format_list((path.resolve().name for path in comparison.paths), 4)
    return _ENVIRONMENT.get_template("page.html").render(
        title=runs[0]["name"] if count == 1 else directory_names,
        comparison=comparison,
        runs=runs,
        columns=formatting.select_columns(totals.values()),
        posterior_columns=formatting.select_posterior_columns(totals.values()),
        plots=plots,
        csv_names=csv_names,
        percentiles=BAND_PERCENTILES,
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def _build_run_context(result: Result, run_count: int) -> dict[str, Any]:
    """The variables of run.html, limited to this run's share of the page."""
    max_rows, labels, manifest = max(10, _MAX_TABLE_ROWS // run_count), result.labels, result.manifest
    ranks = compute_rank_totals(result)
    busiest_ranks = sorted(ranks, key=lambda rank: rank["waiting_seconds"] - rank["loop_seconds"])[:max_rows]
    link_order = np.argsort(-result.link_traffic[1], kind="stable")
    busiest_links = np.c_[manifest["links"], result.link_traffic.T][link_order[:max_rows]].tolist()
    return {
        "result": result,
        "standard_error_db": _compute_standard_error_db(result),
        "links": [(labels[sender], labels[receiver], *counts) for sender, receiver, *counts in busiest_links],
        "ranks": sorted(busiest_ranks, key=lambda rank: rank["rank"]),
        "rank_count": len(ranks),
        "hosts": list(dict.fromkeys(rank["host"] for rank in ranks)),
        "mpi": sorted({rank["mpi"] for rank in ranks if rank["mpi"]}),
        "yaml": _truncate_yaml(manifest["yaml"], _MAX_YAML_LENGTH // run_count + 2000),
    }


def _truncate_yaml(yaml: str, max_length: int) -> str:
    """Truncates each top-level section separately, so that a long inline array hides no later section."""
    sections = re.split(r"(?m)^(?=\w)", yaml)
    limit = max_length if len(yaml) <= max_length else max_length // len(sections)
    ellipsis = " …\n  # the rest is in experiment.yaml\n"
    return "".join(section if len(section) <= limit else section[:limit] + ellipsis for section in sections)


def _compute_standard_error_db(result: Result) -> float | None:
    """The standard error of the steady MSD, from its variance over repeats."""
    msd = result.history.steady_msd[np.isfinite(result.history.steady_msd)]
    if len(msd) < 2 or not msd.any():
        return None
    return float(10 / np.log(10) * np.std(msd / msd.mean(), ddof=1) / np.sqrt(len(msd)))
