"""Reads GML, GraphML, GEXF, Pajek and node-link JSON with NetworkX, and guards against its misreadings."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import batched
from typing import Any
from xml.etree.ElementTree import fromstring

import networkx as nx
import numpy as np

from qnet.core.arrays import Floats
from qnet.core.errors import InputError, format_list, format_suggestion
from qnet.files.labels import normalize_label
from qnet.network.assembly import RawGraph, has_one_way_link, parse_weight
from qnet.network.graph import check_agent_count

_COORDINATE_NAMES = (("x", "y"), ("lon", "lat"), ("Longitude", "Latitude"))
_GML_TOKEN = re.compile(
    r'"[^"]*"|#.*|(?P<graph>\bgraph\s*\[)|\b(?P<key>label|name)\s+(?P<label>[+-]?[\d.][\w.+-]*)'
    r"|(?<![\w.])(?P<mantissa>\d+)(?P<exponent>[eE][+-]?\d+)"
)


def read_gml(text: str, path: str, weight: str | None) -> RawGraph:
    def repair_token(token: re.Match[str]) -> str:
        if token["graph"]:  # real files repeat links without declaring a multigraph
            return "graph [ multigraph 1 "
        if token["key"]:  # a label is text
            return f'{token["key"]} "{token["label"]}"'
        # NetworkX reads 1e-05 as the integer 1 and a key e.
        return f"{token['mantissa']}.0{token['exponent']}" if token["mantissa"] else token[0]

    return _convert_graph(nx.parse_gml(_GML_TOKEN.sub(repair_token, text), label=None), path, weight)


def read_xml(content: bytes, file_format: str, path: str, weight: str | None) -> RawGraph:
    root = fromstring(content)
    if len(graphs := root.findall(".//{*}graph")) > 1:
        name = graphs[1].get("id", "the second")
        cause = f"{path} has {len(graphs)} graphs, nested or consecutive, and qnet would not read '{name}'"
        raise InputError(f"{cause}; put all nodes and links in one <graph>")
    if file_format == "gexf" or root.tag.endswith("gexf"):
        graph = nx.read_gexf(io.BytesIO(content))
    else:
        graph = nx.read_graphml(io.BytesIO(content), force_multigraph=True)
    _check_declared_nodes(graph, (node.get("id") for node in root.iterfind(".//{*}node")), path)
    return _convert_graph(graph, path, weight)


def read_json(text: str, path: str, weight: str | None) -> RawGraph:
    data = json.loads(text, parse_float=str)  # so that 1.1 and 1.10 stay two labels
    keys = [key for key in ("edges", "links") if key in data]
    if len(keys) != 1 or "nodes" not in data:
        raise InputError(f"{path} is not node-link JSON; it needs the key 'nodes', and 'edges' or 'links'")
    graph = nx.node_link_graph(data | {"multigraph": True}, edges=keys[0])
    ids = (node.get("id", index) for index, node in enumerate(data["nodes"]))
    _check_declared_nodes(graph, map(_freeze_id, ids), path)
    return _convert_graph(graph, path, weight)


def _freeze_id(node: Any) -> Any:
    return tuple(map(_freeze_id, node)) if isinstance(node, list) else node


def read_pajek(text: str, path: str, weight: str | None) -> RawGraph:
    """Parse each section separately: NetworkX assigns all lines after *Edges or *Arcs to one section."""
    _, *parts = re.split(r"^\s*?(\*.*)", re.sub(r"^%.*", "", text, flags=re.M), flags=re.M)
    graph, vertices = nx.MultiDiGraph(), []
    for title, body in batched(parts, 2, strict=True):
        section, *arguments = title.lower().split()
        lines = [line.strip() for line in body.splitlines() if line.strip()]
        if section == "*vertices":
            check_agent_count(count := int(arguments[0]), path)
            ids = list(map(str, range(1, count + 1)))
            # Nodes are identified by number, since a label may be duplicated or omitted.
            vertices = [f"*vertices {count}", *(f"{node} {node}" for node in ids)]
            graph.add_nodes_from(ids)
            for line in (line for line in lines if len(line.split()) > 1):
                ((label, data),) = nx.parse_pajek(["*vertices 1", line]).nodes(data=True)
                graph.add_node(data["id"], label=label, x=data.get("x"), y=data.get("y"))
        elif section in ("*edges", "*arcs", "*matrix"):
            for fields in map(str.split, lines) if section != "*matrix" else ():
                parse_weight(fields[2] if len(fields) > 2 else 1, f"{path}, link {' – '.join(fields[:2])}")
            graph.add_edges_from(nx.parse_pajek([*vertices, section, *lines]).to_directed().edges(data=True))
        elif section != "*network":
            raise InputError(f"{path}: Pajek's {title.strip()} is unsupported; save links as *Edges or *Arcs")
    _check_declared_nodes(graph, (line.split()[0] for line in vertices[1:]), path)
    return _convert_graph(graph, path, weight)


def _check_declared_nodes(graph: Any, declared: Iterable[object], path: str) -> None:
    """Reject undeclared endpoints and duplicate ids, which NetworkX would silently add and merge."""
    counts = Counter(declared)
    if undeclared := [f"'{node}'" for node in graph if node not in counts]:
        cause = f"{path}: a link names the node {format_list(undeclared)}, which the file does not declare"
        raise InputError(f"{cause}; correct the link, or declare the node")
    if repeated := [f"'{node}'" for node, count in counts.items() if count > 1]:
        raise InputError(f"{path}: several nodes have the id {format_list(repeated)}; use unique ids")


def _convert_graph(graph: Any, path: str, weight: str | None) -> RawGraph:
    nodes = dict(graph.nodes(data=True))
    labels = [_get_label(node, data) for node, data in nodes.items()]
    counts = Counter(map(normalize_label, labels))
    for index, node in enumerate(nodes):
        if counts[normalize_label(labels[index])] > 1:
            labels[index] += f" ({node})"
    indices = {node: index for index, node in enumerate(nodes)}
    edges, weights, attributes = [], [], set()
    for tail, head, data in graph.edges(data=True):
        edges.append((indices[tail], indices[head]))
        data = graph.graph.get("edge_default", {}) | data
        weights.append(parse_weight(data.get(weight or "weight", 1), f"{path}, link {tail} – {head}"))
        attributes.update(data)
    if weight and weight not in attributes:
        remedy = format_suggestion(weight, attributes)
        raise InputError(f"graph.weight: no link in {path} has the attribute '{weight}'; {remedy}")
    pairs = np.array(edges, np.int64).reshape(-1, 2)
    directed = graph.is_directed() and has_one_way_link(pairs)
    return RawGraph(labels, pairs, np.array(weights), directed, _get_positions(nodes))


def _get_label(node: object, data: dict[str, Any]) -> str:
    label = next((data[key] for key in ("label", "name") if data.get(key) is not None), node)
    return str(label).strip() or str(node)


def _get_positions(nodes: dict[Any, dict[str, Any]]) -> Floats | None:
    for axes in _COORDINATE_NAMES:
        with suppress(KeyError, TypeError, ValueError):
            return np.array([[float(data[axis]) for axis in axes] for data in nodes.values()])
    return None
