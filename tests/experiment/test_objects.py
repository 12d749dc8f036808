"""Arrays, DataFrames and graphs in an experiment that is defined in Python."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import qnet
from qnet.experiment.cases import expand_cases
from qnet.experiment.document import Document
from qnet.experiment.outline import format_outline
from qnet.experiment.plan import build_plan

X = np.random.default_rng(0).standard_normal((3000, 4))


def build_config(data):
    problem = {"kind": "least-squares", "data": data}
    return {"graph": nx.cycle_graph(3), "problem": problem, "run": {"iterations": 10}}


@pytest.mark.parametrize(
    "make_data", [lambda x: {"x": x, "y": pd.Series(x[:, 0])}, lambda x: pd.DataFrame(x).assign(y=x[:, 0])]
)
def test_objects_are_stored_with_results_and_compared_by_content(tmp_path, make_data):
    np.savez(tmp_path / "d.npz", x=X, y=X[:, 0])
    output_directory, stored_config = tmp_path / "out", tmp_path / "out" / "experiment.yaml"
    expected = qnet.run(build_config(tmp_path / "d.npz"), tmp_path / "file").estimates
    assert np.array_equal(qnet.run(build_config(make_data(X)), output_directory).estimates, expected)
    stored_inputs = set(output_directory.glob("given-*"))
    assert stored_config.stat().st_size < 2000
    assert all(file.name in stored_config.read_text() for file in stored_inputs)
    assert np.array_equal(qnet.run(stored_config, output_directory, overwrite=True).estimates, expected)
    for equivalent in (build_config(make_data(np.asfortranarray(X))), stored_config):
        assert qnet.run(equivalent, output_directory, resume=True).status == "complete"

    with pytest.raises(qnet.InputError, match=r"has changed \(problem\.data"):
        qnet.run(build_config(make_data(X + 1)), output_directory, resume=True)
    assert all(file.exists() for file in stored_inputs)
    qnet.run(build_config(make_data(X + 2)), output_directory, overwrite=True)
    new_inputs = set(output_directory.glob("given-*"))
    assert len(stored_inputs) == len(new_inputs) and not new_inputs & stored_inputs


@pytest.mark.parametrize("sections", [{}, {"sweep": {"run.seed": [1, 2]}}])
def test_resume_accepts_dataframe_stored_with_different_parquet_encoding(sections, tmp_path, monkeypatch):
    table = pd.DataFrame(X[:30], columns=list("abcy")).assign(side=["east", "west"] * 15)
    write_parquet = pd.DataFrame.to_parquet
    with monkeypatch.context() as patch:
        patch.setattr(pd.DataFrame, "to_parquet", lambda frame, file, **_: write_parquet(frame, file))
        qnet.run(build_config(table) | sections, tmp_path)
    with pytest.raises(qnet.InputError, match="has changed"):
        qnet.run(build_config(table.assign(a=0.0)) | sections, tmp_path, resume=True)
    resumed = qnet.run(
        build_config(table) | sections, tmp_path, overrides={"run.iterations": 20}, resume=True
    )
    for result in resumed.values() if sections else [resumed]:
        assert result.status == "complete" and result.attempts[-1].ranks[0].header["start"] == 10


def test_tuned_file_and_sampler_diagnostics_load_stored_objects(tmp_path):
    keys = build_config({"x": X, "y": X[:, 0]}) | {"run": {"iterations": 200}}
    qnet.tune(keys, "3dB", tmp_path / "tuned.yaml", trials=2)
    assert qnet.run(tmp_path / "tuned.yaml", tmp_path / "tuned").status == "complete"

    sampled = qnet.run(keys | {"algorithm": "sgld"}, tmp_path / "sampled")
    assert sampled.diagnostics(sampled)["hpd_error"] == 0


def test_sparse_columns_are_read_and_complex_columns_rejected(tmp_path):
    table = pd.DataFrame(X[:30], columns=list("abcy"))
    expected = qnet.run(build_config(table), tmp_path).estimates
    sparse = table.astype({"a": pd.SparseDtype(float)})
    assert np.array_equal(qnet.run(build_config(sparse), tmp_path, overwrite=True).estimates, expected)
    with pytest.raises(qnet.InputError, match="complex"):
        qnet.run(build_config(table * 1j), tmp_path, overwrite=True)


def test_sweep_cases_share_one_stored_file(tmp_path):
    results = qnet.run(build_config({"x": X, "y": X[:, 0]}) | {"sweep": {"run.seed": np.arange(2)}}, tmp_path)
    first, second = (next(result.path.glob("given-*")) for result in results.values())
    assert first.samefile(second)


@pytest.mark.parametrize("axis", [range(1, 3), (1, 2), np.arange(1, 3), pd.Series([1, 2])])
def test_sweep_accepts_any_sequence(axis):
    cases = expand_cases(Document({"sweep": {"run.seed": axis}}), {})
    assert [(case.name, repr(case.keys["run"]["seed"])) for case in cases] == [
        (f"run.seed={seed}", seed) for seed in "12"
    ]


def test_objects_with_equal_summaries_get_distinct_case_names():
    cases = expand_cases(Document({"sweep": {"problem.data.x": [X, X + 1]}}), {})
    assert len({case.name for case in cases}) == 2


def test_check_warns_about_missing_agent_file(tmp_path):
    for agent in (0, 2):
        (tmp_path / f"{agent}.csv").write_text("x,y\n1,2\n")
    document = Document(build_config(str(tmp_path / "{agent}.csv")))
    outline = format_outline("", build_plan(document, expand_cases(document, {})[0]), 1)
    assert f"warning: this host lacks {tmp_path / '1.csv'};" in outline
