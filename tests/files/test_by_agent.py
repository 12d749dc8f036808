"""A table's rows are matched to agents by label."""

import numpy as np
import pandas as pd
import pytest

from qnet.core.errors import InputError
from qnet.experiment.cases import expand_cases
from qnet.experiment.document import Document
from qnet.experiment.plan import build_plan
from qnet.files.by_agent import read_by_agent
from qnet.files.in_memory import InMemorySource
from qnet.files.table_source import TableSource

VALUES = pd.Series({"c": 6.5, "a": 1.0, "b": 2.0}, name="v")


def read_csv_rows(directory, rows, agents, **options):
    """Write `rows`, separated by "/", to a CSV file and read it in the order of `agents`."""
    (directory / "v.csv").write_text(rows.replace("/", "\n"))
    return read_by_agent(str(directory / "v.csv"), "values", list(agents), **options).tolist()


@pytest.mark.parametrize(
    ("rows", "agents"),
    [
        (",v/c,6/a,1/b,2", "abc"),
        (",0/c,6/a,1/b,2", "abc"),
        (",v/2,6/0,1/1,2", "012"),
        ("agent,v/2,6/0,1/1,2", "012"),
        ("v,Agent/6,3.0/1,1.0/2,2.0", "123"),
        ("site,v/c,6/a,1/b,2", "abc"),
        ("c,6/a,1/b,2", "abc"),
        (",Unnamed: 0,v/0,c,6/1,a,1/2,b,2", "abc"),
        (",agent,v/7,c,6/3,a,1/5,b,2", "abc"),
        ("# agent,v/2,6/0,1/1,2", "012"),
        ("c,a,b/6,1,2", "abc"),
        (",v/0,1/1,2/2,6", "abc"),
        (",v/1,1/2,2/3,6", "012"),
        ("0/1/2/6", "abc"),
        ("agent,0/c,6/a,1/b,2", "abc"),
        (",2020/c,6/a,1/b,2", "abc"),
    ],
)
def test_rows_are_ordered_by_label(tmp_path, rows, agents):
    assert read_csv_rows(tmp_path, rows, agents) == [1, 2, 6]


@pytest.mark.parametrize(
    "values", [VALUES, VALUES.rename_axis("site"), VALUES.rename_axis("id").reset_index()]
)
def test_parquet_and_pandas_rows_are_ordered_by_label(tmp_path, values):
    pd.DataFrame(values).to_parquet(tmp_path / "v.parquet")
    for source in (str(tmp_path / "v.parquet"), InMemorySource.from_value(values)):
        assert read_by_agent(source, "values", list("abc")).tolist() == [1, 2, 6.5]


def test_agent_count_distinguishes_numbered_header_from_data(tmp_path):
    assert read_csv_rows(tmp_path, "0,1/5,6/7,8", "ab") == [[5, 6], [7, 8]]
    assert read_csv_rows(tmp_path, "0,1/5,6/7,8", "abc") == [[0, 1], [5, 6], [7, 8]]
    assert read_csv_rows(tmp_path, "0,1/.1,.2/.3,.4/.5,.6", "abcd")[0] == [0, 1]
    assert read_csv_rows(tmp_path, "0/1.0/2.0", "abc") == [0, 1, 2]


@pytest.mark.parametrize(
    ("rows", "agents"),
    [
        (",c,a,b/c,9,7,8/a,3,1,2/b,6,4,5", "abc"),
        (",b,c,a/c,8,9,7/a,2,3,1/b,5,6,4", "abc"),
        (",2,0,1/2,9,7,8/0,3,1,2/1,6,4,5", "012"),
        (",2,0,1/0,3,1,2/1,6,4,5/2,9,7,8", "012"),
        (",3,1,2/1,3,1,2/2,6,4,5/3,9,7,8", "123"),
        (",0,1,2/1,1,2,3/2,4,5,6/3,7,8,9", "123"),
        ("c,a,b/9,7,8/3,1,2/6,4,5", "abc"),
        ("c,9,7,8/a,3,1,2/b,6,4,5", "abc"),
    ],
)
def test_square_matrix_rows_and_columns_are_ordered_by_label(tmp_path, rows, agents):
    assert read_csv_rows(tmp_path, rows, agents, square=True) == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]


