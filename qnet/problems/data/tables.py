"""Reads examples from a table: its features, its target column and its agent column."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from qnet.core.arrays import Array, Floats
from qnet.core.errors import InputError, format_list, format_suggestion
from qnet.files.cells import Table, is_index_name
from qnet.files.headers import is_counting, is_word
from qnet.files.labels import TARGET_COLUMNS, check_spelling, find_agents, match_labels, normalize_label
from qnet.files.table_source import TableSource
from qnet.files.tables import read_table
from qnet.problems.data.agent_columns import find_agent_column, find_column, sample_rows
from qnet.problems.data.examples import DROP_REMEDY, Examples, ReadOptions, check_size, is_missing

MAX_CATEGORIES = 1000
_MISSING_LABELS = {"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "?"}  # unless the user lists them
_NUMBER_LIKE = re.compile(r"[\W_]*(\d|inf$)", re.IGNORECASE)  # such as $5, 12% and 2024-01-31


def read_table_examples(
    source: TableSource, options: ReadOptions, row_counts: Collection[int] = ()
) -> Examples:
    """With `options.drop_missing`, a missing number is returned as NaN and a missing label as ""."""
    table = read_table(source, row_counts)
    target = _find_target(table, options) if options.target_type else None
    agent_column = _find_agent_column(table, target, options)
    excluded = {target, agent_column, find_column("agent", table.columns), *(table.index_names or ())}
    names = options.columns or [name for name in table.names if name not in excluded]
    if target in names:
        raise InputError(f"problem.columns contains the target column '{target}'; remove it from the list")
    if (expected := options.expected_columns) and set(names) == set(expected):
        names = expected
    elif expected and not (len(names) == len(expected) and is_counting(names)):
        mismatch = format_list(sorted(set(names) ^ set(expected)))
        raise InputError(f"{source} and the first data file differ in the columns {mismatch}; align them")
    x, categories = _read_features(table, names, options)
    y = None if target is None else _read_targets(table, target, options)
    agents = None if agent_column is None else _read_labels(table, agent_column, (), options)
    return Examples(table.origin, x, y, agents, names, agent_column=agent_column, categories=categories)


def read_single_column(source: TableSource, row_count: int, name: str, options: ReadOptions) -> Array:
    """Read the array `name`, which is "y" or "agent", from a one-column table, as rows × 1."""
    table = read_table(source, [row_count])
    columns = [column for column in table.names if column not in (table.index_names or ())]
    if len(columns) != 1:
        raise InputError(f"{source} has {len(columns)} columns; expected one value per row")
    if name == "y":
        return _read_targets(table, columns[0], options)[:, None]
    return _read_labels(table, columns[0], (), options)[:, None]


def _read_targets(table: Table, name: str, options: ReadOptions) -> Array:
    if options.target_type == "classes":
        return _read_labels(table, name, _MISSING_LABELS - set(options.classes), options)
    values = table.parse_numbers([name])
    _reject_invalid_numbers(table, values, [name], options)
    return values[:, 0]


def _read_labels(table: Table, name: str, missing_labels: Collection[str], options: ReadOptions) -> Array:
    labels = table.get_labels(name, missing_labels)
    if not options.drop_missing:
        table.reject_cells(is_missing(labels)[:, None], [name], DROP_REMEDY)
    return labels


def _reject_invalid_numbers(table: Table, values: Floats, names: list[str], options: ReadOptions) -> None:
    invalid = np.isinf(values) if options.drop_missing else ~np.isfinite(values)
    alternative = ", or list it in problem.categories" if options.has_target else ""
    table.reject_cells(invalid, names, DROP_REMEDY, f", omit the column from problem.columns{alternative}")


def _find_target(table: Table, options: ReadOptions) -> str:
    if options.target is not None:
        if (target := find_column(options.target, table.names)) is None:
            remedy = format_suggestion(options.target, table.names)
            raise InputError(f"problem.target: {table.origin} has no column '{options.target}'; {remedy}")
        return target
    found = [name for name in table.names if name.lower() in TARGET_COLUMNS and name != options.agent_column]
    if len(found) != 1:
        remedy = f"set problem.target to one of {format_list(found or table.names)}"
        raise InputError(f"{table.origin} needs exactly one column named y, label, target or class; {remedy}")
    return found[0]


def _find_agent_column(table: Table, target: str | None, options: ReadOptions) -> str | None:
    def sample_labels(name: str) -> Array:
        sample = table.columns[name].take(sample_rows(len(table), options))
        return replace(table, columns={name: sample}).get_labels(name)

    names = [name for name in table.columns if name != target]
    leading_columns = {*table.names[:1], *filter(is_index_name, names), *(table.index_names or ())}
    agents = set(map(normalize_label, options.agents or ()))
    first_row = zip(table.columns, table.get_row(0) if len(table) else (), strict=False)
    text_columns = {name for name, cell in first_row if is_word(cell) and normalize_label(cell) in agents}
    return find_agent_column(table.origin, names, sample_labels, options, leading_columns, text_columns)


def _read_features(
    table: Table, names: list[str], options: ReadOptions
) -> tuple[Floats, dict[str, list[str]]]:
    """Return the feature matrix, with text columns one-hot encoded, and each text column's categories."""
    values = table.parse_numbers(names)
    if unknown := sorted(options.categories.keys() - set(names)):
        remedy = format_suggestion(unknown[0], names)
        raise InputError(f"problem.categories: '{unknown[0]}' is not a feature of {table.origin}; {remedy}")
    is_text = np.isinf(values).any(axis=0) & ~np.isfinite(values).any(axis=0)
    categories = {}
    for index, name in enumerate(names):
        if name in options.categories or (is_text[index] and options.has_target and options.is_first_file):
            listed, origin = options.categories.get(name), f"{table.origin}, column '{name}'"
            labels = _read_labels(table, name, _MISSING_LABELS - set(listed or ()), options)
            present = np.flatnonzero(~is_missing(labels))
            if resolved := listed or _infer_categories(labels[present], origin, listed is not None):
                remedy = "list all values in problem.categories"
                categories[name], values[:, index] = resolved, np.nan
                values[present, index] = match_labels(
                    labels[present], resolved, origin, remedy, "column's categories", find_agents, present
                )
    _reject_invalid_numbers(table, values, names, options)
    if not categories:
        return values, {}
    widths = [len(categories.get(name, [name])) for name in names]
    check_size(len(table), sum(widths), table.origin)
    # A categorical column is repeated once per category; a numeric column is copied unchanged.
    x = np.repeat(values, widths, axis=1)
    for start, name in zip(np.cumsum([0, *widths]), names, strict=False):
        if name in categories:
            block = x[:, start : start + len(categories[name])]
            block[:] = np.where(np.isnan(block), np.nan, block == np.arange(block.shape[1]))
    return x, categories


def _infer_categories(labels: Array, origin: str, is_declared: bool) -> list[str]:
    """Return the sorted distinct labels, or [] if they appear to be malformed numbers."""
    categories = sorted(set(map(normalize_label, np.unique(labels))))
    if not is_declared and all(map(_NUMBER_LIKE.match, categories)):
        return []
    if not is_declared and (not 1 < len(categories) <= MAX_CATEGORIES or 2 < len(categories) == len(labels)):
        raise InputError(
            f"{origin} has {len(categories):,} distinct text value(s), so it does not appear to be a "
            "categorical feature; omit it from problem.columns, or list it in problem.categories"
        )
    check_spelling(categories, origin, "category", "problem.categories")
    return categories
