"""Every data row and file is assigned to its agent, or else rejected with an error that identifies it."""

import numpy as np
import pandas as pd
import pytest

import qnet
from qnet.experiment.cases import expand_cases, parse_overrides
from qnet.experiment.document import Document, parse_yaml
from qnet.experiment.outline import format_outline
from qnet.experiment.plan import build_plan
from tests.launching import ROOT, run_qnet

INPUTS = ROOT / "tests" / "inputs"
AGENT_INPUTS = INPUTS / "agents"
LABELLED_PATH = {"edges": [["north", "east"], ["east", "south"]]}
RING = {"kind": "ring", "agents": 3}
LABELLED_STAR = {"edges": [["hub", "alder"], ["hub", "birch"]]}
COMPOSED, DECOMPOSED = "Orl\u00e9ans", "Orle\u0301ans"


def plan_problem(graph, algorithm="diffusion", **problem):
    return plan_keys({"graph": graph, "problem": {"kind": "average"} | problem, "algorithm": algorithm})


def plan_keys(keys, overrides=None):
    document = Document(keys)
    return build_plan(document, *expand_cases(document, overrides or {}))


def get_rows(plan):
    x = plan.experiment.problem.load_agent_data(plan.task)["x"]
    return {label: x.get_part(agent).ravel().tolist() for agent, label in enumerate(plan.graph.labels)}


@pytest.mark.parametrize("name", ["decimal-labels", "station-column"])
def test_labelled_inputs_converge_to_mean_over_agents(name, tmp_path):
    result = qnet.run(AGENT_INPUTS / f"{name}.yaml", tmp_path, overrides={"quantizer": "none"})
    assert result.estimates.ravel() == pytest.approx([4] * 3, abs=1e-6)


def test_rows_in_server_file_exit_with_status_2(tmp_path):
    process = run_qnet("run", AGENT_INPUTS / "server-file.yaml", "--out", tmp_path / "out")
    assert process.returncode == 2 and "sites/0.csv has rows, but agent 0 is the server" in process.stderr


def test_server_file_is_accepted_as_test_set(tmp_path):
    for agent in range(3):
        (tmp_path / f"{agent}.csv").write_text(f"v,y\n1,{agent}\n")
    keys = {"kind": "least-squares", "data": str(tmp_path / "{agent}.csv"), "test": tmp_path / "0.csv"}
    plan = plan_problem({"kind": "star", "agents": 3}, {"kind": "qlsd", "step": 0.1}, **keys)
    assert get_rows(plan) == {"0": [], "1": [1], "2": [1]} and plan.task.shared["test_y"].tolist() == [0]


def test_centre_of_labelled_star_is_server(tmp_path):
    result = qnet.run(AGENT_INPUTS / "named-server.yaml", tmp_path / "named")
    overrides = {"graph": {"kind": "star", "agents": 4}}
    numbered = qnet.run(AGENT_INPUTS / "named-server.yaml", tmp_path / "numbered", overrides=overrides)
    assert result.labels == ["server", "alder", "birch", "cedar"]
    assert np.array_equal(result.estimates, numbered.estimates)


def test_labelled_server_requires_no_data_file(tmp_path):
    for value, label in enumerate(["alder", "birch"]):
        (tmp_path / f"{label}.csv").write_text(f"v\n{value}\n")
    keys = {"kind": "gaussian", "data": str(tmp_path / "{agent}.csv"), "columns": "v"}
    plan = plan_problem(LABELLED_STAR, {"kind": "qlsd", "step": 0.1}, **keys)
    assert get_rows(plan) == {"hub": [], "alder": [0], "birch": [1]}
    assert get_rows(plan_problem(LABELLED_STAR, {"kind": "sgld", "step": 0.1}, **keys))["alder"] == [0, 1]


def test_agents_without_rows_are_counted(tmp_path):
    problem = {"kind": "softmax", "data": "digits", "split": {"kind": "dirichlet", "alpha": 0.001}}
    keys = {"graph": {"kind": "ring", "agents": 40}, "problem": problem, "run": {"iterations": 2}}
    plan = plan_keys(keys)
    warning = f"{sum(not rows for rows in get_rows(plan).values())} of 40 agents have no rows"
    assert warning in format_outline("", plan, 1)
    qnet.run(keys, tmp_path)
    assert warning in run_qnet("report", tmp_path).stdout


def test_dropped_rows_are_counted():
    plan = plan_problem(RING, data=pd.DataFrame({"v": [1, None, 2, 3]}), drop_missing=True)
    assert "drops 1 row" in format_outline("", plan, 1)


