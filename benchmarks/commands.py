"""Runs qnet and other commands, and measures their wall time and peak memory."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import qnet
from qnet.experiment.document import dump_yaml
from qnet.runner.launcher import build_launch_command

ROOT = Path(__file__).parent.parent
QNET = [sys.executable, "-m", "qnet"]
PAPER_QUANTIZER = {"kind": "anq", "eta": "paper"}
PAPER_SCHEME = {"algorithm": {"kind": "diffusion"}, "quantizer": PAPER_QUANTIZER}
# A child's peak RSS starts at its parent's, so commands are started from this small wrapper process.
_WRAPPER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, sep="\\n")
"""


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_mebibytes: float  # the peak RSS of the largest process
    stdout: str


def measure_command(command: list[Any], **environment: str) -> ResourceUsage:
    """Run `command`, which must succeed, with the additional `environment` variables."""
    wrapped_command = [sys.executable, "-c", _WRAPPER_SCRIPT, *map(str, command)]
    stdout = subprocess.check_output(
        wrapped_command, stdin=subprocess.DEVNULL, text=True, env=os.environ | environment
    )
    *lines, seconds, kibibytes = stdout.splitlines()
    return ResourceUsage(float(seconds), int(kibibytes) / 1024, "\n".join(lines))


def measure_qnet_run(
    config: dict[str, Any], rank_count: int = 1, **environment: str
) -> tuple[ResourceUsage, dict[str, Any]]:
    """Return the resource usage of `qnet run` on `config`, and the run's summary."""
    with tempfile.TemporaryDirectory() as directory:
        path, output_directory = Path(directory, "experiment.yaml"), Path(directory, "out")
        path.write_text(dump_yaml(config))
        launcher = build_launch_command(rank_count) if rank_count > 1 else []
        usage = measure_command([*launcher, *QNET, "run", path, "--out", output_directory], **environment)
        return usage, qnet.load(output_directory).summary()


def measure_iteration_seconds(
    experiment: Any, overrides: dict[str, Any] | None = None, trial_count: int = 3
) -> float:
    """Return the minimum of loop_seconds / iterations over `trial_count` runs in this process."""
    with tempfile.TemporaryDirectory() as output_directory:
        summaries = [
            qnet.run(experiment, output_directory, overrides=overrides, overwrite=True).summary()
            for _ in range(trial_count)
        ]
    return min(summary["loop_seconds"] / summary["iterations"] for summary in summaries)
