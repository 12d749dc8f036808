"""Reads a graph from a table that has one row per link, or that is an adjacency matrix."""

import re
from itertools import dropwhile, permutations

import numpy as np

from qnet.core.errors import InputError, format_list
from qnet.files.cells import Table, is_index_name, is_number
from qnet.files.headers import apply_header, build_header_error, is_counting, is_machine_formatted, is_word
from qnet.files.labels import index_labels, normalize_label
from qnet.files.table_source import TableSource
from qnet.files.tables import read_cells
from qnet.network.assembly import RawGraph, index_endpoints
from qnet.network.edge_lists import are_endpoint_names, is_link_header
from qnet.network.matrices import convert_matrix, is_adjacency_matrix

_LINK_ID = re.compile(r"(link|edge)([ _.-]?(id|no|number))?", re.IGNORECASE)


def read_link_table(source: TableSource, file_format: str | None, weight: str | None) -> RawGraph:
    table = read_cells(source)
    if len(table.columns) == 1 and not is_number(last := table.get_row(-1)[0]):
        raise InputError(
            f"{source}: expected two endpoints in each line, not '{last[:60]}'; "
            'put a label with spaces in "quotes", or separate the endpoints with a tab or a comma'
        )
    if file_format != "edges" and (raw := _read_matrix(table, source.header, file_format == "adjacency")):
        return raw
    header = source.header
    if not table.has_header and (_detect_header(table, file_format) if header is None else header):
        table = apply_header(table)
    names = table.names
    weight = weight or next((name for name in names if name.lower() in ("weight", "weights")), None)
    is_wide = len(names) > 3 or (len(table.columns) > 3 and len(table) == len(names))
    candidates = [name for name in names if name != weight]
    if len(candidates) == 3 and _LINK_ID.fullmatch(candidates[0]):
        del candidates[0]
    endpoints = _find_endpoint_columns(names) or ([] if is_wide else candidates[:2])
    if len(endpoints) < 2:
        raise InputError(
            f"{source} has {len(table)} rows of {len(names)} columns, and is neither a square matrix with "
            "matching row and column labels, nor a list of links with columns named source and target"
        )
    labels = [label for pair in zip(*map(table.get_text, endpoints), strict=True) for label in pair]
    if "" in labels:
        row = table.row_numbers[labels.index("") // 2]
        raise InputError(f"{source}, row {row}: an endpoint is missing; fill it in or remove the row")
    if not weight and len(names) == 3 and all(map(str.isdigit, names)):
        weight = names[2]
    return index_endpoints(labels, table.read_numbers([weight])[:, 0] if weight else None)


def _find_endpoint_columns(names: list[str]) -> list[str] | None:
    return next((list(pair) for pair in permutations(names[:50], 2) if are_endpoint_names(*pair)), None)


def _detect_header(table: Table, file_format: str | None) -> bool:
    """Labels can be text too, so a header needs conventional names, or text above a numeric column."""
    first, body = table.get_row(0), table.skip_first_row()
    if len(first) < 2 or not len(body):
        return False
    columns = [body.get_text(name, 100) for name in body.columns]
    if not any(map(is_number, first)) and any(all(map(is_number, column)) for column in columns):
        return True
    if is_index_name(first[0]) and is_counting(list(dropwhile(is_index_name, first))):
        return True
    if is_number(first[0]) and not is_counting(first):
        return False
    tails, heads = body.get_text("0"), body.get_text("1")
    endpoints = {*tails, *heads}
    if not is_counting(first):
        if _find_endpoint_columns(first) and not endpoints.isdisjoint(first):  # a repeated header, or labels
            raise build_header_error(table)
        return bool(_find_endpoint_columns(first)) or is_link_header(first[:2], endpoints)
    # pandas writes 0,1,2 as the header of unnamed columns, which is also a valid link.
    links = {link for link in zip(tails, heads, strict=True) if "1" in link}
    weights = columns[2] if len(columns) > 2 else []
    has_text_labels = endpoints.isdisjoint("01") and any(map(is_word, endpoints))
    if ("0", "1") in links or has_text_labels or is_machine_formatted(weights):
        return True
    is_leaf = "0" not in endpoints and len(links) > 1  # the other agents are numbered from 1
    if file_format != "edges" and (is_leaf or (weights and not any(map(str.isdigit, weights)))):
        raise build_header_error(table)
    return False


def _read_matrix(table: Table, header: bool | None, is_explicit: bool) -> RawGraph | None:
    """Read an adjacency matrix with optional labels. None if `table` is not one, unless `is_explicit`."""
    names, path = list(table.columns), table.origin
    if len(table) > len(names) + 1 and not is_explicit:
        return None
    top, body = (names, table) if table.has_header else (table.get_row(0), table.skip_first_row())
    row_labels = index_labels(body.get_text(names[0]))
    has_same_labels = len(body) == len(top) - 1 > 0 and row_labels.keys() == index_labels(top[1:]).keys()
    if has_same_labels and not is_number(top[0]) and (len(top) > 3 or not is_word(body.get_row(0)[1])):
        rows = [row_labels[normalize_label(label)] for label in _check_distinct(top[1:], path)]
        return convert_matrix(body.read_numbers(names[1:])[rows], top[1:], path)
    if _find_endpoint_columns(top) and not is_explicit:
        return None
    is_large = is_explicit or (len(names) > 3 and bool(top[0]))
    is_labelled = len(body) == len(top) and (is_large or is_counting(top) or not any(map(is_number, top)))
    has_labels = is_labelled if header is None else header
    matrix = body if has_labels else table
    values = matrix.parse_numbers(names)
    if is_explicit or (is_large and len(matrix) == len(top) and (has_labels or is_number(top[0]))):
        matrix.reject_cells(~np.isfinite(values), names)
    if is_explicit or (np.isfinite(values).all() and is_adjacency_matrix(values, path)):
        return convert_matrix(values, _check_distinct(top, path) if has_labels else None, path)
    return None


def _check_distinct(labels: list[str], path: str) -> list[str]:
    if len(index_labels(labels)) < len(labels):
        raise InputError(
            f"{path}: the first row ({format_list(labels)}) is read as the matrix's labels, but has "
            "duplicates; give each agent a unique label, or make the matrix square"
        )
    return labels
