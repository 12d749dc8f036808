"""Describes training runs, and launches them on MPI ranks."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.commands import ROOT
from launch.testbed import Hosts
from qnet.runner.launcher import build_launch_command

TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class Trial:
    task: str  # a key of tasks.TASKS
    method: str  # a key of methods.METHODS
    settings: dict[str, Any] = field(default_factory=dict)  # the arguments of the method's start_training
    seed: int = 0
    step_count: int | None = None  # overrides the task's


@dataclass(frozen=True)
class Outcome:
    validation_loss: float
    sent_bytes: float  # by one worker
    parameter_count: int
    seconds: float  # from before start_training to after finish_training
    step_seconds: list[float]
    peak_bytes: int  # the largest peak RSS of a rank, before validation


def run_trials(trials: Sequence[Trial], worker_count: int, **environment: str) -> list[Outcome]:
    """Run `trials` in order, in one job of `worker_count` local ranks with the additional `environment`."""
    with TemporaryDirectory() as directory:
        command = _prepare_worker_command(trials, Path(directory), GLOO_SOCKET_IFNAME="lo", **environment)
        launcher = build_launch_command(worker_count)
        subprocess.run([*launcher, *command], stdin=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS, check=True)
        return _read_outcomes(Path(directory))


def run_trials_on_hosts(trials: Sequence[Trial], hosts: Hosts) -> list[Outcome]:
    """Run `trials` in order, with one rank on each of the test bed's `hosts`."""
    with TemporaryDirectory(dir=hosts.directory) as directory:
        command = _prepare_worker_command(trials, Path(directory), GLOO_SOCKET_IFNAME="eth0")
        process = hosts.run(hosts.build_mpiexec_command(command), TIMEOUT_SECONDS)
        if process.returncode:
            raise RuntimeError(process.stderr)
        return _read_outcomes(Path(directory))


def _prepare_worker_command(trials: Sequence[Trial], directory: Path, **environment: str) -> list[str]:
    (directory / "trials.json").write_text(json.dumps(list(map(asdict, trials))))
    environment |= {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    assignments = [f"{name}={value}" for name, value in environment.items()]
    # mpi4py's runner aborts the job if one rank raises an exception.
    return [
        "env",
        *assignments,
        sys.executable,
        "-m",
        "mpi4py",
        "-m",
        f"{__package__}.worker",
        str(directory),
    ]


def _read_outcomes(directory: Path) -> list[Outcome]:
    return [Outcome(**fields) for fields in json.loads((directory / "outcomes.json").read_text())]
