"""A resumed run gives exactly the result of an uninterrupted run, or is rejected if its input changed."""

import signal
import subprocess
import time
from pathlib import Path

import pytest

import qnet
from qnet.storage.records import RecordReader
from tests.launching import QNET, TIMEOUT, run_on_ranks, run_qnet, write_experiment
from tests.runner.experiments import ALL, BASE, COSTS, assert_identical_results


def build_faulty_experiment(signal_name, tmp_path, **run_options):
    """Return a configuration in which agent 1's rank signals itself once, in iteration 130."""
    options = {"what": signal_name, "fault_iteration": 130, "marker": str(tmp_path / "fault-marker")}
    problem = {"factory": f"{COSTS}:Faulty", "options": options}
    return BASE | {"problem": problem, "code": "adaptive", "run": {"iterations": 3000, **run_options}}


@pytest.mark.mpi
def test_resume_restores_all_state_at_another_rank_count(tmp_path):
    expected, output_directory = qnet.run(ALL, tmp_path / "uninterrupted"), tmp_path / "out"
    run_on_ranks(3, ALL, output_directory, "--set", "run.iterations=33")
    run_on_ranks(5, ALL, output_directory, "--set", "run.iterations=80", "--resume")
    for name, result in qnet.run(ALL, output_directory, resume=True).items():
        assert_identical_results(result, expected[name])
        assert [attempt.last_iteration for attempt in result.attempts] == [33, 80, 120]
        assert result.history.msd == pytest.approx(expected[name].history.msd, nan_ok=True)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("signal_name", "run_options", "resume_iteration"),
    [
        ("SIGKILL", {"checkpoint_every": 40}, 120),
        ("SIGKILL", {}, 0),
        ("SIGUSR1", {}, None),
        ("SIGTERM", {}, None),
    ],
)
def test_run_resumes_exactly_after_signal_to_one_rank(signal_name, run_options, resume_iteration, tmp_path):
    config, output_directory = build_faulty_experiment(signal_name, tmp_path, **run_options), tmp_path / "out"
    path = write_experiment(config, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", output_directory, ranks=4)
    assert (tmp_path / "fault-marker").exists(), process.stderr
    stopped = qnet.load(output_directory)
    assert process.returncode != 0 and stopped.status == "interrupted"
    if resume_iteration is None:  # a catchable signal makes the ranks write a checkpoint before they exit
        assert process.returncode == 75 and 130 < stopped.iterations < 3000
        resume_iteration = stopped.iterations
    result = run_on_ranks(2, config, output_directory, "--resume")
    assert result.attempts[-1].ranks[0].header["start"] == resume_iteration
    assert_identical_results(result, qnet.run(config, tmp_path / "uninterrupted"))
    assert len(list((output_directory / "checkpoints").iterdir())) == (2 if resume_iteration else 1)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("rank_count", "signal_number"), [(1, signal.SIGINT), (3, signal.SIGINT), (3, signal.SIGKILL)]
)
def test_run_with_timed_checkpoints_resumes_after_signal_to_launcher(rank_count, signal_number, tmp_path):
    config = BASE | {"run": {"iterations": 10**9, "checkpoint_seconds": 0.1}}
    output_directory = tmp_path / "out"
    path = write_experiment(config, tmp_path / "e.yaml")
    command = [*QNET, "run", path, "--out", output_directory, "-n", str(rank_count)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        try:
            checkpoints, deadline = set(), time.monotonic() + TIMEOUT
            while len(checkpoints) < 3 and time.monotonic() < deadline and job.poll() is None:
                checkpoints |= set(output_directory.glob("checkpoints/*"))
                time.sleep(0.02)
            job.send_signal(signal_number)
            assert job.wait(TIMEOUT) == (75 if signal_number == signal.SIGINT else -signal_number)
        finally:
            job.kill()
    while qnet.load(output_directory).summary()["running"] and time.monotonic() < deadline:
        time.sleep(0.1)
    last_iteration = max(ledger.last_iteration for ledger in qnet.load(output_directory).ledgers)
    overrides = {"run.iterations": last_iteration + 100}
    result = qnet.run(config, output_directory, overrides=overrides, resume=True)
    assert result.attempts[-1].ranks[0].header["start"] > 0
    assert_identical_results(result, qnet.run(config, tmp_path / "uninterrupted", overrides=overrides))


@pytest.mark.mpi
def test_groups_synchronize_at_checkpoints(tmp_path):
    config = build_faulty_experiment("SIGKILL", tmp_path, repeats=3, checkpoint_every=40)
    path = write_experiment(config, tmp_path / "e.yaml")
    run_qnet("run", path, "--out", tmp_path / "out", "--groups", 2, ranks=2)
    reached = sorted(ledger.last_iteration for ledger in qnet.load(tmp_path / "out").ledgers)
    assert reached in ([120, 120], [120, 160])  # one group was killed in iteration 130


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"run.seed": 4}, "run.seed was 3, is 4"),
        ({"algorithm.step": 0.5}, "changed"),
        ({"run.iterations": 50}, "less"),
    ],
)
def test_resume_rejects_changed_experiment(overrides, message, tmp_path):
    previous = qnet.run(BASE, tmp_path)
    with pytest.raises(qnet.InputError, match=message):
        qnet.run(BASE, tmp_path, overrides=overrides, resume=True)
    assert_identical_results(qnet.load(tmp_path), previous)


