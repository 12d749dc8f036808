"""Old results stay loadable until the run that replaces them has finished."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import QNET, ROOT, run_process, run_qnet, write_experiment
from tests.runner.experiments import BASE, COSTS, assert_identical_results
from tests.storage.support import FEATURES, build_experiment, load_summary, read_tree, summarize_results

SINGLE, OTHER_SINGLE = build_experiment(), build_experiment(FEATURES + 1)
SWEEP = BASE | {"cases": {"a": {}, "b": {"algorithm.step": 0.002}}}
OTHER_SWEEP = BASE | {"cases": {"b": {}, "c": {"algorithm.step": 0.002}}}


def build_faulty_experiment(action, tmp_path):
    options = {"what": action, "marker": str(tmp_path / "failed-once")}
    return BASE | {"problem": {"factory": f"{COSTS}:Faulty", "options": options}, "run": {"iterations": 3000}}


@pytest.mark.parametrize("kind", ["single", "sweep"])
def test_a_kill_at_each_step_leaves_the_old_or_the_new_results(kind, tmp_path):
    process = run_process([sys.executable, "-m", "tests.storage.kill_steps", kind, tmp_path], cwd=ROOT)
    assert process.returncode == 0, process.stderr
    states = process.stdout.split()
    assert states == sorted(states, reverse=True) and min(map(states.count, ("old", "new"))) > 10


def test_a_full_disk_at_each_write_leaves_the_old_results(tmp_path, monkeypatch):
    expected_new = summarize_results(qnet.run(OTHER_SINGLE, tmp_path / "new"))
    directory, sync_file = tmp_path / "out", os.fsync
    expected_old = summarize_results(qnet.run(SINGLE, directory))
    for successful_writes in itertools.count():
        counter = itertools.count()

        def sync_or_fail(descriptor, counter=counter, limit=successful_writes):
            if not os.path.isdir(descriptor) and next(counter) >= limit:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync_file(descriptor)

        monkeypatch.setattr(os, "fsync", sync_or_fail)
        try:
            qnet.run(OTHER_SINGLE, directory, overwrite=True)
            break
        except qnet.RunError as error:
            assert "No space left" in str(error)
        assert load_summary(directory) == expected_old
    assert successful_writes > 10 and load_summary(directory) == expected_new


def test_a_gradient_that_raises_leaves_the_old_results_and_inputs(tmp_path):
    directory, faulty = tmp_path / "out", build_faulty_experiment("raise", tmp_path)
    expected = summarize_results(qnet.run(SINGLE, directory))
    with pytest.raises(ZeroDivisionError, match="keeps its old results"):
        qnet.run(faulty, directory, overwrite=True)
    assert load_summary(directory) == expected
    assert summarize_results(qnet.run(directory / "experiment.yaml", tmp_path / "again")) == expected
    assert "an unfinished --overwrite run is in" in run_qnet("report", directory).stdout


@pytest.mark.parametrize("resumed", ["old", "new"])
def test_either_experiment_resumes_after_an_interrupted_overwrite(resumed, tmp_path):
    directory, interrupting = tmp_path / "out", build_faulty_experiment("SIGUSR1", tmp_path)
    qnet.run(BASE, directory, overrides={"run.iterations": 50})
    with pytest.raises(qnet.RunError, match="interrupted"):
        qnet.run(interrupting, directory, overwrite=True)
    assert qnet.load(directory).iterations == 50
    config = BASE if resumed == "old" else interrupting
    result = qnet.run(config, directory, resume=True)
    assert result.attempts[-1].ranks[0].header["start"] >= 50
    assert_identical_results(qnet.load(directory), qnet.run(config, tmp_path / "uninterrupted"))


@pytest.mark.parametrize(("steps", "replaces"), [([50], False), ([50, 0.01], True)])
def test_a_sweep_replaces_results_unless_every_case_diverges(steps, replaces, tmp_path):
    qnet.run(BASE, tmp_path)
    with pytest.raises(qnet.RunError, match="diverged"):
        qnet.run(BASE | {"sweep": {"algorithm.step": steps}}, tmp_path, overwrite=True)
    assert isinstance(qnet.load(tmp_path), dict) == replaces


def test_partial_resume_of_a_failed_overwrite_preserves_other_cases(tmp_path):
    directory, faulty = tmp_path / "out", build_faulty_experiment("raise", tmp_path)
    expected = summarize_results(qnet.run(SWEEP, directory))
    with pytest.raises(ZeroDivisionError):
        qnet.run(
            BASE | {"cases": {"a": {}, "b": {"problem": faulty["problem"] | {"kind": "custom"}}}},
            directory,
            overwrite=True,
        )
    qnet.run(BASE | {"cases": {"a": {}}}, directory, resume=True)
    assert load_summary(directory) == expected


def test_stored_experiment_copies_its_inputs_to_each_output_directory(tmp_path):
    expected = summarize_results(qnet.run(SINGLE, tmp_path / "first"))
    for name in ("second", "first"):
        qnet.run(tmp_path / "first/experiment.yaml", tmp_path / name, overwrite=True)
    for name in ("first", "second"):
        moved = (tmp_path / name).move(tmp_path / f"moved-{name}")
        assert summarize_results(qnet.run(moved / "experiment.yaml", moved, resume=True)) == expected


def test_an_input_in_an_unfinished_replacement_is_not_discarded(tmp_path):
    qnet.run(BASE, tmp_path)
    with pytest.raises(qnet.RunError, match="diverged"):
        qnet.run(SINGLE, tmp_path, overrides={"algorithm.step": 1e9}, overwrite=True)
    staging = tmp_path / ".qnet-replacement"
    with pytest.raises(qnet.InputError, match="is an input of this experiment"):
        qnet.run(staging / "experiment.yaml", tmp_path, overrides={"algorithm.step": 0.005}, overwrite=True)
    assert len(list(staging.glob("given-*"))) == 1


def test_a_peer_replaces_results_only_when_it_closes(tmp_path):
    expected = qnet.run(BASE, tmp_path)
    with qnet.Peer({"graph": BASE["graph"]}, np.zeros(2), tmp_path, overwrite=True) as peer:
        peer.exchange(np.ones((5, 2)))
        assert_identical_results(qnet.load(tmp_path), expected)
    assert qnet.load(tmp_path).iterations == 1


def test_commit_copies_files_if_hard_links_fail(tmp_path, monkeypatch):
    def raise_cross_device_error(*arguments, **options):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", raise_cross_device_error)
    qnet.run(SWEEP, tmp_path / "out")
    qnet.run(OTHER_SWEEP, tmp_path / "out", overwrite=True)
    assert load_summary(tmp_path / "out") == summarize_results(qnet.run(OTHER_SWEEP, tmp_path / "new"))


def test_format_1_is_replaced_completely(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/format-1/run", tmp_path / "out")
    qnet.run(BASE, directory, overwrite=True)
    qnet.run(BASE, tmp_path / "new")
    assert read_tree(directory).keys() == read_tree(tmp_path / "new").keys()


def test_an_input_among_the_old_results_is_not_replaced(tmp_path):
    qnet.run(BASE | {"problem": {"kind": "regression", "dim": 1}, "run": {}}, tmp_path)
    (estimates,) = tmp_path.glob("ledgers/*/*.npy")
    with pytest.raises(qnet.InputError, match="is an input of this experiment"):
        qnet.run(BASE | {"problem": {"kind": "average", "values": estimates}}, tmp_path, overwrite=True)


@pytest.mark.mpi
def test_ranks_replace_the_results_of_hosts_that_share_no_directory(tmp_path):
    file = write_experiment(BASE, tmp_path / "e.yaml")
    for options in (["--set", "run.seed=9"], ["--overwrite"]):
        first, second = ([*QNET, "run", file, "--out", tmp_path / name, *options] for name in "ab")
        process = run_process([*build_launch_command(1), *first, ":", "-n", 2, *second])
        assert process.returncode == 0, process.stderr
    assert_identical_results(
        qnet.load(tmp_path / "a", tmp_path / "b"), qnet.run(BASE, tmp_path / "single-process")
    )
    assert not list(tmp_path.glob("*/.qnet-*"))


def test_a_report_on_a_full_disk_leaves_the_previous_one(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    qnet.run(BASE, tmp_path)
    assert run_qnet("report", tmp_path).returncode == 0
    expected = read_tree(tmp_path)
    process = run_qnet("report", tmp_path, preexec_fn=limit_file_size)
    assert process.returncode == 2 and "cannot write" in process.stderr and "Traceback" not in process.stderr
    assert read_tree(tmp_path) == expected
    qnet.run(BASE, tmp_path, overwrite=True)
    assert not (tmp_path / "report").exists()
