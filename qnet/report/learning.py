"""Plots the MSD, a loss or an accuracy against iterations, bytes and time."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from qnet.report.plotting import MAX_LEGEND_RUNS, PAGE_WIDTH, choose_colors, shorten_label, use_report_style
from qnet.results.accuracy import AccuracyTarget
from qnet.results.curves import MSD, Curve
from qnet.results.formatting import format_title
from qnet.results.result import Result

_X_AXES = {  # by attribute of `Curve`: the label and the unit
    "iterations": ("iteration", ""),
    "bytes": ("payload sent in one repeat", "B"),
    "seconds": ("time in the loop", "s"),
}


@use_report_style()
def learning_curves(
    runs: Mapping[str, Result],
    measure: str = MSD,
    against: Sequence[str] = tuple(_X_AXES),
    targets: Sequence[AccuracyTarget] = (),
) -> Figure:
    """One panel for each x-axis in `against`, with each run's mean over repeats and its percentile band.

    >>> import qnet, tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = qnet.run({"graph": {"kind": "ring", "agents": 3}, "problem": "regression"}, out)
    >>> learning_curves({"ring": result}, against=["bytes"]).axes[0].get_xlabel()
    'payload sent in one repeat'
    """
    is_detailed = len(runs) <= MAX_LEGEND_RUNS  # otherwise: thin rasterized lines, no bands or names
    colors = dict(zip(runs, choose_colors(len(runs)), strict=True))
    runs = {name: result for name, result in runs.items() if measure in result.curves}
    curves = {name: result.curves[measure].downsample_points() for name, result in runs.items()}
    figure, line_width = Figure(), 1.1 if is_detailed else 0.6
    panels = figure.subplots(1, len(against), sharey=True, squeeze=False)[0]
    panels[0].set_ylabel(shorten_label(format_title(measure), 36))
    run_handles = {name: Line2D([], [], color=colors[name]) for name in curves if is_detailed}
    guide_handles = {}
    for axes, x_name in zip(panels, against, strict=True):
        for name, curve in curves.items():
            x, color, marker = getattr(curve, x_name), colors[name], "." if len(curve.iterations) < 4 else ""
            axes.plot(x, curve.mean, color=color, marker=marker, lw=line_width, rasterized=not is_detailed)
            if is_detailed and curve.values.shape[1] > 1 and x[-1] > 0:  # a logarithmic axis cannot show 0
                axes.fill_between(x, *curve.band, color=color, alpha=0.18, lw=0)
            predicted_msd = runs[name].manifest["predicted_msd_db"]
            if is_detailed and measure == MSD and predicted_msd is not None:
                axes.axhline(predicted_msd, color=color, ls=":", lw=0.9)
                guide_handles["closed form, uncompressed"] = Line2D([], [], color="0.3", ls=":")
        for level in (target.level for target in targets if target.measure == measure):
            guide_handles["chosen accuracy"] = axes.axhline(level, color="0.45", ls=(0, (6, 3)), lw=0.6)
        _configure_x_axis(axes, x_name, list(curves.values()))
    # Failed runs do not set the y-limits, since a diverged curve would flatten the others.
    means = [curve.mean for name, curve in curves.items() if runs[name].status != "failed"]
    if 0 < len(means) < len(curves):
        values = np.concatenate(means)
        margin = 0.15 * (np.ptp(values) or 1)
        panels[0].set_ylim(float(values.min() - margin), float(values.max() + margin))
    _add_legend(figure, [*run_handles.items(), *guide_handles.items()])
    return figure


def _configure_x_axis(axes: Axes, x_name: str, curves: list[Curve]) -> None:
    """The scale is logarithmic if some curve would end within the first fifth of a linear axis."""
    label, unit = _X_AXES[x_name]
    ends = [end for curve in curves if (end := getattr(curve, x_name)[-1]) > 0]
    if ends and max(ends) > 5 * min(ends):
        axes.set_xscale("log", nonpositive="mask")
        axes.set_xlim(left=max(min(ends) / 200, axes.get_xlim()[0]))
        axes.xaxis.get_major_locator().set_params(numticks=4)  # type: ignore[call-arg]
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=x_name != "seconds"))
    axes.xaxis.set_major_formatter(EngFormatter(unit, sep=" " if unit else ""))
    axes.set_xlabel(label)
    axes.grid(True)


def _add_legend(figure: Figure, entries: list[tuple[str, Line2D]]) -> None:
    """Also sizes the figure, so that the panels' height does not depend on the legend's row count."""
    width = PAGE_WIDTH if len(figure.axes) > 1 else 3.5
    labels = [shorten_label(name, 56) for name, _ in entries]
    column_count = max(1, int(width / (0.55 + 0.058 * max(map(len, labels), default=0))))
    if entries:
        figure.legend([line for _, line in entries], labels, loc="outside lower center", ncols=column_count)
    figure.set_size_inches(width, 2.4 + 0.16 * -(-len(entries) // column_count))
