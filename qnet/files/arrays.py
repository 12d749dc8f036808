"""Reads arrays that are specified as a number, an inline list, a table, a .npy file or a Python object."""

import re
import warnings
from collections.abc import Callable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Discriminator, Tag

from qnet.core.arrays import Array, Floats
from qnet.core.errors import InputError
from qnet.core.kinds import FilePath
from qnet.files.in_memory import InMemorySource, InMemoryValue
from qnet.files.opening import open_text, translate_read_errors
from qnet.files.table_source import TableSource

MAX_AXES = 3
ColumnReader = Callable[[TableSource], Array]


def _coerce_source(value: Any, depth: int = 0) -> Any:
    """Convert `value` to a path, table settings, an `InMemorySource`, a float or nested lists of floats."""
    if depth == 0 and isinstance(value, str | PathLike):
        return fspath(value)
    if depth == 0 and isinstance(value, Mapping | TableSource):
        return value
    if depth == 0 and (in_memory := InMemorySource.from_value(value)):
        return in_memory
    if hasattr(value, "tolist"):
        value = (value + 0 if isinstance(value, np.ndarray) and value.dtype == bool else value).tolist()
    if isinstance(value, list | tuple):
        if depth == MAX_AXES:
            raise ValueError(f"lists are nested more than {MAX_AXES} levels deep")
        if not value:
            raise ValueError("a list is empty")
        return [_coerce_source(item, depth + 1) for item in value]
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e308:
        expected = "a finite number" if depth else "a number, a list of numbers, or a .csv or .npy file"
        raise ValueError(f"expected {expected}, not {str(value)[:40]!r}")
    return float(value)


ArraySource = Annotated[
    Annotated[float, Tag("float")]
    | Annotated[list[Any], Tag("list")]
    | Annotated[FilePath, Tag("str")]
    | Annotated[InMemoryValue, Tag("InMemorySource")]
    | Annotated[TableSource, Tag("TableSource")],
    Discriminator(lambda value: "TableSource" if isinstance(value, Mapping) else type(value).__name__),
    BeforeValidator(lambda value: _coerce_source(value)),
]


def get_table_source(source: ArraySource) -> TableSource | None:
    """Return `source` as a `TableSource`, or None if it is not a table."""
    if isinstance(source, TableSource):
        return source
    if isinstance(source, InMemorySource):
        return TableSource.model_construct(file=source) if source.is_table else None
    if isinstance(source, str) and Path(source).suffix.lower() != ".npy":
        return TableSource.model_construct(file=source)
    return None


def _read_all_columns(source: TableSource) -> Floats:
    from qnet.files.tables import read_table

    table = read_table(source)
    return table.read_numbers(table.names)


def read_array(
    source: ArraySource, key: str, read_columns: ColumnReader = _read_all_columns, allow_missing: bool = False
) -> Floats:
    """Read `source` as finite float64 values, or NaN too if `allow_missing`. One column becomes a vector.

    `key` prefixes error messages. `read_columns` reads a table that may have a header or labels.

    >>> read_array([[1, 2], [3, 4]], "problem.values").tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    try:
        if table := get_table_source(source):
            values = read_bare_numbers(table)
            values = read_columns(table) if values is None else values
            if not values.size:
                raise InputError(f"{table} has no rows, or no numbers in its rows; add the data")
            return values[:, 0] if values.shape[1] == 1 else values
        if isinstance(source, InMemorySource):
            return _check_finite(source.value, source, allow_missing)
        if isinstance(source, str):
            with translate_read_errors(source, "a NumPy array of numbers") as file:
                # Memory-mapped, so that a header cannot claim more data than the file contains.
                array = np.lib.format.open_memmap(file, mode="r")
            return _check_finite(array, source, allow_missing)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error
    try:
        return np.array(source, float)
    except ValueError:
        raise InputError(f"{key}: the rows differ in length; give each the same number of values") from None


def _check_finite(array: Array, origin: object, allow_missing: bool) -> Floats:
    if array.dtype.kind not in "biuf" or array.size == 0:
        raise InputError(f"{origin} has {array.size} values of type {array.dtype}; save real numbers")
    values = np.array(array, float, order="C")
    invalid = np.atleast_1d(np.isinf(values) if allow_missing else ~np.isfinite(values))
    if invalid.any():
        index = np.argwhere(invalid)[0].tolist()
        raise InputError(f"{origin}: the value at index {index} is missing or infinite; fill it in")
    return values


def read_bare_numbers(source: TableSource) -> Floats | None:
    """Read a numeric file without the cost of importing Arrow. None if it may have a header or labels."""
    if isinstance(source.file, InMemorySource) or source.model_fields_set != {"file"}:
        return None
    with translate_read_errors(source.file, "a table") as file, open_text(file) as text:
        try:
            first_line = text.readline()
            text.seek(0)
            delimiter = "," if "," in first_line else None
            with warnings.catch_warnings(action="error"):
                values = np.loadtxt(text, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError, UserWarning:
            return None
        is_numbered = re.split(r"[,\s]+", first_line.strip()) == list(map(str, range(values.shape[1])))
        may_be_labels = values.shape[1] > 1 and not (values[:, 0] % 1).any()
        return values if np.isfinite(values).all() and not is_numbered and not may_be_labels else None
