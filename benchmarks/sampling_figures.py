"""Generates the tables and plots of docs/sampling.md: python -m benchmarks.sampling_figures NAME DIR.

DIR is the output directory of topologies/qlsd-NAME.yaml. Prints the table and saves the plot in docs/figures.
"""

import sys
from typing import Any

from matplotlib.figure import Figure

import qnet
from benchmarks.commands import ROOT
from benchmarks.harness import print_table
from qnet.report.posterior import plot_calibration
from qnet.results.posterior.draws import get_draws
from qnet.results.result import Result

# Metric name: (column header, format specification).
COLUMNS = {
    "variance_inflation": ("Variance / exact", ".3f"),
    "hpd_error": ("HPD error", ".1e"),
    "variance_ratio": ("Variance / reference", ".4f"),
    "accuracy": ("Accuracy", ".1%"),
    "agreement": ("Agreement", ".3f"),
    "total_variation": ("Total variation", ".3f"),
    "ece": ("ECE", ".3f"),
    "r_hat": ("R-hat", ".2f"),
    "megabytes": ("MB", ",.0f"),
    "bits_up": ("Bits up", ".2f"),
    "bits_down": ("Bits down", ".2f"),
    "uplink_saving": ("Saving, uplink", ".1f"),
    "saving": ("Saving, both", ".2f"),
}
TABLE_COLUMNS = {
    "toy": ["variance_inflation", "r_hat", "bits_up", "uplink_saving", "saving"],
    "softmax": ["hpd_error", "variance_ratio", "r_hat", "bits_up", "bits_down", "uplink_saving", "saving"],
    "mnist": [
        "hpd_error",
        "variance_ratio",
        "agreement",
        "r_hat",
        "megabytes",
        "bits_up",
        "bits_down",
        "saving",
    ],
    "bnn": ["accuracy", "agreement", "total_variation", "ece", "r_hat", "megabytes"],
}
Table = dict[str, dict[str, Any]]  # metrics by case name


def compute_metrics(result: Result, reference: Result | None) -> dict[str, Any]:
    metrics = result.diagnostics(reference) | {"megabytes": result.payload_bytes / 1e6}
    if result.experiment["problem"]["kind"] == "gaussian" and (target := get_draws(result).target):
        variance = result.samples.var(axis=(0, 1)).mean()  # the exact value is 1 / row count
        metrics["variance_inflation"] = variance * target.row_count
    if result.payload_bytes:
        is_downlink = result.manifest["links"][:, 0] == 0
        component_count = is_downlink.sum() * result.dims[0] * result.iterations * result.repeats
        for name, links in (("bits_up", ~is_downlink), ("bits_down", is_downlink)):
            metrics[name] = 8 * result.link_traffic[1, links].sum() / component_count
        metrics["uplink_saving"] = 32 / metrics["bits_up"]
        metrics["saving"] = result.summary()["saving_over_float32"]
    return metrics


def format_cells(row: dict[str, Any], column_keys: list[str]) -> list[str]:
    return ["" if row.get(key) is None else format(row[key], COLUMNS[key][1]) for key in column_keys]


def plot_variance_against_bits(table: Table) -> Figure:
    figure = Figure((7, 3.2), layout="constrained")
    axes = figure.subplots()
    for kind, style in (("qlsd", "o-"), ("qlsd-star", "s-"), ("qlsd-plus", "x--")):
        rows = [row for name, row in table.items() if name.startswith(f"{kind},")]
        uplink_bits = [row["bits_up"] for row in rows]
        axes.plot(uplink_bits, [row["variance_inflation"] for row in rows], style, label=kind)
    axes.set(xlabel="bits a component on the uplink (s = 2⁴, 2⁸, 2¹⁶)", ylabel="variance / exact variance")
    axes.legend(frameon=False)
    return figure


def plot_error_against_saving(table: Table) -> Figure:
    figure = Figure((7, 3.2), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log", "xmargin": 0.25, "ymargin": 0.15})
    for name, row in table.items():
        if row["hpd_error"] and "saving" in row:
            axes.plot(*(point := (row["saving"], row["hpd_error"])), "o", color="C0")
            axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
    axes.set(xlabel="saving over float32, both directions together", ylabel="99% HPD error")
    return figure


def main(name: str, run_directory: str) -> None:
    results: Any = qnet.load(run_directory)
    reference = results.get("reference", results.get("hmc"))
    table = {case: compute_metrics(result, reference) for case, result in results.items()}
    column_keys = TABLE_COLUMNS[name]
    header = ["Case", *(COLUMNS[key][0] for key in column_keys)]
    print_table(header, ([case, *format_cells(row, column_keys)] for case, row in table.items()))
    plot_functions = {
        "toy": lambda: plot_variance_against_bits(table),
        "softmax": lambda: plot_error_against_saving(table),
        "bnn": lambda: plot_calibration([get_draws(result) for result in results.values()]),
    }
    if name in plot_functions:
        plot_functions[name]().savefig(ROOT / "docs" / "figures" / f"qlsd-{name}.png", dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
