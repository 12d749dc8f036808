"""The `graph:` section, and its kinds for user-supplied graphs: inline edges, a file, or positions."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from qnet.core.kinds import Count, FilePath, Kind, Positive
from qnet.files.arrays import ArraySource
from qnet.files.table_source import TableLayout
from qnet.network.assembly import RawGraph, assemble_graph, index_endpoints
from qnet.network.graph import Graph

_GENERATORS = (
    "ring complete star path grid torus hypercube exponential "
    "geometric erdos-renyi small-world scale-free random-regular"
)


class Topology(Kind):
    family: ClassVar[str] = "graph"
    builtin: ClassVar[dict[str, str]] = {
        name: f"qnet.network.topology:{name.title()}" for name in ("edges", "file", "positions")
    } | {name: f"qnet.network.generators:{name.title().replace('-', '')}" for name in _GENERATORS.split()}

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str | None:
        return next((kind for kind in ("file", "edges", "positions") if kind in keys), None)

    @model_validator(mode="wrap")
    @classmethod
    def _accept_networkx(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        return validate(_convert_networkx(value) if hasattr(value, "is_multigraph") else value)

    def build(self) -> Graph:
        """Return the connected graph that these settings describe.

        >>> Topology.model_validate({"edges": [["n10", "n2"], ["n2", 5]]}).build().labels
        ['5', 'n2', 'n10']
        """
        raise NotImplementedError


def _convert_networkx(graph: Any) -> dict[str, Any]:
    """Convert a NetworkX graph to the settings of `Edges`, sorted so that insertion order has no effect."""
    if len(set(map(str, graph))) < len(graph):
        raise ValueError("two nodes have the same label, as 1 and '1' do; rename one")
    edges = [[str(tail), str(head), weight] for tail, head, weight in graph.edges(data="weight", default=1)]
    edges += [[str(node), str(node), 1] for node, degree in graph.degree if not degree]  # isolated nodes
    if not graph.is_directed():
        edges = [[*sorted(endpoints), weight] for *endpoints, weight in edges]
    directed = graph.is_directed() and not all(graph.has_edge(head, tail) for tail, head in graph.edges())
    return {"edges": sorted(edges, key=lambda edge: edge[:2]), "directed": directed}


def _validate_edge(value: Any) -> list[Any]:
    edge = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(edge, list | tuple) or len(edge) not in (2, 3):
        raise ValueError("an edge must be [from, to] or [from, to, weight]")
    edge = [item.item() if isinstance(item, np.generic) else item for item in edge]
    if any(item is None or item == "" or isinstance(item, bool | list | tuple | dict) for item in edge[:2]):
        raise ValueError("a label must be a string or a number; put true, false and null in quotes")
    if len(edge) == 3 and (type(edge[2]) not in (int, float) or not 0 <= edge[2] < inf):
        raise ValueError(f"the weight {edge[2]!r} is not a finite non-negative number")
    return [label if type(label) is int else str(label) for label in edge[:2]] + list(edge[2:])


class Edges(Topology):
    """Links listed inline in the experiment."""

    kind: str = "edges"
    edges: Annotated[list[Annotated[list[Any], BeforeValidator(_validate_edge)]], Field(min_length=1)]
    """Each is [from, to] or [from, to, weight]."""
    directed: bool = False
    """Whether a link carries messages in one direction only."""

    def build(self) -> Graph:
        endpoints = [str(label) for edge in self.edges for label in edge[:2]]
        weights = np.array([edge[2] if len(edge) == 3 else 1 for edge in self.edges], float)
        raw = replace(index_endpoints(endpoints, weights), directed=self.directed)
        return assemble_graph(raw, "graph.edges")


class File(Topology, TableLayout):
    """Links from a file: an edge list, a table, a matrix, GML, GraphML, GEXF, Pajek or JSON."""

    kind: str = "file"
    file: FilePath
    """The graph file."""
    format: Literal["edges", "adjacency", "gml", "graphml", "gexf", "json"] | None = None
    """The file format. By default it is inferred from the extension and the content."""
    weight: str | None = None
    """The column, attribute or MATLAB variable that holds link weights. By default `weight`."""
    directed: bool | None = None
    """Whether a link carries messages in one direction only. By default, as the file declares."""

    def build(self) -> Graph:
        from qnet.network.formats import read_graph

        raw = read_graph(self.describe_table(self.file), self.format, self.weight)
        if self.directed is not None:
            raw = replace(raw, directed=self.directed)
        remedy = "add links between them" + (", or set directed: false" if raw.directed else "")
        if self.header is None and np.isin(raw.edges, raw.edges[:1]).sum() == 2 < raw.edges.size:
            remedy += ", or set header: true if the first row names the columns"
        return assemble_graph(raw, self.file, remedy)


class Positions(Topology):
    """Agents at specified positions, linked within a radius or to their nearest neighbours."""

    kind: str = "positions"
    positions: ArraySource
    """A row of coordinates for each agent. A table may have a column of labels, and lon and lat."""
    radius: Positive | None = None
    """Link agents that are at most this far apart (in km, for lon and lat)."""
    neighbours: Count | None = None
    """Link each agent to this many nearest agents, in both directions."""

    @model_validator(mode="after")
    def _check_link_rule(self) -> Self:
        if (self.radius is None) == (self.neighbours is None):
            raise ValueError("set either 'radius' or 'neighbours' with 'positions'")
        return self

    def build(self) -> Graph:
        from qnet.network.geometry import find_nearest_edges, find_radius_edges, read_positions

        labels, points, plot_positions = read_positions(self.positions)
        if self.radius:
            edges, remedy = find_radius_edges(points, self.radius), "increase graph.radius"
        else:
            edges, remedy = find_nearest_edges(points, self.neighbours or 1), "increase graph.neighbours"
        return assemble_graph(RawGraph(labels, edges, positions=plot_positions), "graph.positions", remedy)
