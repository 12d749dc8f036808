"""Prints summary tables in the terminal. Every `qnet run` does so, so it avoids Matplotlib and pandas."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from qnet.comm.environment import is_launched
from qnet.results import formatting
from qnet.results.formatting import Column, Totals, escape_unprintable, format_bytes
from qnet.results.loading import load_runs
from qnet.results.summary import Note, collect_notes, compute_totals

_COLORS = {"complete": "green", "failed": "red", "fault": "red", "note": "cyan"}
_MAX_WIDTH = 10_000  # so that Rich never truncates a cell; the terminal wraps long lines instead


def print_job_results(directory: Path, status: str) -> None:
    """The summary that `qnet run` prints for the results that it has just written to `directory`."""
    runs = load_runs([directory], is_fresh=True)
    if status == "complete" and any(result.missing_ranks for result in runs.values()):
        print(f"Complete. Each host has its own ranks' results in {directory}; give them all to qnet report")
        return
    totals = {name: compute_totals(result) for name, result in runs.items()}
    notes = collect_notes(totals)
    if any(result.is_sampler for result in runs.values()):
        notes.append(("note", "mixing of the chains is not checked here; run `qnet report` for diagnostics"))
    print_totals(totals, notes)
    print(f"Results are in {directory}; see them with: qnet report {directory}")


def print_totals(runs: Mapping[str, Totals], notes: list[Note]) -> None:
    # A launcher emulates a terminal even when its output is a file, so ranks print without color.
    color_system: Literal["auto"] | None = None if is_launched() else "auto"
    console = Console(width=_MAX_WIDTH, color_system=color_system, markup=False, emoji=False, highlight=False)
    if len(runs) == 1:
        console.print(_build_run_table(*runs.values()))
    else:
        columns = [*formatting.select_columns(runs.values()), formatting.WIRE_COLUMN]
        console.print(_build_comparison_table(runs, columns))
        if columns := formatting.select_posterior_columns(runs.values()):
            console.print("", _build_comparison_table(runs, columns), sep="\n")
    for severity, text in notes:
        prefix = f"{severity}: ", _COLORS.get(severity, "yellow")
        console.print(Text.assemble(prefix, escape_unprintable(text)))


def _build_run_table(totals: Totals) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(escape_unprintable(totals["name"]))
    table.add_column(_colorize_status(totals))
    done, planned = totals["iterations"], totals["planned_iterations"] or 0
    repeats = f" × {totals['repeats']:,} repeats" if totals["repeats"] > 1 else ""
    table.add_row("  agents", f"{totals['agents']:,}")
    table.add_row("  iterations", f"{done:,}" + (f" of {planned:,}" if done < planned else "") + repeats)
    for column in formatting.select_columns([totals]) + formatting.select_posterior_columns([totals]):
        table.add_row(f"  {escape_unprintable(column.title)}", column.format_cell(totals))
    table.add_row("  messages", f"{totals['messages']:,}")
    table.add_row("  MPI bytes", format_bytes(totals["mpi_bytes"]))
    if totals["broadcast_bytes"] is not None:
        table.add_row("  payload if broadcast", format_bytes(totals["broadcast_bytes"]))
    wire_note = f" ({formatting.format_wire_note(totals)})" if totals["measured_wire_note"] else ""
    wire_title = f"  wire bytes, {totals['wire_bytes_source']}"
    table.add_row(wire_title, format_bytes(totals["wire_bytes"]) + wire_note)
    table.add_row("  time in the loop", formatting.format_duration(totals["loop_seconds"]))
    return table


def _build_comparison_table(runs: Mapping[str, Totals], columns: list[Column]) -> Table:
    table = Table("run", "status", box=None, pad_edge=False)
    for column in columns:
        table.add_column(escape_unprintable(column.short_title), justify="right")
    for name, totals in runs.items():
        cells = (column.format_cell(totals) for column in columns)
        table.add_row(escape_unprintable(name), _colorize_status(totals), *cells)
    return table


def _colorize_status(totals: Totals) -> Text:
    return Text(formatting.format_status(totals), _COLORS.get(totals["status"], "yellow"))
