"""After a client's rank fails, the chain samples the posterior of the remaining clients' data."""

import sys

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import run_process, write_experiment
from tests.sampling.support import (
    CLIENT_ROW_COUNTS,
    CLIENT_SUMS,
    PRIOR_PRECISION,
    ROW_COUNT,
    assert_mean,
    build_gaussian_config,
)

FAILED_AGENT = 2
KILL_AT_FIRST_EVALUATION = f"""
import os, signal
from unittest.mock import patch
from qnet.cli import main
from qnet.problems.gaussian import _GaussianCosts

def kill_failed_rank(self, w):
    if {FAILED_AGENT} in self.rows.agents:
        os.kill(os.getpid(), signal.SIGKILL)
    return {{}}

with patch.object(_GaussianCosts, "compute_metrics", kill_failed_rank):
    main()
"""


@pytest.mark.mpi
@pytest.mark.parametrize(
    "algorithm",
    [{"kind": "qlsd-star"}, {"kind": "qlsd-plus", "participation": 0.6, "downlink": "quantized"}],
)
def test_failed_client_is_treated_as_having_no_rows(tmp_path, algorithm):
    launcher = build_launch_command(5, survive=True)
    if "ulfm" not in launcher:
        pytest.skip("only Open MPI has ULFM")
    config = build_gaussian_config(algorithm | {"step": 0.003}, repeats=32)
    config["run"]["survive"] = True
    arguments = ["run", write_experiment(config, tmp_path / "e.yaml"), "--out", tmp_path / "out"]
    process = run_process([*launcher, sys.executable, "-c", KILL_AT_FIRST_EVALUATION, *arguments])
    result = qnet.load(tmp_path / "out")
    assert result.status == "degraded" and result.iterations == 600, process.stderr
    failed_client = FAILED_AGENT - 1  # agent 0 is the server
    precision = ROW_COUNT - CLIENT_ROW_COUNTS[failed_client] + PRIOR_PRECISION
    expected_mean = np.delete(CLIENT_SUMS, failed_client, axis=0).sum(axis=0) / precision
    assert_mean(result.samples.mean(axis=1), expected_mean)
