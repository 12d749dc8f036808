"""Finds the column of a data file that assigns each row to an agent."""

from collections.abc import Callable, Collection

import numpy as np

from qnet.core.arrays import Array, Ints
from qnet.core.errors import InputError, format_suggestion
from qnet.files.labels import AGENT_COLUMN_NAME, LABEL_COLUMNS, find_agents, parse_class
from qnet.problems.data.examples import ReadOptions


def sample_rows(row_count: int, options: ReadOptions) -> Ints:
    """Sample enough row indices to recognize a column of agents. Reading all of a long column is slow."""
    size = min(row_count, 10_000 + 10 * len(options.agents or ()))
    return np.random.default_rng(0).choice(row_count, size, replace=False)


def find_column(name: str, names: Collection[str]) -> str | None:
    """Return the exact match for `name` in `names`, or else a case-insensitive match."""
    return name if name in names else next((other for other in names if other.lower() == name.lower()), None)


def find_agent_column(
    origin: str,
    names: list[str],
    sample_labels: Callable[[str], Array],
    options: ReadOptions,
    leading_columns: Collection[str] = (),
    text_columns: Collection[str] = (),
) -> str | None:
    """Return `options.agent_column`, else `agent`, else a column that would label agents in `values`.

    `leading_columns` are the index and the first column. `text_columns` start with an agent's label.
    """
    if options.agent_column is False:
        return None
    column = find_column("agent" if options.agent_column is None else options.agent_column, names)
    if column is not None or options.agents is None:
        return column
    if options.agent_column is not None:
        remedy = format_suggestion(options.agent_column, names)
        raise InputError(f"problem.agent_column: {origin} has no column '{options.agent_column}'; {remedy}")
    features = {*(options.columns or ()), *options.categories}
    words = {word for word in map(parse_class, map(str.lower, options.agents)) if isinstance(word, str)}
    ambiguous = []
    for name in names if options.infers_agents else ():
        is_standard, is_leading = name.lower() in LABEL_COLUMNS, name in leading_columns
        is_agent_name = bool(AGENT_COLUMN_NAME.fullmatch(name))
        if name in features or not (is_standard or is_leading or is_agent_name or name in text_columns):
            continue
        if name.lower() in ("station", "node"):
            return name
        distinct, counts = np.unique(sample_labels(name), return_counts=True)
        matched = np.array(find_agents(distinct, options.agents), np.int64) >= 0
        is_text = not words.isdisjoint(map(parse_class, np.strings.lower(distinct.astype(str))))
        # Numeric labels need more evidence: row numbers and classes may match agents by chance.
        is_likely = 2 * counts[matched].sum() > counts.sum() and 2 * matched.sum() > len(options.agents)
        is_likely &= matched.all() or counts.max(initial=0) > 1
        if (is_text and (is_standard or is_leading)) or (is_likely and name.lower() in ("name", "id")):
            return name
        # Agent ids with a different format or offset still have about one distinct value per agent.
        has_agent_count = len(distinct) > 1 and abs(len(distinct) - len(options.agents)) <= 1
        if is_text or (is_likely and (is_standard or is_agent_name)) or (is_agent_name and has_agent_count):
            ambiguous.append(name)
    if ambiguous:
        raise InputError(
            f"{origin}: the column '{ambiguous[0]}' contains agent labels; set problem.agent_column: "
            f"{ambiguous[0]} if it assigns rows to agents, or else problem.agent_column: false"
        )
    return None
