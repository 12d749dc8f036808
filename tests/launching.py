"""Runs qnet's command line in subprocesses, with or without mpiexec, under a timeout."""

import subprocess
import sys
from pathlib import Path

import qnet
from qnet.experiment.document import dump_yaml
from qnet.runner.launcher import build_launch_command

ROOT = Path(__file__).parent.parent
QNET = [sys.executable, "-m", "qnet"]
TIMEOUT = 200  # seconds


def run_process(command, **options):
    """Run `command` and capture its output. `options` are passed to Popen.

    After TIMEOUT the process gets SIGTERM, not SIGKILL, so that an MPI launcher can terminate its ranks.
    """
    options |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            process.terminate()
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def run_qnet(*arguments, ranks=None, **options):
    """Run `qnet ARGUMENTS`, under `mpiexec -n RANKS` if `ranks` is set."""
    return run_process([*(build_launch_command(ranks) if ranks else []), *QNET, *arguments], **options)


def write_experiment(config, path):
    """Write `config` as YAML and return `path`."""
    path.write_text(dump_yaml(config), encoding="utf-8")
    return path


def run_on_ranks(rank_count, config, output_directory, *arguments):
    """Run `config` and return its result. With one rank and no `arguments`, it runs in this process."""
    if rank_count == 1 and not arguments:
        return qnet.run(config, output_directory)
    path = write_experiment(config, output_directory.with_name(f"{output_directory.name}.yaml"))
    ranks = rank_count if rank_count > 1 else None
    process = run_qnet("run", path, "--out", output_directory, "--quiet", *arguments, ranks=ranks)
    assert process.returncode == 0, process.stderr
    return qnet.load(output_directory)
