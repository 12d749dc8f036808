"""Reads delimited text: detects the separator and the first table row, then parses the file with Arrow.

No dialect sniffer is used: those of DuckDB and CleverCSV split `0,5;1,5` at its commas in some files,
and DuckDB's skips rows without an error.
"""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from statistics import multimode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, read_csv

from qnet.core.errors import InputError
from qnet.files.cells import Table, is_number
from qnet.files.opening import get_extension, open_text

MAX_COLUMNS = 100_000
_SAMPLE_LINES = 40
_BLOCK_BYTES = 2**25  # also the maximum row length
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


def read_delimited(path: Path, separator: str | None) -> tuple[Table, list[str]]:
    """Return the table without title lines, empty rows and empty columns, and the row that precedes it."""
    with open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(_BLOCK_BYTES), ""), _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator = separator or _choose_separator(lines, path)
    lines = list(map(_collapse_spaces, lines)) if separator == " " else lines
    rows = [[cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])] for line in lines]
    if not any(map(any, rows)):
        raise InputError(f"{path} has no rows")
    start = _count_title_rows(rows, lines)
    if len(rows[start]) > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns; save it as .npy or .npz")
    prior_row = rows[start - 1] if start else []
    short_rows = [row for row in range(start) if any(map(is_number, rows[row])) and "#" not in lines[row]]
    if short_rows and any(map(is_number, rows[start])):  # a title would be followed by a header
        raise build_title_error(path, short_rows[0] + 1, lines[short_rows[0]].strip()[:40])
    may_be_one_number = separator == "," and _DECIMAL_COMMA.fullmatch(",".join(rows[start]))
    if may_be_one_number and len(prior_row) == 1 and not prior_row[0].startswith("#"):
        raise InputError(
            f"{path}, row {start}: '{prior_row[0]}' may be a title over two columns, or the name of one "
            "column with decimal commas; name both columns, or set separator: ';'"
        )
    columns, row_numbers = _parse_rows(path, separator, start, len(rows[start]))
    has_commas = separator == ";" and any(_DECIMAL_COMMA.fullmatch(c) for row in rows[start:] for c in row)
    named_columns = {str(index): column for index, column in enumerate(columns)}
    return Table(str(path), named_columns, row_numbers, has_decimal_commas=has_commas), prior_row


def build_title_error(path: Path, row_number: int, text: str) -> InputError:
    cause = f"'{text}' may be a title, or a row with missing values"
    return InputError(f"{path}, row {row_number}: {cause}; fill them in or remove the row")


def _collapse_spaces(line: str) -> str:
    return " ".join(line.split()) + "\n"


def _choose_separator(lines: list[str], path: Path) -> str:
    """Return the first separator that most lines contain. The comma is last: it may be a decimal mark."""
    lines = [re.sub(r'"[^"]*"', "0", line) for line in lines if line.strip() and line[0] != "#"] or [""]
    for separator in "\t;|,":
        present = [separator in line for line in lines]
        if 2 * sum(present) > len(lines) or sum(present[-2:]) == 2:
            return separator
    # A .csv file of one column may hold labels such as "Lab 2".
    numbers = list(map(is_number, lines[-1].split()))
    return " " if len(numbers) > 1 and (all if get_extension(path) == ".csv" else any)(numbers) else ","


def _count_title_rows(rows: list[list[str]], lines: list[str]) -> int:
    """A title row is text in fewer cells than a table row: in one cell, or followed by an empty row."""
    sizes = [sum(map(bool, row)) for row in rows]
    modal_size = max(multimode(filter(None, sizes)))
    for index, (row, size) in enumerate(zip(rows, sizes, strict=True)):
        if size and not lines[index].lstrip(' "').startswith("# "):
            is_separate = size == 1 or 0 in sizes[index + 1 : index + 4]
            if not (row[0] and not is_number(row[0]) and size < modal_size and is_separate):
                return index
    return 0


def _parse_rows(path: Path, separator: str, start: int, width: int) -> tuple[list[pa.Array], np.ndarray]:
    invalid_rows: list[InvalidRow] = []

    def record_row(row: InvalidRow) -> str:
        invalid_rows.append(row)
        return "error" if row.text.strip(f" {separator}") and not row.text.startswith("# ") else "skip"

    source: Path | io.BytesIO = path
    if separator == " ":
        with open_text(path) as file:
            text = f"\n{file.read()}\n"
        if any(padding in text for padding in ("\t", "\n ", " \n", "  ")):
            source = io.BytesIO("".join(map(_collapse_spaces, text.split("\n")[1:-1])).encode())
    names = list(map(str, range(width)))
    # Arrow reports row numbers only when it reads in one thread.
    row_options = ReadOptions(column_names=names, skip_rows=start, block_size=_BLOCK_BYTES, use_threads=False)
    parse_options = ParseOptions(
        delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=record_row
    )
    convert_options = ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
    try:
        table = read_csv(source, row_options, parse_options, convert_options)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error) or not invalid_rows:
            raise UnicodeError if "UTF8" in str(error) else error from None
        raise InputError(
            f"{path}, row {invalid_rows[-1].number}: {invalid_rows[-1].actual_columns} cell(s) separated by "
            f"{separator!r}, but row {start + 1} has {width}; give every row the same columns, remove notes "
            "and totals, or set separator"
        ) from None
    skipped = [row.number - start - 1 for row in invalid_rows]
    row_numbers = np.delete(np.arange(len(table) + len(skipped)) + start + 1, skipped)
    if table[-1][-1].as_py().endswith("\n"):
        raise InputError(f'{path}, row {row_numbers[-1]}: a quote (") is never closed; close or remove it')
    columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    is_empty = np.ones(len(table), bool)
    for column in columns:
        if is_empty.any():
            is_empty &= pc.binary_length(column).to_numpy() == 0
    if is_empty.any():
        columns = pa.record_batch(columns, names).filter(~is_empty).columns
    nonempty_columns = [column for column in columns if column[0].as_py() or pc.max(column).as_py()]
    return nonempty_columns, row_numbers[~is_empty]
