"""Reading examples from tables: aligned columns, categorical features and missing values."""

import numpy as np
import pandas as pd
import pytest

import qnet
from qnet.core.errors import InputError
from tests.launching import ROOT

FILES = ROOT / "tests" / "inputs" / "files"


@pytest.fixture
def read_rows(prepare_problem):
    def read_pooled_rows(kind="least-squares", **keys):
        case = prepare_problem(holders="pooled", kind=kind, **keys)
        return [ragged.values.tolist() for ragged in case.problem.load_agent_data(case.task).values()]

    return read_pooled_rows


@pytest.mark.parametrize(
    ("name", "keys", "x", "y"),
    [
        ("aligned.data", {}, [[1.5, 10], [2.5, 9], [10.5, 8]], [2, 13, 4]),
        ("spaced.data", {"kind": "logistic"}, [[1.5, 1], [2.5, 9], [0.5, 8]], [1, 0, 0]),
        ("category.csv", {}, [[1, 0, 3], [0, 1, 4], [1, 0, 5]], [0, 1, 1]),
        ("unknown.csv", {"drop_missing": True}, [[1, 3], [2, 5]], [0, 1]),
    ],
)
def test_public_table_layouts_yield_expected_rows(read_rows, name, keys, x, y):
    assert read_rows(data=FILES / name, target=2, **keys) == [x, y]


def test_missing_value_error_names_cell_and_key(read_rows):
    with pytest.raises(InputError, match=r"unknown\.csv, row 2, column 2: .*missing.*problem\.drop_missing"):
        read_rows(data=FILES / "unknown.csv", target=2)


def test_ambiguous_first_row_requires_header_key(read_rows):
    file = FILES / "starts-with-0-1.csv"
    for data in (file, {"x": file}):
        with pytest.raises(InputError, match="row 1: '0, 1' may be data or a header"):
            read_rows("gaussian", data=data)
    rows = [[0, 1], [1.5, 2.5], [2.5, 3.5], [3.5, 1.25], [4.5, 0.75]]
    for data in ({"file": file, "header": False}, {"x": {"file": file, "header": False}}):
        assert read_rows("gaussian", data=data) == [rows]
    assert read_rows(data={"x": file, "y": [1, 2, 3, 4, 5]})[0] == rows


def test_drop_missing_drops_same_rows_in_all_formats(read_rows, tmp_path):
    frame = pd.DataFrame({"u": [1, None, 3, 4], "v": [5, 6, 7, 8], "y": [0, 1, None, 1]})
    frame.to_csv(tmp_path / "a.csv", na_rep="NA")
    frame.to_parquet(tmp_path / "a.parquet")
    frame["y"].to_csv(tmp_path / "y.csv")
    np.save(tmp_path / "x.npy", frame[["u", "v"]])
    np.savez(tmp_path / "a.npz", x=frame[["u", "v"]], y=frame["y"])
    arrays = [{"x": "x.npy", "y": "y.csv"}, {"x": frame[["u", "v"]], "y": frame["y"]}]
    for data in ("a.csv", "a.parquet", "a.npz", frame, frame.convert_dtypes(), *arrays):
        for kind in ("least-squares", "logistic"):
            assert read_rows(kind, data=data, drop_missing=True) == [[[1, 5], [4, 8]], [0, 1]]
            with pytest.raises(InputError, match="missing"):
                read_rows(kind, data=data)


def test_drop_missing_preserves_row_numbers_and_rejects_invalid_numbers(prepare_problem, tmp_path):
    (tmp_path / "a.csv").write_text("agent,v\n0,?\n,1\n7,2\n")
    with pytest.raises(InputError, match="data row 3: '7'"):
        prepare_problem(kind="gaussian", data="a.csv", drop_missing=True)
    (tmp_path / "a.csv").write_text("v\n1\n2 kg\n")
    with pytest.raises(InputError, match="row 3, column 'v': '2 kg' is not"):
        prepare_problem(kind="gaussian", data="a.csv", drop_missing=True)


