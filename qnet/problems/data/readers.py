"""Reads examples from one data file: a table, or a NumPy, IDX or LIBSVM file."""

import gzip
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

import numpy as np

from qnet.core.arrays import Array
from qnet.core.errors import InputError, format_list
from qnet.files.in_memory import InMemorySource
from qnet.files.opening import translate_read_errors
from qnet.files.table_source import TableSource
from qnet.problems.data.agent_columns import find_agent_column, sample_rows
from qnet.problems.data.examples import DROP_REMEDY, MAX_CELLS, Examples, ReadOptions, check_size

Format = Literal["table", "npz", "idx", "libsvm"]
_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_SUFFIX_PATTERNS: dict[Format, str] = {
    "npz": r"\.npz$",
    "libsvm": r"\.(libsvm|svm|svmlight)(\.gz|\.bz2)?$",
    "idx": r"(idx\d?|ubyte)(\.gz)?$",
}


def infer_format(path: str) -> Format:
    return next((name for name, regex in _SUFFIX_PATTERNS.items() if re.search(regex, path.lower())), "table")


def read_data_file(source: TableSource, file_format: Format | None, options: ReadOptions) -> Examples:
    path = str(source)
    file_format = "table" if isinstance(source.file, InMemorySource) else file_format or infer_format(path)
    if file_format == "table":
        from qnet.problems.data.tables import read_table_examples

        examples = read_table_examples(source, options)
    elif options.columns or options.target or options.categories:
        raise InputError(f"{path} is not a table; remove problem.columns, categories and target")
    else:
        readers = {"npz": _read_npz, "idx": read_idx_examples, "libsvm": _read_libsvm}
        examples = readers[file_format](path, options)
    return examples.drop_incomplete_rows() if options.drop_missing else examples


def build_examples(
    origin: str, options: ReadOptions, x: Array, y: Array | None, agent: Array | None = None
) -> Examples:
    """Validate the arrays and wrap them. All axes of `x` after the first, as of an image, are flattened."""
    x = np.atleast_1d(x)
    if options.target_type and y is None:
        raise InputError(f"{origin} has no array 'y'; name the targets 'y'")
    y = _validate_column(y, "y", len(x), origin) if options.target_type else None
    x = x.reshape(len(x), math.prod(x.shape[1:]))
    _check_numbers(x, "x", origin, options)
    if y is not None and (options.target_type == "numbers" or y.dtype.kind != "U"):
        _check_numbers(y[:, None], "y", origin, options)
    return Examples(origin, x, y, _validate_column(agent, "agent", len(x), origin))


def _validate_column(values: Array | None, name: str, row_count: int, origin: str) -> Array | None:
    if values is not None and values.shape not in ((row_count,), (row_count, 1)):
        remedy = f"expected one value for each of the {row_count} rows of 'x'"
        raise InputError(f"{origin}: '{name}' has shape {values.shape}; {remedy}")
    return None if values is None else _decode_labels(values)


def _decode_labels(values: Array) -> Array:
    return np.strings.decode(values.ravel(), "utf-8") if values.dtype.kind == "S" else values.ravel()


def _check_numbers(values: Array, name: str, origin: str, options: ReadOptions) -> None:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{origin}: '{name}' has dtype {values.dtype}; save real numbers")
    if values.dtype.kind != "f":
        return
    invalid = np.isinf(values) if options.drop_missing else ~np.isfinite(values)
    if invalid.any():
        row, column = np.argwhere(invalid)[0] + 1
        cause = f"{origin}, '{name}', row {row}, column {column}: the value is missing or infinite"
        raise InputError(f"{cause}; replace it or remove the row{DROP_REMEDY}")


def _read_npz(path: str, options: ReadOptions) -> Examples:
    description = "an .npz file of numbers"
    with translate_read_errors(path, description) as file, ZipFile(file) as archive, np.load(file) as stored:
        if sum(entry.file_size for entry in archive.infolist()) > 8 * MAX_CELLS:
            raise InputError(f"{path} decompresses to over {8 * MAX_CELLS:,} bytes; use one file per agent")
        arrays = {name.lower(): stored[name] for name in stored if name.lower() in ("x", "y")}
        if "x" not in arrays:
            raise InputError(f"{path} has the arrays {format_list(stored)}; name the features 'x'")
        other_names = [name for name in stored if name.lower() not in arrays]

        def sample_labels(name: str) -> Array:
            labels = _decode_labels(stored[name])
            return labels[sample_rows(len(labels), options)]

        column = find_agent_column(path, other_names, sample_labels, options)
        agent = None if column is None else stored[column]
    return replace(build_examples(path, options, arrays["x"], arrays.get("y"), agent), agent_column=column)


def read_idx(path: str) -> Array:
    """Read an IDX file: two zero bytes, a dtype code, the number of axes, their uint32 sizes, the values."""
    opener = gzip.open if path.lower().endswith(".gz") else open
    with translate_read_errors(path, "an IDX file") as file, opener(file, "rb") as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_DTYPES or not magic[3]:
            raise InputError(f"{path} has no valid IDX header; if it is gzipped, add .gz to its name")
        shape = np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist()
        check_size(shape[0], math.prod(shape[1:]), path)
        dtype = np.dtype(_IDX_DTYPES[magic[2]])
        size = math.prod(shape) * dtype.itemsize
        if len(body := stream.read(size + 1)) != size:
            raise InputError(f"{path}: the data size is not the {size:,} bytes in its header; fetch it again")
        return np.frombuffer(body, dtype).reshape(shape)


def read_idx_examples(path: str, options: ReadOptions) -> Examples:
    """Read IDX images, and labels from the file in the same directory that follows MNIST's naming."""
    x, file = read_idx(path), Path(path)
    labels = file.with_name(re.sub(r"idx\d", "idx1", file.name.replace("images", "labels")))
    if options.target_type and (labels == file or not labels.exists()):
        raise InputError(f"{path} has no matching label file; specify both, as in {{x: IMAGES, y: LABELS}}")
    return build_examples(path, options, x, read_idx(str(labels)) if options.target_type else None)


def _read_libsvm(path: str, options: ReadOptions) -> Examples:
    """Feature indices start at 1, or at 0 if the first file has a feature 0."""
    from sklearn.datasets import load_svmlight_file

    with translate_read_errors(path, "a LIBSVM file") as file:
        sparse, y = load_svmlight_file(file, zero_based=True)
        first = int(options.expected_columns[0] if options.expected_columns else sparse.indices.all())
    width = options.features or sparse.shape[1] - first
    if len(out_of_range := sparse.indices[(sparse.indices < first) | (sparse.indices >= first + width)]):
        cause = f"{path} has the feature index {out_of_range.max()}, outside {first} to {first + width - 1}"
        raise InputError(f"{cause}; increase problem.features, and index features from 1")
    check_size(len(y), width, path)
    sparse.resize(len(y), first + width)
    examples = build_examples(path, options, sparse[:, first:].toarray(), y)
    return replace(examples, columns=[str(first + j) for j in range(width)])
