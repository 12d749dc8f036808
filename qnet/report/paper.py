"""Plots Figure 1 of Nassif et al.: the link matrix, and learning curves labelled with measured bits."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qnet.core.errors import InputError
from qnet.report.plotting import PAGE_WIDTH, choose_colors, use_report_style
from qnet.results.curves import MSD
from qnet.results.result import Result
from qnet.results.summary import compute_totals


@use_report_style()
def plot_paper_figure(runs: Mapping[str, Result]) -> Figure:
    """One color for each `algorithm.step` (μ); solid if `quantizer.omega` (ω) is 0, and dashed otherwise."""
    results = [result for result in runs.values() if MSD in result.curves and result.payload_bytes]
    if not results:
        raise InputError("--paper plots the MSD, which none of these runs has recorded; omit it")
    figure = Figure((PAGE_WIDTH, 3.1))
    matrix_axes, axes = figure.subplots(1, 2, width_ratios=(1, 1.9))
    _draw_link_matrix(matrix_axes, results[0])

    steps = list(dict.fromkeys(result.experiment["algorithm"].get("step") for result in results))
    colors = dict(zip(steps, choose_colors(len(steps)), strict=True))
    for result in results:
        curve, totals = result.curves[MSD].downsample_points(), compute_totals(result)
        color = colors[result.experiment["algorithm"].get("step")]
        line_style = "--" if result.experiment["quantizer"].get("omega") else "-"
        axes.plot(curve.iterations, curve.mean, color=color, ls=line_style)
        label = f"{totals['ideal_bits_per_component']:.2f} bits ({totals['bits_per_component']:.2f} sent)"
        # The label goes in the right margin, where no curve crosses it.
        x, y = curve.iterations[-1], result.steady_msd_db or 0
        arrow = {"arrowstyle": "-", "color": color, "ls": ":", "lw": 0.5}
        style = {"arrowprops": arrow, "va": "center", "color": color, "size": 7}
        axes.annotate(label, (x, y), (1.02, y), textcoords=axes.get_yaxis_transform(), **style)
    x_max = max(result.iterations for result in results)
    axes.set(xscale="log", xlim=(max(1, x_max / 2000), x_max), xlabel="iteration", ylabel="MSD (dB)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(True)
    handles = {f"μ = {step}": Line2D([], [], color=color) for step, color in colors.items()}
    handles |= {"ω = 0": Line2D([], [], color="0.2"), "ω ≠ 0": Line2D([], [], color="0.2", ls="--")}
    axes.legend(handles.values(), handles, loc="lower left", frameon=True, edgecolor="none", framealpha=1)
    axes.set_title("Learning curves, with bits per component")
    return figure


def _draw_link_matrix(axes: Axes, result: Result) -> None:
    count, links = len(result.labels), result.manifest["links"]
    marker_size = max(0.8 * 120 / count, 0.3)  # in points
    axes.plot(*links.T, "s", color="0.15", ms=marker_size, mew=0, rasterized=len(links) > 5000)
    axes.set(xlim=(-1, count), ylim=(count, -1), aspect="equal", xlabel="agent", ylabel="agent")
    axes.set_title("Link matrix")
    axes.spines[:].set_visible(True)
