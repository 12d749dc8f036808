import csv
import json
import shutil
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import qnet
from qnet.report.learning import learning_curves
from qnet.report.network import plot_traffic
from qnet.report.paper import plot_paper_figure
from qnet.storage.lock import DirectoryLock
from tests.launching import ROOT, run_process, write_experiment
from tests.results.support import RING

UNSAFE_NAMES = ["<script>alert(1)</script>", r"$\frac{$ [/bold] :smile:", "=1+1", "_é 中\x1b[2J"]
SAMPLER = {
    "graph": {"kind": "star", "agents": 4},
    "problem": {"kind": "gaussian", "data": {"kind": "gaussian-toy", "clients": 3}},
    "algorithm": {"kind": "qlsd", "step": 1e-7, "burn_in": 0},
    "run": {"iterations": 50, "repeats": 2},
}


def test_report_writes_page_plots_and_csv_files(cli, ring, tmp_path):
    lines = cli("report", ring.path, "--out", tmp_path, "--accuracy", "-15dB").splitlines()
    assert lines[-2:] == [f"Page: {tmp_path / 'report.html'}", f"Plot: {tmp_path / 'msd_db.png'}"]
    summary, table = ring.summary(), "\n".join(lines)
    for text in (table, (tmp_path / "report.html").read_text()):
        assert f"{summary['steady_msd_db']:.2f} dB" in text
        assert f"{summary['predicted_msd_db']:.2f} dB" in text
        assert "reach -15 dB" in text and "headers outweigh the payload" in text
    for plot in ("msd_db", "network"):
        assert (tmp_path / f"{plot}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (tmp_path / f"{plot}.pdf").read_bytes()
    assert pd.read_csv(tmp_path / "edges.csv").drop(columns="run").to_dict("records") == summary["edges"]
    assert pd.read_csv(tmp_path / "runs.csv")["payload_bytes"].tolist() == [ring.payload_bytes]
    assert pd.read_csv(tmp_path / "accuracy.csv")["bytes"].tolist() == [ring.cost_to_reach("-15dB")["bytes"]]


def test_page_and_summary_show_the_optimizer(cli, tmp_path):
    qnet.run(RING | {"optimizer": {"kind": "momentum", "momentum": 0.5}}, tmp_path)
    cli("report", tmp_path)
    assert "optimizer: {kind: momentum, momentum: 0.5" in (tmp_path / "report/report.html").read_text()
    assert json.loads(cli("report", tmp_path, "--json"))["experiment"]["optimizer"]["momentum"] == 0.5


def test_report_overwrites_only_its_own_files(cli, ring, tmp_path):
    (tmp_path / "edges.csv").write_text("user data")
    assert "no report wrote" in cli("report", ring.path, "--out", tmp_path, status=2)
    assert (tmp_path / "edges.csv").read_text() == "user data"
    cli("report", ring.path, "--out", tmp_path / "again", "--paper")
    assert (tmp_path / "again/figure-1.pdf").exists()
    cli("report", ring.path, "--out", tmp_path / "again")
    assert not (tmp_path / "again/figure-1.pdf").exists()


def test_names_and_labels_are_escaped_in_every_output(cli, tmp_path):
    graph = {"edges": [[name, "-1"] for name in UNSAFE_NAMES]}
    qnet.run(RING | {"graph": graph, "cases": dict.fromkeys(UNSAFE_NAMES)}, tmp_path)
    table, page = cli("report", tmp_path), (tmp_path / "report/report.html").read_text()
    assert all(name in table for name in UNSAFE_NAMES[:3]) and "\x1b" not in table
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    with (tmp_path / "report/edges.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    expected = {*UNSAFE_NAMES, "'=1+1"} - {"=1+1"}
    assert {row["run"] for row in rows} == expected and {row["to"] for row in rows} == {*expected, "-1"}
    (legend,) = learning_curves(qnet.load(tmp_path)).legends
    assert [text.get_text() for text in legend.texts[:4]] == [*UNSAFE_NAMES[:3], r"_é 中\x1b[2J"]


def test_report_handles_failed_and_unstarted_runs(cli, ring, tmp_path):
    with pytest.raises(qnet.RunError):
        qnet.run(ROOT / "tests/inputs/diverges.yaml", tmp_path / "failed")
    shutil.copytree(ring.path, tmp_path / "unstarted", ignore=shutil.ignore_patterns("ledgers"))
    with DirectoryLock(tmp_path / "unstarted").hold_lock():
        assert "running" in cli("report", tmp_path / "unstarted")
    assert "failed" in cli("report", tmp_path / "failed", ring.path)
    assert 'class="notice fault"' in (tmp_path / "failed/comparison/report.html").read_text()
    summary = json.loads(cli("report", tmp_path / "failed", "--json"))
    json.dumps(summary, allow_nan=False)  # raises for NaN and infinity, which are not valid JSON


def test_report_uses_the_loss_if_the_optimum_is_unknown(cli, tmp_path):
    problem = {"dim": 2, "gradient": lambda w: w - 1, "loss": lambda w: float(((w - 1) ** 2).sum())}
    qnet.run(RING | {"problem": SimpleNamespace(**problem)}, tmp_path, overrides={"run.repeats": 1})
    table = cli("report", tmp_path)
    assert table.endswith("local_loss.png\n") and "MSD" not in table and "reach local loss" in table


def test_report_warns_of_unmixed_chains(cli, tmp_path):
    pytest.importorskip("arviz")
    result = qnet.run(SAMPLER, tmp_path)
    assert "have not mixed" in cli("report", tmp_path)
    page = (tmp_path / "report/report.html").read_text()
    assert "have not mixed" in page and "traces.pdf" in page and "R-hat" in page
    summary = json.loads(cli("report", tmp_path, "--json", "--reference", tmp_path))
    assert summary["posterior"] == result.diagnostics(result) and summary["posterior"]["hpd_error"] == 0
    assert result.to_arviz().posterior["theta"].shape == result.samples.shape


def test_page_size_is_bounded_for_a_large_network(cli, tmp_path):
    config = RING | {"graph": {"kind": "star", "agents": 20_000}, "run": {"iterations": 3}}
    result = qnet.run(config, tmp_path)
    cli("report", tmp_path)
    assert (tmp_path / "report/report.html").stat().st_size < 2**20
    assert len(pd.read_csv(tmp_path / "report/edges.csv")) == 2 * 19_999
    assert "of 20,000 agents" in plot_traffic(result).axes[0].get_title()


def test_paper_figure_labels_curves_with_measured_bits(tmp_path):
    runs = qnet.run(RING | {"sweep": {"quantizer.omega": [0, 0.3]}}, tmp_path)
    matrix_axes, curve_axes = plot_paper_figure(runs).axes
    assert len(matrix_axes.lines[0].get_xdata()) == 12
    assert [line.get_linestyle() for line in curve_axes.lines] == ["-", "--"]
    assert [text.get_text() for text in curve_axes.texts] == [
        "{ideal_bits_per_component:.2f} bits ({bits_per_component:.2f} sent)".format(**run.summary())
        for run in runs.values()
    ]


@pytest.mark.parametrize(
    ("arguments", "slow_modules"),
    [
        (["--help"], ["numpy", "numba", "pydantic", "mpi4py", "scipy", "matplotlib", "pandas"]),
        (["run", "ring.yaml"], ["matplotlib", "pandas", "jinja2"]),
    ],
)
def test_help_and_run_avoid_slow_imports(arguments, slow_modules, tmp_path):
    write_experiment(RING, tmp_path / "ring.yaml")
    process = run_process([sys.executable, "-X", "importtime", "-m", "qnet", *arguments], cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "typer" in imported and not imported & set(slow_modules)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_report_handles_short_runs_and_zero_traffic(cli, tmp_path):
    cases = {"coded": {}, "floats": {"quantizer": "none"}, "no-traffic": {"algorithm.local_steps": 99}}
    config = RING | {"run": {"iterations": 8, "repeats": 2}, "cases": cases}
    qnet.run(config, tmp_path)
    cli("report", tmp_path)
    (cost,) = json.loads(cli("report", tmp_path, "--json"))["runs"]["coded"]["to_accuracy"]
    assert cost["iteration"] > 1
