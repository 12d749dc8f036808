"""Detects the format of a graph file and dispatches to its reader."""

import re

from qnet.core.errors import InputError
from qnet.files.opening import get_extension, open_text, translate_read_errors
from qnet.files.table_source import TableSource
from qnet.network import matrices
from qnet.network.assembly import RawGraph
from qnet.network.edge_lists import read_edge_list

MAX_BYTES = 512 * 2**20
_FORMAT_BY_SUFFIX = {f".{name}": name for name in ("gml", "graphml", "gexf", "json")} | {".xml": "graphml"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".ods")
_COMMENTS = r"\s*(?:[#%/].*\n\s*)*+"
_MATRIX_MARKET = re.compile(r"%+MatrixMarket", re.IGNORECASE)
_PAJEK = re.compile(_COMMENTS + r"\*(network|vertices)\b", re.IGNORECASE)
_UNSUPPORTED_SIGNATURES = {
    "Graphviz DOT": re.compile(_COMMENTS + r"(strict\s+)?(di)?graph\b[^\n{]*\s*\{(?!['}])"),
    "DIMACS": re.compile(r"(?:c\b.*\n)*+p [a-z]+ \d+ \d+"),
    "UCINET DL": re.compile(r"\s*dl\s+n\s*=", re.IGNORECASE),
    "LEDA": re.compile(_COMMENTS + r"LEDA\.GRAPH"),
}


def read_graph(source: TableSource, file_format: str | None, weight: str | None) -> RawGraph:
    """Read `source`, where `file_format` and `weight` are the keys graph.format and graph.weight."""
    path, suffix = str(source), get_extension(str(source))
    name = file_format or _FORMAT_BY_SUFFIX.get(suffix)
    with translate_read_errors(path, f"a graph ({name or suffix or 'edge list'})", MAX_BYTES) as file:
        if suffix in (".npy", ".npz", ".mat"):
            return matrices.read_binary_matrix(path, suffix, weight)
        if name in _FORMAT_BY_SUFFIX.values():
            from qnet.network.node_link import read_gml, read_json, read_xml

            with open_text(file, MAX_BYTES) as stream:
                if name in ("graphml", "gexf"):  # as bytes, since XML declares its own encoding
                    return read_xml(stream.buffer.read(), name, path, weight)
                return (read_gml if name == "gml" else read_json)(stream.read(), path, weight)
        if suffix not in _TABLE_SUFFIXES:
            with open_text(file, MAX_BYTES) as stream:
                if raw := _parse_text(stream.read(), source, name, weight):
                    return raw
        from qnet.network.link_tables import read_link_table

        return read_link_table(source, file_format, weight)


def _parse_text(text: str, source: TableSource, name: str | None, weight: str | None) -> RawGraph | None:
    """Detect the format of `text` and parse it. Returns None if it must be read as a table."""
    path = str(source)
    if _MATRIX_MARKET.match(text):
        return matrices.read_matrix_market(_MATRIX_MARKET.sub("%%MatrixMarket", text, count=1), path)
    if _PAJEK.match(text):
        from qnet.network.node_link import read_pajek

        return read_pajek(text, path, weight)
    for title, signature in _UNSUPPORTED_SIGNATURES.items():
        if signature.match(text):
            raise InputError(
                f"{path} is in the {title} format, which qnet does not read; convert it to GML, GraphML or "
                "an edge list" + (", as Graphviz's gv2gml does" if "DOT" in title else "")
            )
    is_table = name == "adjacency" or source.separator not in (None, " ")
    return None if is_table else read_edge_list(text, source, name == "edges", weight)
