"""Plots a sampler's traces and calibration."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from qnet.results.posterior.draws import Draws, get_draws, get_spaced_indices
from qnet.results.posterior.mixing import select_parameters
from qnet.results.result import Result

_MAX_CHAINS = 4
_MAX_POINTS = 500
_MIN_BIN_ROWS = 10  # the accuracy of a smaller bin is too noisy to plot


def plot_posterior(
    result: Result, reference: Result | None = None, *, run_code: bool = False
) -> dict[str, Figure]:
    """`traces` if there are draws, and `calibration` for a classifier with held-out rows."""
    draws = get_draws(result, run_code)
    figures = {"traces": plot_traces(draws)} if draws.values.size else {}
    if draws.predictions is not None:
        references = [] if reference is None else [draws.get_reference_draws(reference, run_code)]
        figures["calibration"] = plot_calibration([draws, *references])
    return figures


def plot_traces(draws: Draws) -> Figure:
    """The potential U, and the two parameters with the highest between- to within-chain variance."""
    traces = {} if draws.potentials is None else {"potential U": draws.potentials}
    traces |= {f"θ[{index}]": draws.values[:, :, index] for index in select_parameters(draws.values, 4)[:2]}
    figure = Figure((7, 0.6 + 1.4 * len(traces)), layout="constrained")
    panels = figure.subplots(len(traces), sharex=True, squeeze=False)[:, 0]
    for axes, (name, chains) in zip(panels, traces.items(), strict=True):
        indices = get_spaced_indices(chains.shape[1], _MAX_POINTS)
        draw_numbers = (indices + 1) * draws.values.shape[1] / chains.shape[1]
        axes.plot(draw_numbers, chains[:_MAX_CHAINS, indices].T, linewidth=0.7, alpha=0.8)
        axes.set_ylabel(name)
    panels[-1].set_xlabel("draw (one colour for each chain)")
    return figure


def plot_calibration(runs: Sequence[Draws]) -> Figure:
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="grey", linewidth=0.8)
    for run in runs:
        if predictions := run.predictions:
            mask = predictions.bin_counts >= min(_MIN_BIN_ROWS, int(predictions.bin_counts.max()))
            confidences, gaps = predictions.bin_confidences[mask], predictions.bin_gaps[mask]
            axes.plot(confidences, gaps, marker="o", markersize=3, label=run.name)
    axes.set(xlabel="confidence (largest probability)", ylabel="accuracy − confidence")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
