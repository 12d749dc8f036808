"""The in-memory `Table`, and the conversion of its cells to numbers and labels."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qnet.core.arrays import Array, Bools, Floats, Ints
from qnet.core.errors import InputError, format_suggestion

MISSING_NUMBERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_NUMBER = r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?"
_AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 or 1.234: a decimal mark or a thousands separator
_INDEX_NAME = re.compile(r"(Unnamed: 0(\.\d+)*)?")  # as pandas writes an index, and as it reads that back
_BATCH_CELLS = 2**18  # converted in one call, to avoid one call per column of a wide table


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell, re.ASCII))


def is_index_name(name: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(name))


@dataclass(frozen=True)
class Table:
    """Columns of trimmed text, or of numbers where the source is typed."""

    origin: str
    columns: dict[str, pa.Array]  # named "0", "1", … without a header
    row_numbers: Ints  # 1-based, in the source file
    has_header: bool = False
    has_decimal_commas: bool = False
    index_names: tuple[str, ...] | None = None  # of a DataFrame's named index; None for a text file

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> list[str]:
        """The columns other than an unnamed pandas index."""
        return [name for name in self.columns if not is_index_name(name)]

    def get_column(self, name: str) -> pa.Array:
        if name not in self.columns:
            raise InputError(f"{self.origin} has no column '{name}'; {format_suggestion(name, self.names)}")
        return self.columns[name]

    def get_row(self, index: int) -> list[str]:
        return [str(column[index].as_py()) for column in self.columns.values()]

    def get_text(self, name: str, row_count: int | None = None) -> list[str]:
        column = self.get_column(name)[:row_count]
        if column.type == pa.large_string():
            return column.to_numpy(zero_copy_only=False).tolist()
        return ["" if cell is None else str(cell) for cell in column.to_pylist()]

    def get_labels(self, name: str, missing: Collection[str] = ()) -> Array:
        """Return numbers if the column is typed as such, else text with each `missing` value as ""."""
        column = self.get_column(name)
        if column.type != pa.large_string():
            return column.to_numpy(zero_copy_only=False)
        encoded = column.dictionary_encode()
        labels = ["" if label in missing else label for label in encoded.dictionary.to_pylist()]
        # Integers that print as the same text are faster to sort.
        are_integers = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", label) for label in labels)
        return np.array(labels, np.int64 if are_integers else str)[encoded.indices.to_numpy()]

    def skip_first_row(self) -> Self:
        columns = {name: column[1:] for name, column in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[1:])

    def locate_cell(self, row: int, name: str) -> str:
        column = f"'{name}'" if self.has_header else int(name) + 1
        return f"{self.origin}, row {self.row_numbers[row]}, column {column}"

    def parse_numbers(self, names: Sequence[str]) -> Floats:
        """Parse the columns `names`, with NaN for a missing value and infinity for any other non-number."""
        values, columns = np.empty((len(names), len(self))), [self.get_column(name) for name in names]
        text_indices = []
        for index, column in enumerate(columns):
            if column.type == pa.large_string():
                text_indices.append(index)
            else:
                values[index] = column.to_numpy(zero_copy_only=False)
        for batch in batched(text_indices, 1 + _BATCH_CELLS // (len(self) + 1), strict=False):
            cells = pa.concat_arrays([columns[index] for index in batch])
            values[list(batch)] = _parse_cells(cells, (len(batch), len(self)), self.has_decimal_commas)
        return np.ascontiguousarray(values.T)

    def read_numbers(self, names: Sequence[str]) -> Floats:
        """Parse the columns `names` as a rows × columns array, rejecting any cell that is not finite."""
        values = self.parse_numbers(names)
        self.reject_cells(~np.isfinite(values), names)
        return values

    def reject_cells(
        self, invalid: Bools, names: Sequence[str], missing_remedy: str = "", text_remedy: str = ""
    ) -> None:
        """Raise an error for the first cell that `invalid` (rows × `names`) marks."""
        if invalid.any():
            row, column = divmod(int(np.argmax(invalid)), len(names))
            cell = str(self.columns[names[column]][row].as_py())
            if cell.lower() in MISSING_NUMBERS:
                cause = f"the value is missing; fill it in or remove the row{missing_remedy}"
            else:
                cause = f"'{cell[:40]}' is not a finite decimal number; write it like -1234.5{text_remedy}"
            raise InputError(f"{self.locate_cell(row, names[column])}: {cause}")


def _parse_cells(cells: pa.Array, shape: tuple[int, int], has_decimal_commas: bool) -> Floats:
    """Parse `cells`, the concatenation of `shape[0]` text columns, as `Table.parse_numbers` specifies."""

    def match_cells(pattern: str) -> Bools:
        return pc.match_substring_regex(cells, f"^(?i:{pattern})$").to_numpy(False).reshape(shape)

    if not has_decimal_commas:
        try:
            pc.cast(cells[:16], pa.float64())  # a failing cast of all cells is slow
            return pc.cast(cells, pa.float64()).to_numpy().reshape(shape)
        except pa.ArrowInvalid:
            pass
    valid, ambiguous = match_cells(_NUMBER), match_cells(_AMBIGUOUS_NUMBER)
    has_comma = valid & pc.match_substring(cells, ",").to_numpy(False).reshape(shape)
    # In a column with decimal commas 1.234 is ambiguous, and in any other 1,234 is.
    uses_commas = has_decimal_commas | (has_comma & ~ambiguous).any(axis=1, keepdims=True)
    valid &= ~(ambiguous & (has_comma != uses_commas))
    values = np.full(shape, np.inf)
    numbers = pc.replace_substring(cells.filter(valid.ravel()), ",", ".")
    values[valid] = pc.cast(numbers, pa.float64()).to_numpy()
    if not valid.all():
        values[match_cells("|".join(map(re.escape, MISSING_NUMBERS)))] = np.nan
        values[match_cells("true")], values[match_cells("false")] = 1, 0
    return values
