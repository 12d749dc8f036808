"""One job at a time writes to a directory, with or without `flock`."""

import errno
import fcntl
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import qnet
from qnet.storage import lock
from qnet.storage.lock import DirectoryLock, is_locked
from tests.launching import QNET, TIMEOUT, write_experiment
from tests.runner.experiments import BASE


@pytest.fixture(params=["flock", "noflock", "localflock"])
def file_system(request, monkeypatch):
    """Under Lustre's `localflock`, a lock always succeeds as far as another host can tell."""

    def fake_flock(file, operation):
        if request.param == "noflock":
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    if request.param != "flock":
        monkeypatch.setattr(fcntl, "flock", fake_flock)
    for name, seconds in {"_LEASE_SECONDS": 2.0, "_RENEWAL_SECONDS": 0.05, "_GRACE_SECONDS": 0.3}.items():
        monkeypatch.setattr(lock, name, seconds)


def write_foreign_lock(directory):
    """The lock that a job on another host leaves when it is killed."""
    with DirectoryLock(directory).hold_lock():
        lines = (directory / ".qnet-lock").read_text().splitlines(keepends=True)
    replaced = ("host=elsewhere\n" if line.startswith("host=") else line for line in lines)
    (directory / ".qnet-lock").write_text("".join(replaced))


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
def test_second_job_is_rejected_while_locked(file_system, options, tmp_path):
    with DirectoryLock(tmp_path).hold_lock(), pytest.raises(qnet.InputError, match="another job is running"):
        qnet.run(BASE, tmp_path, **options)
    assert not is_locked(tmp_path) and qnet.run(BASE, tmp_path, **options).status == "complete"


def test_the_lock_of_a_dead_host_expires(file_system, tmp_path):
    write_foreign_lock(tmp_path)
    assert is_locked(tmp_path)
    assert qnet.run(BASE, tmp_path).status == "complete"


def test_a_job_whose_lock_was_taken_over_stops(file_system, tmp_path):
    def replace_lock_file(w, agent, iteration):
        if (agent, iteration) == (0, 5):
            (tmp_path / "other").write_text("another job's")
            (tmp_path / "other").replace(tmp_path / ".qnet-lock")
        return w

    config = BASE | {"problem": {"gradient": replace_lock_file, "dim": 1}, "run": {"iterations": 10**9}}
    with pytest.raises(qnet.RunError, match="has taken over"):
        qnet.run(config, tmp_path)
    assert (tmp_path / ".qnet-lock").read_text() == "another job's"


def test_a_sweep_and_a_job_in_its_case_exclude_each_other(tmp_path):
    sweep = BASE | {"cases": {"a": {}}}
    qnet.run(sweep, tmp_path)
    for locked_directory, config, directory in [
        (tmp_path, BASE, tmp_path / "a"),
        (tmp_path / "a", sweep, tmp_path),
    ]:
        with (
            DirectoryLock(locked_directory).hold_lock(),
            pytest.raises(qnet.InputError, match="another job is running"),
        ):
            qnet.run(config, directory, resume=True)


def test_exactly_one_concurrent_job_acquires_the_lock(file_system, tmp_path):
    barrier = threading.Barrier(4)

    def try_acquire_lock(_):
        barrier.wait()
        try:
            with DirectoryLock(tmp_path).hold_lock():
                time.sleep(1)
        except qnet.InputError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(try_acquire_lock, range(4))) == 1


def test_second_concurrent_overwrite_reports_the_conflict(tmp_path):
    directory = tmp_path / "out"
    qnet.run(BASE, directory)
    file = write_experiment(BASE | {"run": {"iterations": 10**9}}, tmp_path / "e.yaml")
    arguments = [*QNET, "run", file, "--out", directory, "--overwrite"]
    with (
        subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as first,
        subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as second,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT
            while first.poll() is None and second.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
            (rejected,) = (job for job in (first, second) if job.poll() is not None)
            assert rejected.returncode == 2 and "another job is running" in rejected.stderr.read()
        finally:
            first.kill()
            second.kill()
    assert qnet.load(directory).status == "complete"
