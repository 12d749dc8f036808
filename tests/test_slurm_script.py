"""Tests the requeue logic of launch/slurm.sbatch, with stub scripts in place of Slurm's commands."""

import os

import pytest

from tests.launching import ROOT, run_process

FAILS_ONCE = 'test -e "$0.failed" || { touch "$0.failed"; exit 1; }; '


@pytest.mark.parametrize(
    ("squeue", "scontrol", "is_requeued"),
    [
        ("echo RUNNING", "", True),
        (FAILS_ONCE + "echo RUNNING", "", True),
        ("exit 1", "", True),
        ("true", "", True),
        ("echo RUNNING", FAILS_ONCE, True),
        (FAILS_ONCE + "echo COMPLETING", "", False),
    ],
)
def test_interrupted_job_is_requeued_unless_cancelled(squeue, scontrol, is_requeued, tmp_path):
    scripts = {"srun": "exit 75", "sleep": "true", "squeue": squeue, "scontrol": scontrol + 'echo "$@"'}
    for name, body in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    process = run_process(["bash", ROOT / "launch/slurm.sbatch", "experiment.yaml", "out"], env=environment)
    assert (process.returncode, process.stdout) == (75, "requeue 7\n" * is_requeued)
