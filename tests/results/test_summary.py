import json
import shutil

import numpy as np
import pytest

import qnet
from qnet.results.accuracy import AccuracyTarget, parse_target
from qnet.results.formatting import format_bytes, format_duration
from qnet.storage.lock import DirectoryLock
from tests.launching import run_on_ranks
from tests.results.support import RING


def test_json_report_prints_one_object_and_writes_no_files(cli, ring):
    before = sorted(ring.path.rglob("*"))
    summary = json.loads(cli("report", ring.path, "--json"))
    assert sorted(ring.path.rglob("*")) == before
    assert summary.items() >= ring.summary().items()
    assert summary["status"] == "complete" and summary["loop_seconds"] > 0 and summary["mpi_bytes"] == 0
    assert [edge["messages"] for edge in summary["edges"]] == [400 * 5] * 12
    assert summary["payload_bytes"] == sum(edge["bytes"] for edge in summary["edges"])
    assert summary["bits_per_component"] == 8 * summary["payload_bytes"] / (3 * 12 * 400 * 5)


def test_json_of_a_sweep_has_runs_by_name(cli, sweep):
    summary = json.loads(cli("report", sweep, "--json"))
    assert summary["status"] == "complete" and list(summary["runs"]) == ["coded", "floats"]
    floats = summary["runs"]["floats"]
    assert (floats["bits_per_component"], floats["saving_over_float32"]) == (64, 0.5)
    (cost,) = floats["to_accuracy"]
    assert cost["bytes"] == cost["iteration"] * 12 * 3 * 8


def test_sweep_with_an_unstarted_case_is_interrupted(cli, sweep, tmp_path):
    shutil.copytree(sweep, tmp_path / "sweep", ignore=shutil.ignore_patterns("floats"))
    summary = json.loads(cli("report", tmp_path / "sweep", "--json"))
    assert (summary["status"], summary["absent_cases"]) == ("interrupted", ["floats"])


def test_curves_contain_mean_and_percentiles_over_repeats(ring):
    curve, frame = ring.curves["msd_db"], ring.frames()["curves"]
    assert curve.values.shape == (len(frame), 5)
    np.testing.assert_allclose(frame["mean"], 10 * np.log10(curve.values.mean(axis=1)))
    np.testing.assert_allclose(frame["high"], 10 * np.log10(np.percentile(curve.values, 90, axis=1)))
    assert frame["bytes"].iloc[-1] * 5 == ring.payload_bytes == ring.frames()["edges"]["bytes"].sum()


def test_cost_to_reach_matches_a_run_stopped_at_that_iteration(ring, tmp_path):
    cost = ring.cost_to_reach("-23 dB")
    shorter = qnet.run(RING, tmp_path, overrides={"run.iterations": cost["iteration"]})
    assert cost["bytes"] == round(shorter.payload_bytes / 5)
    assert shorter.curves["msd_db"].mean[-1] <= -23 < shorter.curves["msd_db"].mean[:-1].min()
    assert ring.cost_to_reach("-200dB")["bytes"] is None


@pytest.mark.parametrize(
    ("text", "measure", "level"),
    [
        ("-30dB", "msd_db", -30),
        ("−30 db", "msd_db", -30),
        ("-30", "msd_db", -30),
        ("3dB", "msd_db", 3),
        ("msd=1e-3", "msd_db", -30),
        ("85%", "test_accuracy", 0.85),
        ("test_loss = 0.5", "test_loss", 0.5),
    ],
)
def test_parse_target_accepts_each_notation(text, measure, level):
    assert parse_target(text, ["msd_db", "test_accuracy", "test_loss"]) == AccuracyTarget(measure, level)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("0.9", "could mean"), ("nan", "expected"), ("", "expected"), ("los=1", "not recorded")],
)
def test_parse_target_rejects_ambiguous_or_invalid_text(text, cause):
    with pytest.raises(qnet.InputError, match=cause):
        parse_target(text, ["msd_db", "test_accuracy"])


def test_bytes_and_durations_are_formatted_with_units():
    sizes = [format_bytes(byte_count) for byte_count in (0, 2.654, 999, 999.6, 1_234_567)]
    assert sizes == ["0 B", "2.65 B", "999 B", "1 kB", "1.23 MB"]
    durations = [format_duration(seconds) for seconds in (0.0123, 0.9999, 90, 7200)]
    assert durations == ["12.3 ms", "1 s", "90 s", "2 h"]


@pytest.mark.mpi
def test_report_merges_hosts_and_names_missing_ranks(cli, tmp_path):
    complete = run_on_ranks(2, RING | {"quantizer": "none"}, tmp_path / "complete")
    for host, other_rank in (("a", 1), ("b", 0)):
        shutil.copytree(
            complete.path, tmp_path / host, ignore=shutil.ignore_patterns(f"rank-0000{other_rank}.*")
        )
    merged = json.loads(cli("report", tmp_path / "a", tmp_path / "b", "--json"))
    assert merged.items() >= complete.summary().items()

    partial = json.loads(cli("report", tmp_path / "a", "--json"))
    assert (partial["status"], partial["missing_ranks"]) == ("degraded", [1])
    assert partial["payload_bytes"] == complete.payload_bytes / 2 and partial["bits_per_component"] == 64
    assert "no ledger of rank 1" in cli("report", tmp_path / "a")
    assert "no ledger of rank 1" in (tmp_path / "a/report/report.html").read_text()


def test_truncated_record_is_a_fault_only_without_a_running_job(cli, ring, tmp_path):
    directory = shutil.copytree(ring.path, tmp_path / "run")
    (ledger,) = directory.glob("ledgers/*/*.qnet")
    ledger.write_bytes(ledger.read_bytes()[:-5])
    with DirectoryLock(directory).hold_lock():
        running = json.loads(cli("report", directory, "--json"))
    assert (running["status"], running["running"], running["faults"]) == ("interrupted", True, [])
    assert "torn ledger" in qnet.load(directory).faults[0]


def test_invalid_report_options_print_one_error_line(cli, ring, tmp_path):
    assert "holds no results" in cli("report", tmp_path, status=2)
    assert "none of these runs is a sampler's" in cli("report", ring.path, "--reference", ring.path, status=2)
    assert "--json writes no files" in cli("report", ring.path, "--json", "--out", tmp_path, status=2)