@pytest.mark.parametrize("column", ["agent", "Station", "node", "name", "id", "label", "site"])
def test_label_columns_assign_data_rows_to_agents(tmp_path, column):
    frame = pd.DataFrame({column: ["north", "south", "north", "east"], "v": [1, 2, 3, 4]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.set_index(column).to_parquet(tmp_path / "a.parquet")
    unnamed = frame.set_index(column).rename_axis(None)
    for data in (tmp_path / "a.csv", tmp_path / "a.parquet", frame, unnamed, {"x": tmp_path / "a.csv"}):
        plan = plan_problem(LABELLED_PATH, data=data)
        assert get_rows(plan) == {"east": [4], "north": [1, 3], "south": [2]}
        restored_plan = plan_keys(plan.experiment.dump_config() | {"problem": plan.experiment.problem})
        assert get_rows(restored_plan) == get_rows(plan)


def test_identity_includes_agent_column_only_for_non_default_name():
    frame = pd.DataFrame({"agent": [0, 1, 2], "v": 0.5})
    keys = {key for key in plan_problem(RING, data=frame).compute_identity() if key.startswith("problem.")}
    assert keys == {"problem.kind", "problem.data", "problem.scale", "problem.seed", "problem.weighting"}
    plan = plan_problem(RING, data=frame.rename(columns={"agent": "station"}))
    assert plan.compute_identity()["problem.agent_column"] == '"station"'


def test_agent_column_resolves_ambiguous_column(tmp_path):
    frame = pd.DataFrame({"v": [1, 2, 3], "client_id": [2, 0, 1]})
    np.savez(tmp_path / "a.npz", x=frame["v"], client_id=frame["client_id"])
    for data in (frame, tmp_path / "a.npz"):
        with pytest.raises(qnet.InputError, match=r"set problem\.agent_column: client_id"):
            plan_problem(RING, data=data)
        plan = plan_problem(RING, data=data, agent_column="client_id")
        assert get_rows(plan) == {"0": [2], "1": [3], "2": [1]}
    plan = plan_problem(RING, values=frame, agent_column="client_id")
    assert plan.task.owned["values"].values.tolist() == [2, 3, 1]
    for keys in ({"agent_column": False}, {"split": "iid"}):
        assert plan_problem(RING, data=frame, **keys).task.shared["columns"] == ["v", "client_id"]


def test_test_set_requires_no_agent_column():
    frame = pd.DataFrame({"station": [2, 0, 1], "v": [1, 2, 3], "y": 0.5})
    for test in (frame, frame.drop(columns="station")):
        plan = plan_problem(RING, kind="least-squares", data=frame, test=test)
        assert plan.task.shared["test_x"].tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    "columns", [{"id": range(6)}, {"label": [0, 0, 0, 0, 0, 0]}, {"grade": [0, 1, 2, 0, 1, 2]}], ids=str
)
def test_integer_columns_matching_labels_by_chance_do_not_assign_rows(columns):
    frame = pd.DataFrame(columns | {"v": np.arange(6)})
    expected = get_rows(plan_problem(RING, data={"x": np.arange(6)}))
    assert get_rows(plan_problem(RING, data=frame, columns="v")) == expected


@pytest.mark.parametrize(
    ("graph", "text", "keys", "message"),
    [
        ({"edges": [["1.1", "2"]]}, "agent,v\n1.1,0\n1.10,3\n", {}, r"data row 2: '1\.10' is not one"),
        ({"edges": [[7, 8]]}, "agent,v\n007,0\n8,3\n", {}, "data row 1: '007' is not one"),
        ({"edges": [[1, 2]]}, "agent,v\n1,0\n1.0,3\n", {}, r"data row 2: '1\.0' is not one"),
        (LABELLED_PATH, "site,v\nnorth,0\nwest,3\n", {}, "data row 2: 'west' is not one"),
        (LABELLED_PATH, "site,v\nNorth,0\nEast,3\n", {}, "data row 1: 'North' is not one"),
        (RING, "station,v\n1,0\n2,0\n3,0\n", {}, "'3' is not one.*agent_column"),
        (LABELLED_PATH, "v,side\n0,north\n", {"columns": "v"}, "agent_column: side"),
        (RING, "site,v\n0,0\n", {"agent_column": "sites"}, "did you mean 'site'"),
        (RING, "day,v\n1,1\n2,2\nTotal,3\n", {"columns": "v"}, "row 4: 'Total'"),
    ],
)
def test_row_with_unmatched_agent_is_reported(tmp_path, graph, text, keys, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(qnet.InputError, match=message):
        plan_problem(graph, data=tmp_path / "a.csv", **keys)


def test_labels_are_compared_as_text_in_all_sources(tmp_path):
    graph, labels = {"edges": [["1.1", "1.10"]]}, ["1.10", "1.1"]
    (tmp_path / "agent.csv").write_text("\n".join(labels))
    np.savez(tmp_path / "a.npz", x=[1, 2], agent=labels)
    arrays = [{"x": [1, 2], "agent": agent} for agent in (labels, tmp_path / "agent.csv")]
    for data in (tmp_path / "a.npz", pd.DataFrame({"agent": labels, "v": [1, 2]}), *arrays):
        assert get_rows(plan_problem(graph, data=data)) == {"1.1": [2], "1.10": [1]}
    with pytest.raises(
        qnet.InputError, match=r"'1\.1' is not one"
    ):  # a float cannot distinguish 1.1 from 1.10
        plan_problem(graph, data={"x": [1, 2], "agent": [1.10, 1.1]})


def test_unquoted_yaml_labels_preserve_their_text():
    text = """
    graph: {edges: &links [[1.1, 1.10], [1.10, 2, 0.50]]}
    subspace: {blocks: {all: {agents: [1.1, 1.10, 2]}}}
    problem: {kind: average, data: {x: [1.10, 2, 3], agent: [1.10, 2, 1.1]}}
    outages: {cycle: [[[1.1, 1.10]], [[2, 1.10]]]}
    cases: {custom: {problem.options: {graph.edges: *links}}}
    """
    keys = parse_yaml(text, "text")[0]
    assert keys.pop("cases")["custom"]["problem.options"]["graph.edges"] == [[1.1, 1.1], [1.1, 2, 0.5]]
    plan = plan_keys(keys | {"outages": None})
    assert get_rows(plan) == {"1.1": [3], "1.10": [1.1], "2": [2]} and plan.graph.link_weights.min() == 0.5
    outages = plan_keys(keys | {"subspace": None}).experiment.outages
    assert outages.index_agents(plan.graph).cycle == [[("0", "1")], [("2", "1")]]
    assert parse_overrides(["graph.edges=[[1.1, 1.10]]"]) == {"graph.edges": [[1.1, "1.10"]]}
    with pytest.raises(qnet.InputError, match=r"the keys 1\.1 and 1\.10 are one number"):
        parse_yaml("blocks: {1.1: a, 1.10: b}", "text")


def test_yaml_merge_key_is_supported(tmp_path):
    file = INPUTS / "files" / "merged-anchor.yaml"
    assert Document.from_file(file).keys["algorithm"] == {"kind": "choco", "step": 0.02}
    assert qnet.run(file, tmp_path)["one"].status == "complete"


@pytest.mark.parametrize(("graph_label", "data_label"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_composed_and_decomposed_labels_match_same_agent(tmp_path, graph_label, data_label):
    graph, frame = {"edges": [["a", graph_label]]}, pd.DataFrame({"agent": [data_label, "a"], "v": [1, 2]})
    for label, value in frame.to_numpy():
        (tmp_path / f"{label}.csv").write_text(f"v\n{value}\n")
    for data in (frame, str(tmp_path / "{agent}.csv")):
        assert get_rows(plan_problem(graph, data=data)) == {"a": [2], graph_label: [1]}
    keys = {"graph": graph, "problem": {"kind": "average", "values": frame}}
    plan = plan_keys(keys | {"subspace": {"blocks": {"all": {"agents": ["a", data_label]}}}})
    assert plan.task.owned["values"].values.tolist() == [2, 1]
    outages = plan_keys(keys | {"outages": {"cycle": [[[data_label, "a"]]]}}).experiment.outages
    assert outages.index_agents(plan.graph).cycle == [[("1", "0")]]


@pytest.mark.parametrize("pattern", ["{agent}.csv", "[x]/{agent}/rows-{agent}.csv"])
def test_file_matching_no_agent_is_reported(tmp_path, pattern):
    paths = [tmp_path / pattern.format(agent=agent) for agent in range(4)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("v,y\n1,2\n")
    keys = {"kind": "least-squares", "data": {"file": str(tmp_path / pattern)}}
    with pytest.raises(qnet.InputError, match=r"no agent would read \S*3\.csv"):
        plan_problem(RING, **keys)
    assert plan_problem(RING, **keys, test=paths[3]).task.shared["test_y"].tolist() == [2]
    keys["data"]["allow_unused"] = True
    assert get_rows(plan_problem(RING, **keys)) == {"0": [1], "1": [1], "2": [1]}


def test_rows_of_other_agent_in_agent_file_are_reported(tmp_path):
    for agent in range(3):
        (tmp_path / f"{agent}.csv").write_text(f"agent,v\n{agent},1\n0,2\n")
    with pytest.raises(qnet.InputError, match=r"1\.csv is the file of agent '1', but has rows of '0'"):
        get_rows(plan_problem(RING, data=str(tmp_path / "{agent}.csv")))
