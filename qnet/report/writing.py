"""Renders all files of a report and writes them to its directory."""

import re
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from qnet.core.errors import InputError
from qnet.report.csv_export import build_csv_files
from qnet.report.learning import learning_curves
from qnet.report.network import plot_traffic
from qnet.report.page import Plot, render_page
from qnet.report.paper import plot_paper_figure
from qnet.report.plotting import MAX_LEGEND_RUNS, render_figure, use_report_style
from qnet.report.posterior import plot_posterior
from qnet.results.comparison import Comparison
from qnet.storage.reports import write_report_files

_PAGE_NAME = "report.html"
_MAX_STEM_LENGTH = 50


def write_report(comparison: Comparison, directory: Path, paper: bool = False) -> tuple[Path, Path]:
    """Returns the paths of the page and of the main plot. `paper` adds the paper's Figure 1."""
    files, plots = build_csv_files(comparison), list[Plot]()
    csv_names, run_names = sorted(files), list(comparison.runs)
    with use_report_style():
        for section, topic, run_name, figure in _generate_figures(comparison, paper):
            suffix = f"-{run_names.index(run_name) + 1}" if run_name and len(run_names) > 1 else ""
            stem, contents = _choose_file_stem(topic + suffix, section, plots), render_figure(figure)
            plots.append(Plot(section, topic, run_name, stem, b64encode(contents.pop("svg")).decode()))
            files |= {f"{stem}.{extension}": content for extension, content in contents.items()}
    files[_PAGE_NAME] = render_page(comparison, plots, csv_names).encode()
    try:
        write_report_files(directory, files)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}; choose another --out") from None
    return directory / _PAGE_NAME, directory / f"{plots[0].file_stem}.png"


def _choose_file_stem(name: str, section: str, plots: list[Plot]) -> str:
    """A metric's name is any text. Stems differ in more than case, and `network` stays the traffic plot's."""
    stem = re.sub(r"[^\w-]+", "-", name)[:_MAX_STEM_LENGTH].strip("-") or "metric"
    if section == "learning" and stem.casefold().startswith("network"):
        stem = f"metric-{stem}"
    while stem.casefold() in {plot.file_stem.casefold() for plot in plots}:
        stem += f"-{len(plots)}"
    return stem


def _generate_figures(comparison: Comparison, paper: bool) -> Iterator[tuple[str, str, str | None, Figure]]:
    """Yields (section, topic, run name, figure), starting with the main figure."""
    runs = comparison.runs
    if paper:
        yield "paper", "figure-1", None, plot_paper_figure(runs)
    for measure in comparison.measures:
        yield "learning", measure, None, learning_curves(runs, measure, targets=comparison.targets)
    # In a large sweep, only the first run gets per-run plots.
    for name, result in list(runs.items())[: len(runs) if len(runs) <= MAX_LEGEND_RUNS else 1]:
        if result.is_sampler:
            figures = plot_posterior(result, comparison.reference, run_code=comparison.run_code)
            yield from (("posterior", topic, name, figure) for topic, figure in figures.items())
        yield "network", "network", name, plot_traffic(result)
