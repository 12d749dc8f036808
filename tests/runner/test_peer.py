"""`qnet.Peer`, driven by a user's training loop."""

import re
import sys

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import run_process, run_qnet

NETWORK = {"graph": {"kind": "ring", "agents": 3}, "algorithm": {"step": 0.05}}
DIRECTED = {"kind": "ring", "agents": 3, "directed": True}
SCRIPT = f"""
import sys, numpy as np, qnet

w = np.zeros(4, np.float32)
with qnet.Peer({NETWORK}, w, sys.argv[1]) as peer:
    for iteration in range(300):
        w -= 0.05 * (w - peer.agents[0])
        peer.exchange(w)
        assert peer.agents != [int(sys.argv[2])], "the loop's own error"
"""


@pytest.mark.parametrize(
    "kind", ["diffusion", "error-feedback", "choco", "exact-diffusion", "beer", "push-sum"]
)
@pytest.mark.parametrize("local_steps", [1, 3])
def test_peer_matches_runner_with_same_steps(kind, local_steps, tmp_path):
    algorithm, values = {"kind": kind, "step": 0.05, "local_steps": local_steps}, np.eye(3)
    network = NETWORK | {"algorithm": algorithm, "quantizer": "none"}
    w = np.zeros((3, 3))
    with qnet.Peer(network, w[0], tmp_path / "own") as peer:
        for _ in range(50):
            w -= 0.05 * (w - values)
            peer.exchange(w)
    keys = network | {"problem": {"kind": "average", "values": values.tolist()}, "run": {"iterations": 50}}
    expected, result = qnet.run(keys, tmp_path / "run"), qnet.load(tmp_path / "own")
    assert w == pytest.approx(expected.estimates[0])
    assert result.status == "complete" and result.iterations == 50
    assert result.payload_bytes == peer.payload_bytes == expected.payload_bytes


@pytest.mark.mpi
def test_under_mpirun(tmp_path):
    process = run_process([*build_launch_command(3), sys.executable, "-c", SCRIPT, tmp_path, -1])
    assert process.returncode == 0, process.stderr
    result = qnet.load(tmp_path)
    assert result.estimates.dtype == np.float32 and np.allclose(result.estimates, 1, atol=0.2)
    assert result.summary()["mpi_bytes"] == result.payload_bytes


@pytest.mark.mpi
def test_exception_in_user_loop_aborts_all_ranks(tmp_path):
    process = run_process([*build_launch_command(3), sys.executable, "-c", SCRIPT, tmp_path, 2])
    assert process.returncode != 0 and "the loop's own error" in process.stderr


@pytest.mark.mpi
@pytest.mark.parametrize("network", [{}, {"algorithm": {"kind": "push-sum"}, "graph": DIRECTED}])
def test_early_exit_names_the_rank(network, tmp_path):
    script = SCRIPT.replace("range(300)", "range(300 - (peer.agents == [1]))")
    script = script.replace(str(NETWORK), str(NETWORK | network))
    process = run_process([*build_launch_command(3), sys.executable, "-c", script, tmp_path, -1])
    assert (
        process.returncode != 0 and process.stderr.count("rank 1 (agent 1) finished after 299 exchanges") == 1
    )
    assert qnet.load(tmp_path).status == "failed"


def test_schedule_and_optimizer_are_rejected(tmp_path):
    with pytest.raises(qnet.InputError, match=r"optimizer: .* your own loop"):
        qnet.Peer(NETWORK | {"optimizer": "adamw"}, np.zeros(2), tmp_path)
    with pytest.raises(qnet.InputError, match=r"algorithm\.schedule: .* your own loop"):
        qnet.Peer(NETWORK | {"algorithm": {"schedule": {"every": 10}}}, np.zeros(2), tmp_path)


@pytest.mark.parametrize("vector", [[0.0] * 3, np.zeros(3, int), np.zeros(0), None])
def test_non_float_start_is_rejected(vector, tmp_path):
    with pytest.raises(qnet.InputError, match=r"start: .* float32 or float64"):
        qnet.Peer(NETWORK, vector, tmp_path)


def test_invalid_vector_is_rejected_and_run_length_is_unplanned(tmp_path):
    with qnet.Peer(NETWORK, np.zeros(2), tmp_path) as peer:
        for vector, message in ((np.zeros(5), "got 5 values"), (np.broadcast_to(0.0, 6), "read-only")):
            with pytest.raises(qnet.InputError, match=message):
                peer.exchange(vector)
        peer.exchange(np.zeros(6))
    assert qnet.load(tmp_path).summary()["planned_iterations"] is None
    assert re.search(r"iterations +1 *\n", run_qnet("report", tmp_path).stdout)
    assert "<dt>iterations</dt><dd>1</dd>" in (tmp_path / "report/report.html").read_text()
