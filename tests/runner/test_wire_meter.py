"""`measured_wire_bytes`, with MPI over TCP on the loopback interface. tests/cluster checks its accuracy."""

import json
import socket
import sys

import pandas as pd
import pytest

import qnet
from qnet.comm.sockets import TcpSocket, has_tcp_counters, list_tcp_sockets
from qnet.comm.wire_meter import count_wire_bytes
from qnet.runner.launcher import build_launch_command
from tests.launching import QNET, run_on_ranks, run_process, run_qnet, write_experiment

pytestmark = pytest.mark.skipif(not has_tcp_counters(), reason="needs Linux")
PATH = {
    "graph": {"kind": "path", "agents": 3},
    "problem": {"kind": "regression", "dim": 500},
    "algorithm": {"kind": "diffusion", "step": 1e-4},
    "quantizer": "none",
    "run": {"iterations": 100},
}
# Rank 1 also sends rank 0 a megabyte on a connection of the user's.
PEER_SCRIPT = """
import socket, sys, numpy as np, qnet
from qnet.comm.startup import join_world
world, server = join_world(), socket.create_server(("127.0.0.1", 0))
address = tuple(world.broadcast_value(server.getsockname()))
connection = socket.create_connection(address) if world.rank else server.accept()[0]
w = np.ones(500)
with qnet.Peer({"graph": {"kind": "path", "agents": 2}, "quantizer": "none"}, w, sys.argv[1]) as peer:
    for _ in range(10):
        connection.sendall(bytes(10**5)) if world.rank else connection.recv(10**5, socket.MSG_WAITALL)
        peer.exchange(w)
"""


def run_over_tcp(rank_count, *command):
    launcher = build_launch_command(rank_count)
    if "self,sm" not in launcher:
        pytest.skip("needs Open MPI 5")
    launcher[launcher.index("self,sm")] = "self,tcp"
    process = run_process([*launcher, "--mca", "btl_tcp_if_include", "lo", *command])
    assert process.returncode == 0, process.stderr
    return process.stdout


def assert_payload_plus_headers(measured_bytes, payload_bytes, message_count):
    """On loopback a message is one frame, with 22 + 66 bytes of headers and at most one acknowledgement."""
    assert payload_bytes + 88 * message_count <= measured_bytes
    assert measured_bytes <= payload_bytes + (88 + 66) * message_count + 0.05 * payload_bytes


@pytest.mark.parametrize(("host", "header_bytes"), [("127.0.0.1", 54), ("::1", 74)])
def test_counters_of_a_connection(host, header_bytes):
    try:
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"the loopback interface lacks {host}")
    with server, socket.create_connection(server.getsockname()[:2]) as client, server.accept()[0] as accepted:

        def read_socket(tcp):
            local, remote = tcp.getsockname()[:2], tcp.getpeername()[:2]
            return next(x for x in list_tcp_sockets() if (x.local, x.remote) == (local, remote))

        initial = read_socket(client)
        client.sendall(bytes(100))
        assert len(accepted.recv(100)) == read_socket(accepted).received_bytes == 100
        assert initial.header_bytes in (header_bytes, header_bytes + 12)
        assert count_wire_bytes(initial, read_socket(client)) == 100 + initial.header_bytes
        assert client.getblocking()


def test_frame_counter_wraps():
    earlier = TcpSocket(("127.0.0.1", 1), ("127.0.0.1", 2), 0, 2**40, 2**32 - 2, 66)
    assert count_wire_bytes(earlier, earlier._replace(sent_bytes=2**40 + 7, frame_count=3)) == 7 + 5 * 66


@pytest.mark.mpi
def test_each_case_and_attempt_counts_its_own_loop_by_peer(tmp_path):
    path = write_experiment(PATH | {"cases": {"a": {}, "b": {"problem.dim": 1000}}}, tmp_path / "e.yaml")
    command = [*QNET, "run", path, "--out", tmp_path / "out", "--resume"]
    run_over_tcp(3, *command, "--set", "run.iterations=40")
    assert "MB measured" in run_over_tcp(3, *command)
    summaries = json.loads(run_qnet("report", tmp_path / "out", "--json").stdout)["runs"]
    for summary in summaries.values():
        assert (summary["wire_bytes_source"], summary["measured_wire_note"]) == ("measured", None)
        by_peer = {(x["from"], x["to"]): x["measured_wire_bytes"] for x in summary["rank_links"]}
        by_rank = [rank["measured_wire_bytes"] for rank in summary["ranks"]]
        assert (
            summary["wire_bytes"] == summary["measured_wire_bytes"] == sum(by_peer.values()) == sum(by_rank)
        )
        for edge in summary["edges"]:
            assert_payload_plus_headers(by_peer[edge["from"], edge["to"]], edge["bytes"], edge["messages"])

    assert run_qnet("report", tmp_path / "out").returncode == 0
    assert "MB measured" in (tmp_path / "out/report/report.html").read_text()
    column = pd.read_csv(tmp_path / "out/report/runs.csv")["measured_wire_bytes"]
    assert column.tolist() == [summary["measured_wire_bytes"] for summary in summaries.values()]

    result = qnet.run(path, tmp_path / "out", overrides={"run.iterations": 101}, resume=True)["a"]
    assert result.measured_wire_bytes is None
    assert result.summary()["measured_wire_note"] == "in one of its attempts, the run was in one process"


@pytest.mark.mpi
def test_peer_excludes_the_users_connection(tmp_path):
    run_over_tcp(2, sys.executable, "-c", PEER_SCRIPT, tmp_path)
    result = qnet.load(tmp_path)
    assert_payload_plus_headers(result.measured_wire_bytes, result.payload_bytes, 20)


@pytest.mark.parametrize(
    ("rank_count", "reason"), [(1, "one process"), pytest.param(3, "shared memory", marks=pytest.mark.mpi)]
)
def test_report_falls_back_to_the_estimate_with_a_reason(rank_count, reason, tmp_path):
    summary = run_on_ranks(rank_count, PATH, tmp_path / "out").summary()
    assert (summary["measured_wire_bytes"], summary["rank_links"]) == (None, [])
    assert (summary["wire_bytes"], summary["wire_bytes_source"]) == (
        summary["estimated_wire_bytes"],
        "estimated",
    )
    output = run_qnet("report", tmp_path / "out").stdout
    assert "wire bytes, estimated" in output and reason in output
    assert reason in (tmp_path / "out/report/report.html").read_text()
