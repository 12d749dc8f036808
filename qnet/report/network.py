"""Plots the graph, with each link colored by its payload."""

from functools import lru_cache

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from qnet.core.arrays import Floats, Ints
from qnet.report.plotting import shorten_label, use_report_style
from qnet.results.result import Result

_MAX_POSITIONED_AGENTS = 2000  # if the graph has positions
_MAX_LAYOUT_AGENTS = 200  # if a layout must be computed
_MAX_LINKS = 5000
_MAX_LABELS = 60
_LABEL_BOX = {"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.8}
_COLORMAP = ListedColormap(colormaps["plasma"](np.linspace(0, 0.85, 16)))


@use_report_style()
def plot_traffic(result: Result) -> Figure:
    """Each half of a link's line shows the payload that the agent at its end sent."""
    agents, agent_count = _select_agents(result), len(result.labels)
    node_indices = np.full(agent_count, -1)
    node_indices[agents] = np.arange(len(agents))
    links, positions = node_indices[result.manifest["links"]], result.manifest["positions"]
    is_visible = (links >= 0).all(axis=1)
    links, payloads = links[is_visible], result.link_traffic[1, is_visible]
    if positions is None:
        xy = _compute_layout(len(agents), links.tobytes())
    else:
        xy = positions[agents].astype(float)

    figure = Figure((4.4, 3.7))
    axes = figure.subplots(subplot_kw={"aspect": "equal", "adjustable": "datalim"})
    axes.set_axis_off()
    if len(agents) < agent_count:
        axes.set_title(f"The {len(agents):,} of {agent_count:,} agents nearest the busiest link")
    _draw_links(figure, xy[links], payloads)
    labels = [shorten_label(result.labels[agent], 16) for agent in agents if len(agents) <= _MAX_LABELS]
    labels_fit_nodes = bool(labels) and max(map(len, labels)) <= 2
    area = 110 if labels_fit_nodes else min(20, 1500 / len(agents))
    axes.scatter(xy[:, 0], xy[:, 1], s=area, c="white", edgecolors="0.2", linewidths=0.5, zorder=3)
    offset, box = ((0, -0.4), None) if labels_fit_nodes else ((0, 7), _LABEL_BOX)
    for label, point in zip(labels, xy, strict=False):
        axes.annotate(
            label, point, offset, textcoords="offset points", ha="center", va="center", size=5.5, bbox=box
        )
    axes.margins(0.05 if labels_fit_nodes else 0.09)
    return figure


def _draw_links(figure: Figure, segments: Floats, payloads: Ints) -> None:
    """`segments` is links × 2 × (x, y). Links of one color form one path, which keeps the files small."""
    axes, max_payload = figure.axes[0], int(payloads.max(initial=1))
    # Grey full-length lines keep one-way links and links without traffic visible.
    axes.plot(*_join_segments(segments), color="0.85", lw=0.4)
    halves = np.stack([segments[:, 0], segments.mean(axis=1)], axis=1)[payloads > 0]
    if not len(payloads := payloads[payloads > 0]):
        return
    scale = ScalarMappable(Normalize(min(float(payloads.min()), 0.9 * max_payload), max_payload), _COLORMAP)
    bins = np.minimum(np.asarray(scale.norm(payloads)) * _COLORMAP.N, _COLORMAP.N - 1).astype(int)
    max_width = np.clip(22 / np.sqrt(len(segments)), 0.5, 3)
    for index in np.unique(bins):
        width = (0.3 + 0.7 * payloads[bins == index].mean() / max_payload) * max_width
        x, y = _join_segments(halves[bins == index])
        axes.plot(x, y, color=_COLORMAP(index), lw=width, solid_capstyle="butt")
    ticks, label = MaxNLocator(5, integer=True), "payload sent on the link"
    figure.colorbar(scale, ax=axes, shrink=0.6, aspect=25, format=EngFormatter("B"), ticks=ticks, label=label)


def _join_segments(segments: Floats) -> Floats:
    """The x and y arrays of one path, in which NaN separates the segments."""
    return np.pad(segments, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2).T


def _select_agents(result: Result) -> Ints:
    """All agents or, above the agent or link limit, those fewest hops from the busiest link."""
    links, count = result.manifest["links"], len(result.labels)
    max_agents = _MAX_LAYOUT_AGENTS if result.manifest["positions"] is None else _MAX_POSITIONED_AGENTS
    if count <= max_agents and len(links) <= _MAX_LINKS:
        return np.arange(count)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count)).tocsr()
    order = breadth_first_order(graph, links[result.link_traffic[1].argmax(), 0], False, False)
    # The number of links within each prefix of `order`.
    link_counts = np.cumsum(np.bincount(np.argsort(order)[links].max(axis=1), minlength=count))
    return np.sort(order[: min(max_agents, np.searchsorted(link_counts, _MAX_LINKS, side="right"))])


@lru_cache(maxsize=4)  # the cases of a sweep usually share their graph
def _compute_layout(node_count: int, links: bytes) -> Floats:
    import networkx as nx

    graph = nx.empty_graph(node_count)
    graph.add_edges_from(np.frombuffer(links, np.int64).reshape(-1, 2).tolist())
    return np.array(list(nx.kamada_kawai_layout(graph).values()))
