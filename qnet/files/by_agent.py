"""Reads arrays with one row per agent, matching a table's row labels to the agents' labels."""

import numpy as np

from qnet.core.arrays import Array, Floats, Ints
from qnet.core.errors import InputError
from qnet.files.arrays import ArraySource, read_array
from qnet.files.labels import AGENT_COLUMN_NAME, index_labels, match_labels, normalize_label
from qnet.files.table_source import TableSource


def read_by_agent(
    source: ArraySource, key: str, agents: list[str], dims: Ints | None = None, square: bool = False
) -> Floats:
    """Order the rows as `agents`, and the columns too if `square`. Agent k may have `dims[k]` rows."""
    return read_array(source, key, lambda table: _read_in_agent_order(table, agents, dims, square))


def read_rows(source: ArraySource, key: str, agents: list[str]) -> list[Floats]:
    """Read one vector per agent. Inline rows may differ in length, and a scalar is a row of length 1.

    >>> read_rows([[1, 2], 3], "problem.values", ["a", "b"])
    [array([1., 2.]), array([3.])]
    """
    if isinstance(source, list):
        rows = [read_array(row, key) for row in source]
    else:
        rows = list(np.atleast_1d(read_by_agent(source, key, agents)))
    if any(row.ndim > 1 for row in rows):
        raise InputError(f"{key}: expected rows of numbers, but the rows contain lists")
    return [np.atleast_1d(row) for row in rows]


def _read_in_agent_order(source: TableSource, agents: list[str], dims: Ints | None, square: bool) -> Floats:
    from qnet.files.headers import build_label_error, is_counting, split_label_column
    from qnet.files.tables import read_table

    table = read_table(source, [len(agents)] if dims is None else [len(agents), int(dims.sum())])
    agent_set = index_labels(agents).keys()

    def lists_all_agents(cells: list[str]) -> bool:
        return len(cells) == len(agents) and set(map(normalize_label, cells)) == agent_set

    # Columns that are numbered in a header, or that make a matrix square, are all data.
    is_data = (table.has_header and is_counting(table.names)) or (square and len(table.names) == len(table))
    label_column, names = split_label_column(
        table, source.agent_column, lambda cells: len(agents) > 2 and not is_data and lists_all_agents(cells)
    )
    if label_column is None and source.agent_column is None and len(names) > 1:
        for name in filter(AGENT_COLUMN_NAME.fullmatch, names):
            if name not in agent_set and all(map(str.isdigit, table.get_text(name))):
                raise build_label_error(table, name)
    values = table.read_numbers(names)
    if not values.size:
        return values
    # In the header of a square matrix, one agent's label implies that all the names are labels.
    is_range = is_counting(names) or is_counting(names, 1)
    has_label = square and not agent_set.isdisjoint(names) and not is_range
    column_order = None
    if table.has_header and (has_label or lists_all_agents(names)):
        column_order = _argsort_by_agent(np.array(names), agents, None, f"{source}, header")
    index = table.get_text("") if "" in table.columns else []
    if label_column is not None:
        row_order = _argsort_by_agent(table.get_labels(label_column), agents, dims, str(source))
    elif square and (index == agents or (table.index_names == () and not index and is_counting(agents))):
        row_order = np.arange(len(agents))  # a default index that equals the agents' labels
    elif column_order is not None and (square or len(values) == 1):
        row_order, values = column_order, values if square else values.T
    else:
        return values
    if square and values.shape == (len(row_order),) * 2:
        values = values[:, row_order if column_order is None else column_order]
    return values[row_order] if len(values) == len(row_order) else values


def _argsort_by_agent(labels: Array, agents: list[str], dims: Ints | None, origin: str) -> Ints:
    """Return the indices that sort the rows' `labels` stably into the order of `agents`."""
    remedy = "label the rows as the graph does, or set header or agent_column as in {file: …, header: true}"
    row_agents = match_labels(labels, agents, origin, remedy)
    counts = np.bincount(row_agents, minlength=len(agents))
    expected = dims if dims is not None and len(labels) > len(agents) else np.ones_like(counts)
    if (counts != expected).any():
        agent = np.argmax(counts != expected)
        cause = f"{origin} has {counts[agent]} row(s) for agent '{agents[agent]}'"
        raise InputError(f"{cause}; expected {expected[agent]}")
    return np.argsort(row_agents, kind="stable")
