"""The `qnet report` command, which prints the summary of runs and writes their report."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qnet.core.errors import InputError


def report_results(
    paths: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, sweeps, or one run's hosts.")],
    as_json: Annotated[bool, Option("--json", help="Print one object, and write nothing.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Output directory (default: inside the first DIR).")
    ] = None,
    accuracy: Annotated[
        list[str] | None,
        Option(metavar="LEVEL", help="Count bytes up to -30dB, 85% or test_loss=0.5. Repeatable."),
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="DIR", help="A sampler's run to compare the draws with.")
    ] = None,
    run_code: Annotated[
        bool, Option("--run-code", help="Score draws even if that executes the experiment's Python code.")
    ] = False,
    paper: Annotated[bool, Option("--paper", help="Also plot Figure 1 of Nassif et al.")] = False,
) -> None:
    """Merge ledgers into a table, a page, plots and CSV files. Several runs are compared."""
    from qnet.results.comparison import Comparison

    if as_json and (out or paper):
        raise InputError("--json writes no files; omit either it, or --out and --paper")
    comparison = Comparison(paths, accuracy or [], reference, run_code)
    if as_json:
        print(json.dumps(comparison.build_summary()))
        return

    from qnet.results.terminal import print_totals

    print_totals(comparison.totals, comparison.notes)  # before the plots, which are slow

    from qnet.report.writing import write_report
    from qnet.storage.layout import REPORT

    # A comparison must not replace the first run's own report.
    is_comparison = len(paths) > 1 and any(len(run.directories) == 1 for run in comparison.runs.values())
    output_directory = out or paths[0] / ("comparison" if is_comparison else REPORT)
    page_path, plot_path = write_report(comparison, output_directory, paper)
    print(f"Page: {page_path}\nPlot: {plot_path}")