def test_test_set_uses_categories_of_training_set(prepare_problem):
    train = pd.DataFrame({"side": ["west", "east", "west"], "v": [1, 2, 3], "y": 0.5})
    keys = {"kind": "least-squares", "data": train.astype({"side": "category"})}
    assert prepare_problem(**keys, test=train[:1]).task.shared["test_x"].tolist() == [[0, 1, 1]]
    unseen = train[:1].assign(side="up")
    with pytest.raises(InputError, match=r"'up' is not one of the column's categories.*problem\.categories"):
        prepare_problem(**keys, test=unseen)
    listed = {"side": ["up", "west", "east"], "v": []}
    assert prepare_problem(**keys, test=unseen, categories=listed).task.shared["test_x"].tolist() == [
        [1, 0, 0, 1, 0, 0]
    ]


def test_agent_files_share_categories(prepare_problem, tmp_path):
    (tmp_path / "1.csv").write_text("side,y\nwest,1\n")
    (tmp_path / "2.csv").write_text("side,y\neast,2\n?,3\n")
    keys = {"kind": "least-squares", "data": "{agent}.csv", "columns": "side", "drop_missing": True}
    with pytest.raises(InputError, match=r"1\.csv, row 2.*problem\.categories"):
        prepare_problem(holders="clients", **keys).build_costs()
    costs = prepare_problem(holders="clients", categories={"side": ["east", "west"]}, **keys).build_costs()
    assert costs.x.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$5", "$6", "$5"], r"'\$5' is not a finite decimal number"),
        (["2024-01-30", "2024-01-31", "2024-01-31"], "'2024-01-30' is not"),
        (["1", "two", "two"], "'two' is not"),
        (["Ann", "Bob", "Cy"], "3 distinct text"),
        (["checked"] * 3, "1 distinct text"),
        (["north", "North", "north"], "appear to be the same category"),
        (["north", "?", "north"], "row 2, column 'v': the value is missing"),
    ],
)
def test_non_categorical_text_is_rejected(read_rows, cells, message):
    with pytest.raises(InputError, match=message):
        read_rows(data=pd.DataFrame({"v": cells, "y": 0.5}))


def test_average_rejects_text_columns(read_rows):
    with pytest.raises(InputError, match=r"'north' is not.*problem\.columns"):
        read_rows("average", data=FILES / "category.csv")


def test_wide_table_yields_same_rows_in_all_formats(read_rows, tmp_path):
    x = np.random.default_rng(0).standard_normal((16, 3000))
    frame = pd.DataFrame(x).add_prefix("gene").assign(y=np.arange(16))
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for data in ("a.csv", "a.parquet", frame):
        assert read_rows(data=data) == [x.tolist(), list(range(16))]


def test_short_first_row_is_not_skipped_as_title(read_rows, tmp_path):
    (tmp_path / "rows.csv").write_text("a,1\n\nb,1,2\nb,1,2\nc,3,4\na,5,5\n")
    with pytest.raises(InputError, match="row 1: 'a,1' may be a title"):
        read_rows(data=tmp_path / "rows.csv", target=2)


def test_differently_formatted_agent_ids_are_rejected(tmp_path):
    (tmp_path / "rows.csv").write_text("agent_id,v\n01,10\n02,20\n03,30\n01,11\n")
    problem = {"kind": "average", "data": tmp_path / "rows.csv"}
    with pytest.raises(InputError, match="agent_column: agent_id"):
        qnet.run({"graph": {"edges": [[1, 2], [2, 3]]}, "problem": problem}, tmp_path / "out")


def test_named_columns_are_not_matched_to_unnamed_columns_by_position(tmp_path):
    for agent, text in enumerate(["1,10\n1,10\n", "z,x\n20,2\n", "x,z\n3,30\n"]):
        (tmp_path / f"{agent}.csv").write_text(text)
    problem = {"kind": "average", "data": str(tmp_path / "{agent}.csv")}
    with pytest.raises(InputError, match=r"1\.csv and the first data file differ"):
        qnet.run({"graph": {"kind": "ring", "agents": 3}, "problem": problem}, tmp_path / "out")
