"""Reads a table from delimited text, Parquet or a DataFrame."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from qnet.core.errors import InputError
from qnet.files.cells import Table
from qnet.files.delimited import build_title_error, read_delimited
from qnet.files.headers import apply_header, detect_header, is_word, name_columns
from qnet.files.in_memory import InMemorySource
from qnet.files.opening import translate_read_errors
from qnet.files.table_source import TableSource

_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|mean|average|all):?", re.IGNORECASE)


def read_table(source: TableSource, row_counts: Collection[int] = ()) -> Table:
    """Read the data rows, possibly none. The accepted `row_counts` help to distinguish a header from data."""
    table = read_cells(source)
    if table.has_header:
        return table
    has_header = detect_header(table, row_counts) if source.header is None else source.header
    return apply_header(table) if has_header else table


def read_cells(source: TableSource) -> Table:
    """Read the table without header detection: a text file's header row remains its first row."""
    if isinstance(source.file, InMemorySource):
        return _reject_summary_row(_convert_frame(source.file.value, str(source)))
    with translate_read_errors(source.file, "a table") as file:
        if file.suffix.lower() in _SPREADSHEET_SUFFIXES:
            raise InputError(f"{file} is a spreadsheet; save it as 'CSV UTF-8'")
        if file.suffix.lower() in (".parquet", ".pq"):
            from pyarrow.parquet import ParquetFile

            return _reject_summary_row(_convert_frame(ParquetFile(file).read().to_pandas(), str(source)))
        table, prior_row = read_delimited(file, source.separator)
    first_row, width = table.get_row(0), len(table.columns)
    is_all_text = all(map(is_word, first_row))
    if prior_row and prior_row[0].startswith("#"):
        # numpy.savetxt writes its header as a comment.
        head, *tail = prior_row
        names = re.split("[,; ]+", " ".join(tail)) if head == "#" else [head[1:].strip(), *tail]
        are_names = len(set(names)) == len(names) == width and all(is_word(n) and " " not in n for n in names)
        if are_names and source.header is None and not is_all_text and not detect_header(table, [len(table)]):
            table = name_columns(table, names)
    elif len(prior_row) == width and any(prior_row) and is_word(first_row[0]) and not is_all_text:
        raise build_title_error(file, table.row_numbers[0] - 1, prior_row[0])
    return _reject_summary_row(table)


def _convert_frame(frame: Any, origin: str) -> Table:
    """Convert a DataFrame to a `Table`. A non-default index becomes columns, as it does in a CSV file."""
    index_names = tuple(str(name) for name in frame.index.names if name is not None)
    if index_names:
        frame = frame.reset_index()
    elif not frame.index.equals(pd.RangeIndex(len(frame))) and "" not in frame:
        frame = frame.set_axis(frame.index.to_flat_index()).reset_index(names="")
    columns: list[pa.Array] = [None] * frame.shape[1]
    dtype_codes, dtypes = pd.factorize(frame.dtypes)
    for code, dtype in enumerate(dtypes):  # extracting columns one at a time is slow in pandas
        indices = np.flatnonzero(dtype_codes == code)
        block = frame.iloc[:, indices]
        if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
            block = block.astype(float if dtype.kind == "f" else "string")
        for index, values in zip(indices, block.to_numpy().T, strict=True):
            text = pa.array(values, pa.large_string(), from_pandas=True) if values.dtype == object else None
            columns[index] = pa.array(values, from_pandas=True) if text is None else text.fill_null("")
    named_columns = dict(zip(map(str, frame.columns), columns, strict=True))
    return Table(origin, named_columns, np.arange(len(frame)) + 1, has_header=True, index_names=index_names)


def _reject_summary_row(table: Table) -> Table:
    """Reject a spreadsheet's final row of totals, which would be read as an agent or an example."""
    for name in list(table.columns)[:2] if len(table) > 2 else ():
        label = str(table.columns[name][-1].as_py())
        if _SUMMARY_LABEL.fullmatch(label) and table.get_text(name).count(label) == 1:
            raise InputError(
                f"{table.origin}, row {table.row_numbers[-1]}: '{label}' looks like a summary of the rows "
                "above; remove the row, or move it up if it is data"
            )
    return table
