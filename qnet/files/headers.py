"""Detects a table's header row and label column. Ambiguous cases require `header` or `agent_column`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Literal

from qnet.core.errors import InputError, format_list
from qnet.files.cells import MISSING_NUMBERS, Table, is_index_name, is_number
from qnet.files.labels import LABEL_COLUMNS, TARGET_COLUMNS

_SAMPLE_SIZE = 200  # the maximum number of rows, and of columns, that header detection inspects


def is_counting(cells: Sequence[str], start: int = 0) -> bool:
    """Whether `cells` are the consecutive integers from `start`."""
    return bool(cells) and all(cell == str(index) for index, cell in enumerate(cells, start))


def is_word(cell: str) -> bool:
    """Whether `cell` is neither a number, a missing value nor a boolean."""
    return not is_number(cell) and cell.lower() not in (*MISSING_NUMBERS, "true", "false")


def _is_numeric(cells: Sequence[str]) -> bool:
    return sum(map(is_number, cells)) > sum(map(is_word, cells))


def is_machine_formatted(cells: Sequence[str]) -> bool:
    """Whether most cells are floats as a program writes them: 5.0, or with six decimals or more."""
    return 2 * sum(bool(re.search(r"\d[.,](0$|\d{6})", cell)) for cell in cells) > len(cells)


def detect_header(table: Table, row_counts: Collection[int] = ()) -> bool:
    """Whether the first row is a header. `row_counts` are the data row counts that the caller accepts."""
    first_row, names = table.get_row(0), list(table.columns)
    columns = [table.get_text(name, _SAMPLE_SIZE) for name in {*names[:_SAMPLE_SIZE], names[-1]}]
    numbers, words = list(filter(is_number, first_row)), list(filter(is_word, first_row))
    text_over_numbers = any(is_word(top) and _is_numeric(rest) for top, *rest in columns)
    is_repeated = any(is_word(top) and top in rest for top, *rest in columns)
    is_all_text = bool(words) and not numbers
    # pandas numbers unnamed columns, and leaves the header cell of its index empty.
    is_numbered = is_counting(numbers) and (len(numbers) > 1 or not words)
    has_index_cell = not is_repeated and first_row[0].lower() in ("", "unnamed: 0", *LABEL_COLUMNS)
    counts_from_one = len(numbers) > 1 and (is_counting(first_row[1:], 1) or is_counting(first_row[:-1], 1))
    has_name = has_index_cell or not set(TARGET_COLUMNS).isdisjoint(words)
    if text_over_numbers and (is_all_text or is_numbered or counts_from_one or has_name):
        return True
    if has_index_cell and (is_all_text or is_counting(first_row[1:])):
        return True
    if not (text_over_numbers or is_numbered or is_all_text or (has_index_cell and (words or row_counts))):
        return False
    if len(table) in row_counts or len(table) - 1 in row_counts:
        return len(table) not in row_counts
    if not text_over_numbers:
        if is_repeated or is_all_text or len(table) == 1:
            return is_all_text and not is_repeated
        # In a column that pandas wrote, either every number is an integer or none is.
        if any(len({c.lstrip("+-").isdigit() for c in rest if is_number(c)}) > 1 for _, *rest in columns):
            return False
        if len(numbers) > 2 and is_machine_formatted([cell for _, *rest in columns for cell in rest]):
            return True
    raise build_header_error(table)


def build_header_error(table: Table) -> InputError:
    return InputError(
        f"{table.origin}, row {table.row_numbers[0]}: '{format_list(table.get_row(0), 4)}' may be data or a "
        "header; write {file: …, header: false} if it is data, or else {file: …, header: true}"
    )


def name_columns(table: Table, names: list[str]) -> Table:
    """Rename the columns to `names`, which must be unique. Only the first, an index, may be empty."""
    name, count = Counter(names).most_common(1)[0]
    if count > 1 or "" in names[1:]:
        cause = f"two columns are named '{name}'" if name and count > 1 else "a column has no name"
        raise InputError(
            f"{table.origin}: in the header, {cause}; give each column a unique name, "
            "or set header: false if the first row is data"
        )
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)), has_header=True)


def apply_header(table: Table) -> Table:
    return name_columns(table.skip_first_row(), table.get_row(0))


def split_label_column(
    table: Table, agent_column: str | Literal[False] | None, may_be_labels: Callable[[list[str]], bool]
) -> tuple[str | None, list[str]]:
    """Return the name of the label column, or None, and the names of the data columns.

    Unless `agent_column` is set, a numeric first column for which `may_be_labels` is true is an error.
    """
    names = table.names
    label_column = _find_label_column(table) if agent_column is None else agent_column
    if label_column is None and len(names) > 1 and may_be_labels(table.get_text(names[0])):
        raise build_label_error(table, names[0])
    if label_column is None or label_column is False:
        return None, names
    if "" in (labels := table.get_text(label_column)):
        location = table.locate_cell(labels.index(""), label_column)
        raise InputError(f"{location}: the label is missing; fill it in or remove the row")
    return label_column, [name for name in names if name != label_column]


def build_label_error(table: Table, name: str) -> InputError:
    column = f"the first column, '{name}'," if name == table.names[0] else f"the column '{name}'"
    remedy = f"write {{file: …, agent_column: {name}}} if they are labels, or else agent_column: false"
    return InputError(f"{table.origin}: {column} may hold numbers, or the agents' labels; {remedy}")


def _find_label_column(table: Table) -> str | None:
    """Prefer a name in LABEL_COLUMNS, then a named index, a first column of text, and a non-range index."""
    names = table.names
    by_lowercase = {name.lower(): name for name in names}
    candidates = [by_lowercase[name] for name in LABEL_COLUMNS if name in by_lowercase]
    candidates += table.index_names or ()
    if len(names) > 1:
        first_column = table.get_text(names[0])
        # NA may be a label. One word among numbers is an invalid cell.
        if not any(map(is_number, first_column[:1])) and any(map(is_word, first_column)):
            candidates += names[:1] if 2 * sum(map(is_number, first_column)) <= len(table) else []
    for name in filter(is_index_name, reversed(table.columns)):
        if not is_counting(index := table.get_text(name)) and not is_counting(index, 1):
            candidates.append(name)
    return candidates[0] if candidates else None
