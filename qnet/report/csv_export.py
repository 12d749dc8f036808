"""Exports a report's tables as CSV, escaping names that a spreadsheet would evaluate as formulas."""

import codecs
import io
from collections import defaultdict

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from qnet.results.comparison import Comparison

_FORMULA_PREFIX = r"[\t\r]|\s*[=@+\-]"
_SIGNED_NUMBER = r"[+\-]\d+(\.\d+)?"  # matches the prefix, but is not a formula


def build_csv_files(comparison: Comparison) -> dict[str, bytes]:
    """The contents, by file name. The first column of each file names the run."""
    tables: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
    run_rows, accuracy_rows = [], []
    for name, result in comparison.runs.items():
        for table, frame in result.frames().items():
            if len(frame):
                tables[table][name] = frame
        fields = comparison.totals[name] | comparison.totals[name].get("posterior", {})
        scalars = {key: value for key, value in fields.items() if not isinstance(value, list | dict)}
        run_rows.append({"run": name} | scalars)
        accuracy_rows += [{"run": name} | cost for cost in fields["to_accuracy"]]
    frames = {table: pd.concat(parts, names=["run"]).reset_index("run") for table, parts in tables.items()}
    frames["runs"] = pd.DataFrame(run_rows).drop(columns="name")
    if accuracy_rows:
        frames["accuracy"] = pd.DataFrame(accuracy_rows).drop(columns="target")
    return {f"{table}.csv": _encode_csv(frame) for table, frame in frames.items()}


def _escape_formulas(texts: pd.Series) -> pd.Series:
    is_number = texts.str.fullmatch(_SIGNED_NUMBER, na=False)
    return texts.mask(texts.str.match(_FORMULA_PREFIX, na=False) & ~is_number, "'" + texts)


def _encode_csv(frame: pd.DataFrame) -> bytes:
    for name, column in frame.items():
        if pd.api.types.infer_dtype(column) == "string":
            frame[name] = _escape_formulas(column)
    frame.columns = _escape_formulas(frame.columns.to_series())
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), buffer := io.BytesIO())
    content = buffer.getvalue()
    return content if content.isascii() else codecs.BOM_UTF8 + content  # Excel needs a BOM to detect UTF-8
