"""Reads adjacency matrices from NumPy, SciPy sparse, Matrix Market and MATLAB files."""

import io
from typing import Any

import numpy as np
from scipy.sparse import coo_array, issparse, load_npz

from qnet.core.arrays import Floats
from qnet.core.errors import InputError, format_list
from qnet.files.arrays import read_array
from qnet.network.assembly import RawGraph
from qnet.network.graph import check_agent_count, check_edge_count


def convert_matrix(matrix: Any, labels: list[str] | None, path: str, first_label: int = 0) -> RawGraph:
    """Entry [k, l] is the weight of the link k → l. A symmetric or triangular matrix is undirected."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{path} has shape {matrix.shape}; an adjacency matrix must be square")
    check_agent_count(matrix.shape[0], path)
    entries = coo_array(matrix)
    if entries.dtype.kind == "c" or not np.isfinite(entries.data).all():
        raise InputError(f"{path} has a complex, missing or infinite entry; weights must be real numbers")
    entries = entries.astype(float)
    entries.eliminate_zeros()
    is_symmetric = (abs(entries - entries.T) - 1e-5 * abs(entries)).max() <= 0
    is_triangular = (entries.row <= entries.col).all() or (entries.row >= entries.col).all()
    directed = not (is_symmetric or is_triangular)
    labels = labels or [str(first_label + index) for index in range(matrix.shape[0])]
    return RawGraph(labels, np.column_stack(entries.coords), entries.data, directed)


def is_adjacency_matrix(numbers: Floats, path: str) -> bool:
    """Whether `numbers` is an adjacency matrix. An edge list of up to four links can be square too."""
    size = len(numbers)
    if numbers.shape != (size, size):
        return False
    is_symmetric, endpoints = bool((numbers == numbers.T).all()), numbers[:, :2]
    if not numbers.diagonal().any():
        return is_symmetric or size >= 3
    # The path 0 – 1, 1 – 2 is symmetric too, but each of its rows starts with two distinct integers.
    may_be_links = size > 1 and np.diff(endpoints).all() and (endpoints % 1 == 0).all()
    if size == 4 and may_be_links and not is_symmetric and endpoints.max() > 1:
        raise InputError(
            f"{path} may be an adjacency matrix, or four links with weights and timestamps; "
            "set graph.format: adjacency, or name the columns source, target and weight"
        )
    return size > 3 or (is_symmetric and not may_be_links)


def read_matrix_market(text: str, path: str) -> RawGraph:
    """Agents are labelled with the file's indices, which start at 1."""
    from scipy.io import mminfo, mmread

    content = text.encode() + b"\n"
    check_edge_count(mminfo(io.BytesIO(content))[2])
    return convert_matrix(mmread(io.BytesIO(content), spmatrix=False), None, path, first_label=1)


def read_binary_matrix(path: str, suffix: str, variable: str | None) -> RawGraph:
    if suffix == ".npy":
        return convert_matrix(read_array(path, "graph.file"), None, path)
    if suffix == ".npz":
        return convert_matrix(load_npz(path), None, path)
    from scipy.io import loadmat

    variables = loadmat(path, simplify_cells=True, spmatrix=False)
    variables |= variables.pop("Problem", {})  # the struct in which SuiteSparse stores a matrix
    square_names = [name for name, value in variables.items() if _is_square(value)]
    candidates = [variable] if variable in square_names else square_names
    if len(candidates) != 1 or variable not in (None, *candidates):
        cause = f"{path} has {len(square_names)} square matrices ({format_list(square_names)})"
        raise InputError(f"{cause}; save the adjacency matrix in it, and set graph.weight to its name")
    return convert_matrix(variables[candidates[0]], None, path)


def _is_square(value: Any) -> bool:
    is_numeric = issparse(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc")
    return is_numeric and value.ndim == 2 and value.shape[0] == value.shape[1]
