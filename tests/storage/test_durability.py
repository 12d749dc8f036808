"""Tests the order of fsync and rename calls, chunking of large arrays, and disk and memory checks."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import qnet
from qnet.core import packing
from qnet.runner.launcher import build_launch_command
from tests.launching import run_process, run_qnet, write_experiment
from tests.runner.experiments import BASE, assert_identical_results
from tests.storage.support import build_experiment

SMALL_LIMITS = """
import sys, qnet
from qnet.core import packing

packing.CHUNK_BYTES, packing.DETACHED_BYTES = 40, 64
qnet.run(sys.argv[1], sys.argv[2], resume=True)
"""


def test_every_file_is_synced_before_its_rename_and_its_directory_after(tmp_path, monkeypatch):
    events, sync_file, replace_file = [], os.fsync, os.replace

    def record_sync(descriptor):
        events.append(("sync", os.fstat(descriptor).st_ino))
        sync_file(descriptor)

    def record_replace(source, target):
        events.append(("rename", Path(target)))
        replace_file(source, target)

    monkeypatch.setattr(os, "fsync", record_sync)
    monkeypatch.setattr(os, "replace", record_replace)
    qnet.run(build_experiment(cases={"a": {}}), tmp_path / "out")
    for path in (tmp_path / "out").rglob("*"):
        if path.is_dir():
            assert ("sync", path.parent.stat().st_ino) in events
        else:
            index = len(events) - 1 - events[::-1].index(("rename", path))
            assert events[index - 1] == ("sync", path.stat().st_ino), path
            assert events[index + 1] == ("sync", path.parent.stat().st_ino), path


@pytest.mark.parametrize("array", [np.arange(60.0).reshape(3, 20).T, np.zeros((0, 2)), np.array(3)])
def test_array_larger_than_chunk_bytes_round_trips(array, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK_BYTES", 7)
    assert np.array_equal(packing.unpack_value(packing.pack_value({"values": array}))["values"], array)


@pytest.mark.mpi
def test_resume_transfers_a_state_larger_than_one_message(tmp_path):
    qnet.run(BASE, tmp_path / "out", overrides={"run.iterations": 50})
    file = write_experiment(BASE, tmp_path / "e.yaml")
    process = run_process(
        [*build_launch_command(3), sys.executable, "-c", SMALL_LIMITS, file, tmp_path / "out"]
    )
    assert process.returncode == 0, process.stderr
    result = qnet.load(tmp_path / "out")
    assert result.attempts[-1].ranks[0].header["start"] == 50
    assert_identical_results(result, qnet.run(BASE, tmp_path / "uninterrupted"))


@pytest.mark.parametrize("subcommand", ["run", "check"])
def test_draws_exceeding_free_disk_space_are_rejected(subcommand, tmp_path):
    config = {
        "graph": {"kind": "star", "agents": 3},
        "problem": {"kind": "gaussian", "data": {"kind": "gaussian-toy", "clients": 2, "dim": 1024}},
        "algorithm": "qlsd",
        "run": {"iterations": 10**12},
    }
    process = run_qnet(subcommand, write_experiment(config, tmp_path / "e.yaml"), cwd=tmp_path)
    assert process.returncode == 2
    assert "7,629,394.5 GiB of disk" in process.stderr and "algorithm.thin" in process.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "problem",
    [
        {"kind": "regression", "dim": 2_000_000_000},
        {"kind": "average", "dim": 2_000_000_000},
        {"kind": "average", "dim": 10**12},
        {"gradient": lambda w: w, "dim": 2_000_000_000},
        {"kind": "torch", "data": "digits", "hidden": [10**6, 10**6]},
    ],
)
def test_model_exceeding_memory_is_rejected(problem, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 2**22}.get)
    with pytest.raises(qnet.InputError, match=r"[\d,]+ GiB of memory"):
        qnet.run({"graph": {"kind": "ring", "agents": 4}, "problem": problem}, tmp_path / "out")
    assert not (tmp_path / "out").exists()
