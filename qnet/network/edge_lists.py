"""Reads edge lists: lines of `from to [weight]`, as NetworkX, SNAP and KONECT write them."""

import re
import shlex
from ast import literal_eval
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qnet.core.errors import InputError
from qnet.files.table_source import TableSource
from qnet.network.assembly import RawGraph, has_one_way_link, index_endpoints, parse_weight
from qnet.network.graph import check_agent_count
from qnet.network.matrices import convert_matrix, is_adjacency_matrix

_QUOTE_REMEDY = ', and put a label with spaces in "quotes"'
_COMMENT = re.compile(r"^\s*[#%].*|\s#(\s.*)?$")
_SPACED_EDGE = re.compile(r"""(("[^"]*"|[^\s,;]+)(\s+|$)){2}([\w.,+-]+|\{.*\})?""")
_KONECT = re.compile(r"%\s*(?P<kind>sym|asym|bip)\b.*\n(%\s*\d+\s+(?P<left>\d+)\s+(?P<right>\d+))?")
_SNAP_DIRECTED = re.compile(r"#\s*Directed graph\b")
_HEADS_BY_TAIL = {"source": ("target", "destination"), "from": ("to",), "src": ("dst", "dest")}


def are_endpoint_names(tail: str, head: str) -> bool:
    """Whether `tail` and `head` are conventional column names, such as source_id and target_id."""
    tail, head = tail.lower(), head.lower()
    pairs = ((old, new) for old in _HEADS_BY_TAIL if old in tail for new in _HEADS_BY_TAIL[old])
    return (tail, head) == ("node1", "node2") or any(tail.replace(old, new) == head for old, new in pairs)


def is_link_header(names: Sequence[str], later_endpoints: set[str]) -> bool:
    """Whether the first row's two `names` are a header. Read as a link, they would be disconnected."""
    if not later_endpoints.isdisjoint(names):
        return False
    prefix = re.fullmatch(r"(\D{2,})(?:1 \1[2]|a \1b)", " ".join(names), re.IGNORECASE)  # name1 name2
    has_unique_prefix = prefix and not any(label.startswith(prefix[1]) for label in later_endpoints)
    return are_endpoint_names(*names) or bool(has_unique_prefix)


def read_edge_list(text: str, source: TableSource, is_explicit: bool, weight: str | None) -> RawGraph | None:
    """Return None if `text` is another kind of table. `is_explicit` means that graph.format is edges."""
    path, konect = str(source), _KONECT.match(text)
    stripped = (_COMMENT.sub("", line) if "#" in line or "%" in line else line for line in text.split("\n"))
    lines = [(number, line) for number, line in enumerate(map(str.strip, stripped), 1) if line]
    if not lines or not (konect or _SPACED_EDGE.fullmatch(lines[-1][1])):
        return None
    rows = [tuple(_split_line(line, weight)) for _, line in lines]  # tuples reduce GC traversal
    is_numeric = len(lines) <= 3 and all(re.fullmatch(r"[\d.eE+\s-]+", line) for _, line in lines)
    is_square = is_numeric and set(map(len, rows)) == {len(rows)}
    may_be_matrix = is_square and not (is_explicit or konect or source.header)
    if may_be_matrix and is_adjacency_matrix(matrix := np.array(rows, float), path):
        return convert_matrix(matrix, None, path)
    has_header = source.header
    if has_header is None:
        has_header = not konect and _detect_header(rows, f"{path}, line {lines[0][0]}", is_explicit)
    if weight and not (repr(weight) in text if "{" in lines[-1][1] else max(map(len, rows)) > 2):
        raise InputError(f"graph.weight: {path} has no column or attribute '{weight}'; omit the key")
    endpoints: list[str] = []
    weights = []
    for (number, line), fields in zip(lines[has_header:], rows[has_header:], strict=True):
        # KONECT's fourth field is a timestamp. In `1 - 2`, the 2 would be misread as a weight.
        if not 2 <= len(fields) <= (4 if konect else 3) or not fields[1].strip("-–—<>=→↔:"):
            cause = f"{path}, line {number}: expected 'from to' or 'from to weight', not '{line[:60]}'"
            raise InputError(f"{cause}; start a comment with #{_QUOTE_REMEDY}")
        endpoints += fields[:2]
        value = parse_weight(fields[2], f"{path}, line {number}", _QUOTE_REMEDY) if fields[2:] else 1.0
        weights.append(value)
    if konect:
        return _convert_konect(konect, endpoints, weights, path)
    raw = index_endpoints(endpoints, np.array(weights))
    return replace(raw, directed=bool(_SNAP_DIRECTED.match(text)) and has_one_way_link(raw.edges))


def _split_line(line: str, weight: str | None) -> list[str]:
    line, brace, attributes = line.partition(" {")
    if '"' in line:
        fields = [field.strip() for field in shlex.split(line)]
    elif "\t" in line and " " in line:
        fields = [field.strip() for field in line.split("\t")]
    else:
        fields = line.split()
    if brace:
        literal = re.sub(r"\bnp\.\w+\(", "(", "{" + attributes)  # NumPy's scalars print as np.float64(0.5)
        fields.append(str(literal_eval(literal).get(weight or "weight", 1)))
    return fields


def _detect_header(rows: list[tuple[str, ...]], location: str, is_explicit: bool) -> bool:
    """Whether the first row is a header: column names, or a count of the nodes or of the links."""
    first_row = rows[0]
    if len(first_row) > 1 and first_row[0].isdigit() and first_row[1] != str(len(rows) - 1):
        return False
    later_endpoints = {label for row in rows[1:] for label in row[:2]}
    if len(first_row) == 1:
        return first_row[0] in (str(len(later_endpoints)), str(len(rows) - 1))
    if first_row == (str(len(later_endpoints)), str(len(rows) - 1)) and not is_explicit:
        cause = f"{location}: '{' '.join(first_row)}' may be a link, or the node and link counts"
        raise InputError(f"{cause}; set graph.header: false if it is a link, or else graph.header: true")
    return len(rows) > 1 and is_link_header(first_row[:2], later_endpoints)


def _convert_konect(header: re.Match[str], labels: list[str], weights: list[float], path: str) -> RawGraph:
    """Each side of a bipartite graph is numbered from 1. The counts in `header` include isolated nodes."""
    prefixes = ("left-", "right-") if header["kind"] == "bip" else ("", "")
    endpoints = [prefixes[index % 2] + label for index, label in enumerate(labels)]
    for prefix, count in zip(prefixes, (int(header["left"] or 0), int(header["right"] or 0)), strict=True):
        check_agent_count(max(count, 1), path)
        endpoints += [f"{prefix}{node}" for node in range(1, count + 1) for _ in range(2)]  # as self-loops
    raw = index_endpoints(endpoints, np.pad(weights, (0, len(endpoints) // 2 - len(weights))))
    return replace(raw, directed=header["kind"] == "asym" and has_one_way_link(raw.edges))