def test_resume_rejects_changed_case_before_running_any_case(tmp_path):
    qnet.run(BASE | {"cases": {"first": {}, "last": {"run.seed": 1}}}, tmp_path)
    changed = BASE | {"cases": {"first": {}, "last": {"run.seed": 2}}}
    with pytest.raises(qnet.InputError, match="seed was 1, is 2"):
        qnet.run(changed, tmp_path, overrides={"run.iterations": 500}, resume=True)
    assert len(qnet.load(tmp_path)["first"].attempts) == 1


@pytest.mark.parametrize("file_name", ["rows.csv", "{agent}.csv"])
def test_resume_compares_data_files_by_content(file_name, tmp_path):
    for directory_name in ("old", "new"):
        (tmp_path / directory_name).mkdir()
        for agent in range(5):
            (tmp_path / directory_name / file_name.format(agent=agent)).write_text("x\n1\n2\n3\n4\n5\n")

    def resume_with_data(directory_name):
        config = BASE | {"problem": {"kind": "gaussian", "data": str(tmp_path / directory_name / file_name)}}
        return qnet.run(config, tmp_path / "out", resume=True)

    # Only a file that the planner reads may move between attempts; per-agent files may not.
    first = resume_with_data("new" if "agent" in file_name else "old")
    assert_identical_results(resume_with_data("new"), first)
    (tmp_path / "new" / file_name.format(agent=3)).write_text("x\n1\n2\n3\n4\n6\n")
    with pytest.raises(qnet.InputError, match="changed"):
        resume_with_data("new")


@pytest.mark.parametrize("order", [1, -1])
def test_sweep_and_single_run_can_overwrite_but_not_resume_each_other(order, tmp_path):
    first, second = [BASE, BASE | {"sweep": {"run.seed": [1, 2]}}][::order]
    qnet.run(first, tmp_path)
    with pytest.raises(qnet.InputError, match="changed"):
        qnet.run(second, tmp_path, resume=True)
    assert isinstance(qnet.run(second, tmp_path, overwrite=True), dict) == ("sweep" in second)
    assert len(list(tmp_path.rglob("run.qnet"))) == (2 if "sweep" in second else 1)


def test_replacing_results_requires_overwrite_option(tmp_path):
    first = qnet.run(BASE, tmp_path)
    (tmp_path / "notes.txt").write_text("user notes")
    with pytest.raises(qnet.InputError, match="already holds results"):
        qnet.run(BASE, tmp_path)
    second = qnet.run(BASE, tmp_path, overrides={"run.seed": 9}, overwrite=True)
    assert second.manifest["id"] != first.manifest["id"] and len(second.attempts) == 1
    assert (tmp_path / "notes.txt").read_text() == "user notes"


def test_overwrite_that_fails_in_setup_preserves_previous_results(tmp_path):
    class FailingInitializer:
        dim, gradient = 1, staticmethod(lambda w: w)
        initial = staticmethod(lambda: 1 / 0)

    previous = qnet.run(BASE, tmp_path)
    with pytest.raises(ZeroDivisionError):
        qnet.run(BASE | {"problem": {"factory": FailingInitializer()}}, tmp_path, overwrite=True)
    assert_identical_results(qnet.load(tmp_path), previous)


@pytest.mark.parametrize(
    "corrupt_file", [lambda path: path.write_bytes(path.read_bytes()[:-20]), Path.unlink]
)
def test_corrupt_or_missing_estimates_are_reported_and_rewritten_on_resume(corrupt_file, tmp_path):
    previous = qnet.run(BASE, tmp_path)
    corrupt_file(*tmp_path.glob("ledgers/*/*.npy"))
    damaged = qnet.load(tmp_path)
    assert damaged.status == "degraded" and "rank 0's estimates" in damaged.faults[0]
    assert_identical_results(qnet.run(BASE, tmp_path, resume=True), previous)


def test_overwrite_deletes_stale_report_but_not_user_files(tmp_path):
    qnet.run(BASE, tmp_path)
    assert run_qnet("report", tmp_path).returncode == 0
    (tmp_path / "report" / "notes.txt").write_text("user notes")
    qnet.run(BASE, tmp_path, overwrite=True)
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("pattern", ["checkpoints/*/*.npz", "ledgers/*/*.qnet"])
def test_resume_skips_truncated_checkpoint_or_ledger(pattern, tmp_path):
    qnet.run(BASE, tmp_path / "out", overrides={"run.iterations": 60})
    (path,) = (tmp_path / "out").glob(pattern)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_identical_results(
        qnet.run(BASE, tmp_path / "out", resume=True), qnet.run(BASE, tmp_path / "uninterrupted")
    )


def test_truncated_ledger_retains_its_complete_records(tmp_path):
    qnet.run(BASE, tmp_path, overrides={"run.checkpoint_every": 30})
    (path,) = tmp_path.glob("ledgers/*/*.qnet")
    content, reached = path.read_bytes(), []
    for length in range(len(content) - 1, 0, -97):
        path.write_bytes(content[:length])
        reader = RecordReader(path)
        records, result = list(reader), qnet.load(tmp_path)
        reached.append(result.iterations)
        assert result.status == "interrupted"
        assert not (records and reader.is_damaged) or "torn" in result.faults[0]
        assert result.link_traffic[0].tolist() == [2 * result.iterations] * 10
    assert sorted(set(reached)) == [0, 30, 60, 90, 120]
