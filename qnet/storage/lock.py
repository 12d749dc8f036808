"""The lock that admits one job at a time to a run directory.

It is a lease: a file that is created exclusively and renewed every second, which needs no support
for `flock`. Where `flock` works, the holder takes that too, so a suspended job keeps its lock.
"""

import fcntl
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from qnet.core.errors import InputError, RunError

if TYPE_CHECKING:
    from filelock import SoftFileLease

_LOCK_NAME = ".qnet-lock"
_LEASE_SECONDS = 30.0
_RENEWAL_SECONDS = 1.0
_GRACE_SECONDS = 5.0  # the ranks of a killed launcher outlive it briefly


class DirectoryLock:
    def __init__(self, directory: Path) -> None:
        self._directory, self._path = directory, directory.absolute() / _LOCK_NAME
        self._lease = _create_lease(self._path)

    @contextmanager
    def hold_lock(self, follows_running_job: bool = False) -> Iterator[None]:
        """Take the lock, or raise InputError. The lock of a job that has died is taken over.

        A job that finishes while this one waits is a conflict too, unless `follows_running_job`.
        """
        self._acquire_lease(follows_running_job)
        try:
            with self._path.open("r+b") as file:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield
        finally:
            self._lease.release()

    def check_held(self) -> None:
        """Raise RunError if this job was unresponsive for so long that another took the lock."""
        if (compromise := self._lease.compromise) and compromise.reason == "owner-changed":
            raise RunError(f"another job has taken over {self._directory}, so this one has stopped")

    def _acquire_lease(self, follows_running_job: bool) -> None:
        from filelock import Timeout

        grace_deadline, previous_renewal = time.monotonic() + _GRACE_SECONDS, None
        while True:
            renewal = _read_renewal_time(self._path)
            if previous_renewal and renewal is None and not follows_running_job:
                raise build_conflict_error(self._directory)
            is_flocked = _probe_flock(self._path)
            if not is_flocked:
                with suppress(Timeout):
                    self._lease.acquire(timeout=0)
                    return
            if time.monotonic() > grace_deadline and (is_flocked or renewal != previous_renewal):
                raise build_conflict_error(self._directory)
            previous_renewal = _read_renewal_time(self._path)
            time.sleep(0.05)


def build_conflict_error(directory: Path) -> InputError:
    return InputError(f"another job is running in {directory}; wait for it, or choose another --out")


def is_locked(directory: Path) -> bool:
    """Whether a job holds the lock. A job that died on another host counts until its lease expires."""
    path = directory / _LOCK_NAME
    if (renewal := _read_renewal_time(path)) is None:
        return False
    is_flocked, owner = _probe_flock(path), _create_lease(path).owner
    if is_flocked:
        return True
    is_local = owner is not None and owner.hostname.split("?")[0] == socket.gethostname()
    if is_local and is_flocked is not None:  # `flock` works on this host, so the holder has died
        return False
    return time.time() - renewal < _LEASE_SECONDS


def _create_lease(path: Path) -> SoftFileLease:
    from filelock import SoftFileLease

    return SoftFileLease(
        path, lease_duration=_LEASE_SECONDS, heartbeat_interval=_RENEWAL_SECONDS, thread_local=False
    )


def _read_renewal_time(path: Path) -> float | None:
    try:
        with path.open("rb"):  # opening makes NFS fetch the current attributes
            return path.stat().st_mtime
    except OSError:
        return None


def _probe_flock(path: Path) -> bool | None:
    """Whether a process has the file locked; None if that cannot be determined."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
