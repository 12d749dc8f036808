import os
import sys

import pytest

from qnet.runner.launcher import build_launch_command
from tests.launching import QNET, run_process, run_qnet

pytestmark = pytest.mark.mpi
TOPICS = ["Python", "Packages", "MPI library", "Launcher", "Threads", "ULFM", "Numba cache", "Hosts", "Reach"]


@pytest.mark.parametrize(
    ("options", "ranks", "pairs"), [([], None, "2 of 2"), (["-n", "3"], None, "6 of 6"), ([], 3, "6 of 6")]
)
def test_doctor_prints_each_finding_once(options, ranks, pairs):
    process = run_qnet("doctor", *options, ranks=ranks)
    assert process.returncode == 0, process.stderr
    topics = [line[:13].strip() for line in process.stdout.splitlines()]
    assert topics == ([] if ranks else ["Starting"]) + TOPICS
    assert sys.prefix in process.stdout and pairs in process.stdout


def test_doctor_rejects_a_launcher_of_another_mpi():
    process = run_qnet("doctor", env=os.environ | {"SLURM_STEP_NUM_TASKS": "4"})
    assert process.returncode == 2
    assert "started 4 ranks, but each is alone" in process.stderr


def test_doctor_reports_a_missing_mpi_library():
    process = run_qnet("doctor", ranks=2, env=os.environ | {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"})
    assert process.returncode == 2
    assert "no MPI library could be loaded" in process.stderr and "Traceback" not in process.stderr


def test_doctor_requires_at_least_two_ranks():
    process = run_qnet("doctor", ranks=1)
    assert process.returncode == 2
    assert "start at least 2" in process.stderr


def test_doctor_times_out_if_a_rank_never_initializes():
    process = run_process(
        [*build_launch_command(1), *QNET, "doctor", "--timeout", "2", ":", "-n", "1", "sleep", "100"]
    )
    assert process.returncode not in (0, 2)
    assert "after 2 s" in process.stderr and "still waits for MPI to start" in process.stderr
