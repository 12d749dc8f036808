"""The `qnet doctor` command, which tests the MPI installation."""

import sys
from typing import Annotated

from typer import Exit, Option

from qnet.cli.options import check_rank_count
from qnet.comm.environment import get_launcher_size, is_launched, is_printing_rank
from qnet.core.errors import RunError

_LAUNCHER_GRACE_SECONDS = 15  # added to --timeout, for the launcher's start and exit


def diagnose_mpi(
    ranks: Annotated[
        int | None, Option("-n", "--ranks", min=2, help="Start this many local ranks (default 2).")
    ] = None,
    timeout: Annotated[int, Option(min=1, max=86400, help="Seconds to wait for each rank.")] = 60,
) -> None:
    """Show the MPI library and test connectivity between ranks: locally, or under mpirun or srun."""
    if not is_launched():
        raise Exit(_launch_ranks(ranks or 2, timeout))
    check_rank_count(ranks, get_launcher_size())
    from qnet.runner.doctor import diagnose_ranks

    findings = diagnose_ranks(timeout)
    if is_printing_rank():
        for topic, finding in findings.items():
            _print_finding(topic, finding)


def _launch_ranks(rank_count: int, timeout: int) -> int:
    import subprocess

    from qnet.runner.launcher import build_launch_command

    launcher = build_launch_command(rank_count)
    _print_finding("Starting", f"{rank_count} ranks with {launcher[0]}")
    command = [*launcher, sys.executable, "-m", "qnet", "doctor", "--timeout", str(timeout)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            return process.wait(timeout + _LAUNCHER_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()
            raise RunError(
                f"{launcher[0]} did not finish within --timeout={timeout} s; raise --timeout, "
                "or test the launcher with `hostname`"
            ) from None


def _print_finding(topic: str, finding: str) -> None:
    print(f"{topic:13}" + finding.replace("\n", "\n" + 13 * " "), flush=True)