def test_default_dataframe_index_labels_square_matrix_rows():
    matrix = pd.DataFrame(np.arange(9).reshape(3, 3))
    assert np.array_equal(
        read_by_agent(InMemorySource.from_value(matrix[[2, 0, 1]]), "A", list("012"), square=True), matrix
    )


def test_unknown_label_in_square_matrix_header_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"header.*'C' is not one of the graph's agents"):
        read_csv_rows(tmp_path, ",C,a,b/c,9,7,8/a,3,1,2/b,6,4,5", "abc", square=True)


def test_component_rows_preserve_order_within_agent(tmp_path):
    assert read_csv_rows(tmp_path, "agent,u/b,2/a,1/b,3", "ab", dims=np.array([1, 2])) == [1, 2, 3]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("agent,v/1,1/2,2/3,6", "data row 3: '3' is not one of the graph's agents"),
        ("agent,v/0,1/2,2", "0 row.* for agent '1'"),
        ("agent,v/0,1/0,2/1,2", "2 row.* for agent '0'"),
        ("site,v/2,6/0,1/1,2", "'site', may hold numbers, or the agents' labels"),
        ("2,6.5/0,1.5/1,2.5", "'0', may hold numbers.*agent_column: 0"),
        ("agent,v/0,1/1,2/2,6/Total,9", "row 5: 'Total'"),
        ("agent,v/0,1/01,2/2,6", "'01' is not one of"),
        ("agent/0/1/2", "no numbers"),
    ],
)
def test_invalid_labels_error_names_cause(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_csv_rows(tmp_path, rows, "012")


@pytest.mark.parametrize(("agent_column", "expected"), [(0, [1, 2, 6]), (False, [[2, 6], [0, 1], [1, 2]])])
def test_agent_column_resolves_numeric_first_column(tmp_path, agent_column, expected):
    (tmp_path / "v.csv").write_text("2,6\n0,1\n1,2\n")
    source = TableSource(file=tmp_path / "v.csv", agent_column=agent_column)
    assert read_by_agent(source, "values", list("012")).tolist() == expected


def test_all_per_agent_keys_match_rows_by_label():
    weights = pd.DataFrame([[0.75, 0, 0.25], [0, 0.5, 0.5], [0.25, 0.5, 0.25]], list("cab"), list("cab"))
    problem = dict.fromkeys(["targets", "regressor_variance", "noise_variance"], VALUES)

    def plan_subspace(subspace):
        keys = {"graph": {"edges": [["a", "b"], ["b", "c"]]}, "problem": {"kind": "regression"} | problem}
        document = Document(keys | {"subspace": subspace})
        return build_plan(document, expand_cases(document, {})[0])

    plan = plan_subspace({"basis": [1, 1, 1], "weights": weights})
    assert plan.task.owned["targets"].values.tolist() == [1, 2, 6.5]
    assert plan.task.owned["variances"].values.T.tolist() == [[1, 2, 6.5]] * 2
    assert plan.constraint.weights.diagonal().tolist() == [0.5, 0.25, 0.75]
    basis = plan_subspace({"basis": VALUES}).constraint.basis.ravel()
    assert basis / basis[0] == pytest.approx([1, 2, 6.5])


@pytest.mark.parametrize(
    ("rows", "agents"),
    [("agent_id,v/3,30/1,10/2,20", "012"), ("v,agent_id/30,3/10,1/20,2", "123"), ("site,v/2,20/1,10", "12")],
)
def test_integer_column_with_agent_like_name_requires_agent_column(rows, agents, tmp_path):
    with pytest.raises(InputError, match="agent_column"):
        read_csv_rows(tmp_path, rows, agents)
