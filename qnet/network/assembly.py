"""Converts the edges that a reader or generator produces into a validated `Graph`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError, format_list
from qnet.files.labels import index_labels, normalize_label
from qnet.network.graph import Graph, check_agent_count, check_edge_count

_DECIMAL = re.compile(r"-?\d{1,100}(\.\d+)?([eE][+-]\d+)?")
_DIGITS = re.compile(r"(\d{1,100})")


@dataclass(frozen=True)
class RawGraph:
    """An unvalidated graph: it may be disconnected, and may have duplicate edges and self-loops."""

    labels: list[str]
    edges: Ints  # (from, to) pairs of indices into `labels`
    weights: Floats | None = None
    directed: bool = False
    positions: Floats | None = None


def index_endpoints(endpoints: Sequence[str], weights: Floats | None) -> RawGraph:
    """Build the graph whose edges join the labels `endpoints[0]` and `[1]`, `[2]` and `[3]`, and so on."""
    indices: dict[str, int] = {}
    edges = np.array([indices.setdefault(label, len(indices)) for label in endpoints], np.int64)
    if all(map(str.isascii, indices)):
        return RawGraph(list(indices), edges.reshape(-1, 2), weights)
    # A label's composed and decomposed Unicode forms are one agent. If only one form occurs, it is preserved.
    spellings: dict[str, str] = {}
    for label in indices:
        key = normalize_label(label)
        spellings[key] = key if key in spellings else label
    agent_indices = index_labels(spellings)
    agents = np.array([agent_indices[normalize_label(label)] for label in indices], np.int64)
    return RawGraph(list(spellings.values()), agents[edges].reshape(-1, 2), weights)


def parse_weight(value: Any, location: str, remedy: str = "") -> float:
    with suppress(TypeError, ValueError):
        if isfinite(weight := float(value)):
            return weight
    raise InputError(f"{location}: the weight '{value}' is not a finite number; write it like 1.5{remedy}")


def has_one_way_link(edges: Ints) -> bool:
    return not np.isin(edges @ [2**32, 1], edges @ [1, 2**32]).all()


def argsort_labels(labels: list[str]) -> list[int]:
    """Return the indices that sort `labels` in natural order, numbers before text: 2, 10, n2, n10."""

    def compute_sort_key(index: int) -> tuple[object, ...]:
        if _DECIMAL.fullmatch(label := labels[index]):
            return 0, float(label), label
        parts = _DIGITS.split(label.casefold())
        return 1, [int(part) if position % 2 else part for position, part in enumerate(parts)], label

    return sorted(range(len(labels)), key=compute_sort_key)


def assemble_graph(raw: RawGraph, source: str, remedy: str = "add links between them") -> Graph:
    """Sort the agents by label, simplify the edges, and check the size and connectivity."""
    check_agent_count(len(raw.labels), source)
    check_edge_count(len(raw.edges))
    return check_connected(simplify_graph(_reorder_agents(raw, argsort_labels(raw.labels))), source, remedy)


def move_centre_to_front(graph: Graph) -> Graph:
    """Move a star's centre to index 0, preserving the order of the others. Other graphs are unchanged."""
    if not (centre := graph.find_star_centre()):
        return graph
    raw = RawGraph(graph.labels, graph.links, graph.link_weights, graph.directed, graph.positions)
    return simplify_graph(_reorder_agents(raw, [centre, *range(centre), *range(centre + 1, graph.agents)]))


def _reorder_agents(raw: RawGraph, order: list[int]) -> RawGraph:
    labels = [raw.labels[agent] for agent in order]
    positions = None if raw.positions is None else raw.positions[order]
    return RawGraph(labels, np.argsort(order)[raw.edges], raw.weights, raw.directed, positions)


def simplify_graph(raw: RawGraph) -> Graph:
    """Drop self-loops and edges of weight 0, and merge duplicate links into one with the largest weight."""
    agent_count = len(raw.labels)
    weights = np.ones(len(raw.edges)) if raw.weights is None else raw.weights
    if (weights < 0).any():
        edge = " – ".join(raw.labels[agent] for agent in raw.edges[np.argmin(weights)])
        raise InputError(f"graph: the link {edge} has weight {weights.min():g}; weights cannot be negative")
    is_link = (raw.edges[:, 0] != raw.edges[:, 1]) & (weights > 0)
    (tails, heads), weights = raw.edges[is_link].astype(np.int64).T, weights[is_link]
    keys = tails * agent_count + heads
    if not raw.directed:
        keys, weights = np.concatenate([keys, heads * agent_count + tails]), np.tile(weights, 2)
    keys, link_indices = np.unique(keys, return_inverse=True)
    links, link_weights = np.column_stack(np.divmod(keys, agent_count)), np.zeros(len(keys))
    np.maximum.at(link_weights, link_indices, weights)
    return Graph(raw.labels, links, link_weights, raw.directed, raw.positions)


def describe_components(adjacency: Any, labels: list[str]) -> str | None:
    """List the strongly connected components, smallest first. Returns None if there is only one."""
    from scipy.sparse.csgraph import connected_components

    count, component_ids = connected_components(adjacency, connection="strong")
    if count == 1:
        return None
    order = np.argsort(np.bincount(component_ids), kind="stable")
    members = (format_list(labels[agent] for agent in np.flatnonzero(component_ids == k)) for k in order)
    return f"{count} components: " + format_list(("{" + text + "}" for text in members), 5)


def check_connected(graph: Graph, source: str, remedy: str) -> Graph:
    if components := describe_components(graph.build_adjacency(), graph.labels):
        cause = "is not strongly connected" if graph.directed else "is disconnected"
        raise InputError(f"{source}: the graph {cause}; it has {components}; {remedy}")
    return graph
