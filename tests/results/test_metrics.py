"""A report shows the metrics that a user's own loop has logged, under any names."""

import json

import numpy as np
import pandas as pd
import pytest

import qnet
from qnet.runner.recorder import Recorder

CONFIG = {"graph": {"kind": "ring", "agents": 3}, "problem": {"gradient": lambda w: w - 1, "dim": 2}}
CONFIG |= {"algorithm": {"kind": "diffusion", "step": 0.1}, "run": {"iterations": 10, "evaluations": 2}}


@pytest.fixture
def run_with_metrics(tmp_path, monkeypatch):
    """A function that runs with a ledger record for each (iteration, name, value), and returns the result."""

    def run_experiment(entries):
        def write_metrics(recorder):
            for iteration, name, value in entries if recorder._iteration == 10 else ():
                sums = {name: [np.array([value], float), np.array([1])]}
                recorder._ledger.append({"record": "metrics", "iteration": iteration, "sums": sums})

        monkeypatch.setattr(Recorder, "write_metrics", write_metrics)
        return qnet.run(CONFIG, tmp_path / "run")

    return run_experiment


def test_records_of_one_iteration_are_merged(run_with_metrics, cli):
    entries = [
        (0, "Val Loss", 4),
        (5, "Val Loss", 1),
        (5, "Val Loss", 2),
        (5, "acc", 0.25),
        (12, "acc", 0.75),
    ]
    result = run_with_metrics(entries)
    assert list(result.curves) == ["Val Loss", "acc"]
    assert result.curves["Val Loss"].mean.tolist() == [4, 1.5]
    assert result.curves["acc"].bytes.tolist() == [result.history.payload_bytes[4], result.payload_bytes]
    summary = json.loads(
        cli("report", result.path, "--json", "--accuracy", "Val Loss=2", "--accuracy", "50%")
    )
    assert summary["scores"] == {"Val Loss": 1.5, "acc": 0.75}
    assert [cost["iteration"] for cost in summary["to_accuracy"]] == [5, 12]


def test_any_name_stays_text_and_gets_its_own_plot(run_with_metrics, cli):
    names = ["=a/b", "A:B", "network", "posterior", "msd_db", "<script>$\\frac{$\x1b[2J" + "x" * 300]
    result = run_with_metrics([(10, name, 0.125 + index) for index, name in enumerate(names)])
    text, directory = cli("report", result.path), result.path / "report"
    page = (directory / "report.html").read_text()
    assert all(f"{index}.125" in text and f"{index}.125" in page for index in range(len(names)))
    assert "<script>" not in page and "\x1b[2J" not in page + text and "to reach" not in text
    assert len({path.name.lower() for path in directory.glob("*.png")}) == len(names) + 1
    assert pd.read_csv(directory / "runs.csv")["'=a/b"].tolist() == [0.125]
    curves = pd.read_csv(directory / "curves.csv").set_index("measure")["mean"]
    assert (curves["'=a/b"], curves["logged_msd_db"]) == (0.125, 4.125)
