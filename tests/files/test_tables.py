"""Reading delimited text and Parquet: separators, headers, numbers, size limits and errors."""

import gzip

import numpy as np
import pandas as pd
import pytest

from qnet.core.errors import InputError
from qnet.files.opening import MAX_BYTES, open_text
from qnet.files.table_source import TableSource
from qnet.files.tables import read_table

CANONICAL_CSV = "agent,x,y\nNO,0.5,1\nNA,-2.25,3\n007,1e-3,4\n"
VARIANTS = {
    "canonical": CANONICAL_CSV,
    "windows": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "old mac": CANONICAL_CSV.replace("\n", "\r"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CANONICAL_CSV.replace("0.5", '"0,5"').replace("-2.25", '"-2,25"'),
    "title": "Survey, spring\n\n" + CANONICAL_CSV,
    "padded title": "Survey,,\n,,\n" + CANONICAL_CSV,
    "empty rows": CANONICAL_CSV.replace("\nNA", "\n\n,,\n  \nNA") + "\n\n",
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "trailing commas": CANONICAL_CSV.replace("\n", ",\n"),
    "row index": ",agent,x,y\n0,NO,0.5,1\n1,NA,-2.25,3\n2,007,1e-3,4\n",
}


def read_file(path, **keys):
    return read_table(TableSource(file=path, **keys))


def get_cells(table):
    return {name: table.get_text(name) for name in table.names}


def write_csv(directory, text):
    path = directory / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_variants_yield_same_table(tmp_path, variant):
    path = write_csv(tmp_path, VARIANTS[variant])
    table = read_file(path)
    assert table.names == ["agent", "x", "y"]
    assert table.get_text("agent") == ["NO", "NA", "007"]
    assert table.read_numbers(["x", "y"]).tolist() == [[0.5, 1], [-2.25, 3], [0.001, 4]]


def test_cells_are_preserved_as_text(tmp_path):
    table = read_file(write_csv(tmp_path, 'code,count,note\n007,0,"a;b"\n10,12,"c;d"\n'))
    assert get_cells(table) == {"code": ["007", "10"], "count": ["0", "12"], "note": ["a;b", "c;d"]}


def test_first_data_row_is_not_read_as_header(tmp_path):
    assert len(read_file(write_csv(tmp_path, "5,3,cat\n6,1,dog\n"))) == 2


def test_parquet_preserves_named_index_and_reports_missing_value(tmp_path):
    path = tmp_path / "data.parquet"
    pd.DataFrame({"agent": ["NA", "007"], "x": [0.1, None]}).set_index("agent").to_parquet(path)
    table = read_file(path)
    assert table.get_text("agent") == ["NA", "007"]
    with pytest.raises(InputError, match="row 2, column 'x': the value is missing"):
        table.read_numbers(["x"])


def test_wide_tables_round_trip_exactly(tmp_path):
    values = np.random.default_rng(0).standard_normal((50, 70)) * 10.0 ** np.arange(-35, 35)
    path = tmp_path / "data.csv"
    pd.DataFrame(values).to_csv(path)
    table = read_file(path)
    assert (table.read_numbers(table.names) == values).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx,y\n1,2\n\n3,\n", r"data\.csv, row 6, column 'y': the value is missing"),
        ("x,y\n1,2\n  \n3,abc\n", "row 4, column 'y': 'abc' is not"),
        ("1,2\n3,inf\n", "row 2, column 2: 'inf' is not"),
        ("NA\n1\n2\n", "row 1, column 1: the value is missing"),
        ('x,y\n1,"1,234"\n', "row 2, column 'y': '1,234' is not"),
        ("x;y\n0,5;1.234\n", r"row 2, column 'y': '1\.234' is not"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3: 3 cell"),
        ("x,x\n1,2\n", "two columns are named 'x'"),
        ("variance\n0,5\n1,25\n", "decimal commas"),
        (" , \n", "no rows"),
        ("0,1\n2,3\n", "may be data or a header"),
        ("1,abc,2\n3,4,5\n", "may be data or a header"),
        ("north,,\nsouth,4,1\neast,5,0\n", "row 1: 'north' may be a title"),
        ('x,note\n1,"5 inch\n2,b\n', "row 2: a quote"),
        ("day,x\n1,2\n2,3\nTotal,5\n", "row 4: 'Total' looks like a summary"),
        ("a,b\nTrue,1\n,2\n", "column 'a'"),
        ("", "is empty"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
        (b"x,y\n" + b"1,2\n" * 9000 + b"Z\xfcrich,2\n", "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_table_error_names_cause(tmp_path, text, message):
    path = write_csv(tmp_path, text)
    with pytest.raises(InputError, match=message):
        table = read_file(path)
        table.read_numbers(table.names)


def test_oversized_file_is_rejected_before_reading(tmp_path):
    path = tmp_path / "huge.csv"
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_file(path)


def read_numbers(path, **keys):
    table = read_file(path, **keys)
    return table.read_numbers(table.names).tolist()


def test_round_tripped_pandas_index_is_not_a_data_column(tmp_path):
    path = write_csv(tmp_path, "x,y\n0.5,1\n2,3\n")
    for _ in range(3):
        pd.read_csv(path).to_csv(path)
    pd.read_csv(path).to_parquet(tmp_path / "data.parquet")
    assert read_numbers(path) == read_numbers(tmp_path / "data.parquet") == [[0.5, 1], [2, 3]]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("0,1,2\n5.0,6.0,7\n", [[5, 6, 7]]),
        ("0,1,2\n" + "0.1234567,1e-05,2.7654321\n" * 2, [[0.1234567, 1e-5, 2.7654321]] * 2),
        ("0,1\n0.5,2\n1,3\n", [[0, 1], [0.5, 2], [1, 3]]),
        ("0.0,1\n2,3\n", [[0, 1], [2, 3]]),
        ("2,True\n1,False\n", [[2, 1], [1, 0]]),
        ("# a,b\n0,1\n2,3\n", [[0, 1], [2, 3]]),
    ],
)
def test_later_rows_distinguish_numbered_header_from_data(tmp_path, text, rows):
    assert read_numbers(write_csv(tmp_path, text)) == rows


@pytest.mark.parametrize(
    "text", ["0,1\n5.0,6\n", "0\n5.0\n", "0\n1\n", "0,1,2\n" + "0.5,1e-05,2.5\n" * 9, "0;1\n1,5;2,5\n"]
)
def test_header_key_resolves_ambiguous_first_row(tmp_path, text):
    path = write_csv(tmp_path, text)
    with pytest.raises(InputError, match=r"row 1: .*header: false"):
        read_file(path)
    rows = read_numbers(path, header=False)
    assert len(rows) == text.count("\n") and rows[0] == list(range(len(rows[0])))
    assert read_numbers(path, header=True) == rows[1:]


@pytest.mark.parametrize(
    ("text", "separator", "rows"),
    [
        ("variance\n0,5\n1,25\n", ";", [[0.5], [1.25]]),
        ("0,5 1,5\n2,5  3\n", " ", [[0.5, 1.5], [2.5, 3]]),
        ("1\t\t2\n3\t4\n", " ", [[1, 2], [3, 4]]),
    ],
)
def test_separator_key_overrides_detection(tmp_path, text, separator, rows):
    assert read_numbers(write_csv(tmp_path, text), separator=separator) == rows


def test_decimal_commas_are_read_in_every_column_of_a_wide_table(tmp_path):
    values = np.random.default_rng(0).standard_normal((16, 20_000))
    np.savetxt(tmp_path / "points.csv", values, "%.17g", ";")
    text = (tmp_path / "points.csv").read_text().replace(".", ",")
    assert read_numbers(write_csv(tmp_path, text)) == values.tolist()


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_savetxt_comment_is_read_as_header(tmp_path, delimiter):
    np.savetxt(tmp_path / "a.csv", [[1, 2], [3, 4]], delimiter=delimiter, header=f"x{delimiter}y")
    assert read_file(tmp_path / "a.csv").read_numbers(["x", "y"]).tolist() == [[1, 2], [3, 4]]


def test_booleans_are_read_as_one_and_zero(tmp_path):
    assert read_numbers(write_csv(tmp_path, "a,b\nTrue,FALSE\nFalse,TRUE\n")) == [[1, 0], [0, 1]]


def test_gzip_is_read_up_to_size_limit(tmp_path):
    path = tmp_path / "data.csv.gz"
    path.write_bytes(gzip.compress(b"x;y\n1;2\n"))
    assert read_numbers(path) == [[1, 2]]
    with pytest.raises(InputError, match="decompresses to more than the limit"):
        open_text(path, 7)
