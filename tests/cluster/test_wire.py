"""Compares the measured and the estimated wire bytes with the transmit counters of the hosts' interfaces."""

import pytest

import qnet
from launch.testbed import Hosts
from tests.cluster.support import run_checked
from tests.launching import QNET, ROOT, write_experiment

pytestmark = pytest.mark.cluster
FLOAT32 = {"kind": "none", "precision": "float32"}
MPICH_PREFIX = ROOT / ".venv/mpich"  # `make test-cluster` installs it


def build_experiment(agent_count, dim, quantizer, iterations):
    return {
        "graph": {"kind": "complete", "agents": agent_count},
        "problem": {"kind": "regression", "dim": dim},
        "algorithm": {"step": 0.1 / dim},
        "quantizer": quantizer,
        "run": {"iterations": iterations},
    }


@pytest.mark.parametrize(
    ("library", "agent_count", "dim", "quantizer", "iterations"),
    [
        pytest.param("Open MPI", 4, 20, "anq", 3000, id="Open MPI, a few bytes"),
        pytest.param("Open MPI", 4, 400, FLOAT32, 1000, id="Open MPI, two frames"),
        pytest.param("Open MPI", 4, 100_000, FLOAT32, 12, id="Open MPI, 400 kB"),
        pytest.param("Open MPI", 16, 20, "anq", 3000, id="Open MPI, bundled"),
        pytest.param("MPICH", 4, 20, "anq", 3000, id="MPICH, a few bytes"),
        pytest.param("MPICH", 4, 100_000, FLOAT32, 12, id="MPICH, 400 kB"),
    ],
)
def test_wire_bytes_match_interface_counters(tmp_path, library, agent_count, dim, quantizer, iterations):
    if library == "MPICH" and not MPICH_PREFIX.is_dir():
        pytest.skip("needs MPICH")
    command = [*QNET, "run", "wire.yaml", "--out", "out", "--overwrite", "--quiet"]

    def count_bytes(iterations):
        write_experiment(build_experiment(agent_count, dim, quantizer, iterations), tmp_path / "wire.yaml")
        initial_bytes = hosts.count_sent_bytes()
        if library == "MPICH":
            run_checked(hosts, hosts.build_mpich_command(command, MPICH_PREFIX))
        else:
            run_checked(hosts, hosts.build_mpiexec_command(command))
        counted, summary = hosts.count_sent_bytes() - initial_bytes, qnet.load(tmp_path / "out").summary()
        assert summary["ranks"][0]["mpi"].startswith(library)
        assert (summary["wire_bytes_source"], summary["measured_wire_note"]) == ("measured", None)
        estimated = summary["estimated_wire_bytes" if agent_count == 4 else "estimated_mpi_wire_bytes"]
        return counted, summary["measured_wire_bytes"], estimated

    with Hosts(4, tmp_path, offload=False) as hosts:
        # Subtracting a one-iteration run removes the launch, which only the interfaces count.
        baseline, total = count_bytes(1), count_bytes(iterations)
    counted, measured, estimated = (a - b for a, b in zip(total, baseline, strict=True))
    print(f"{counted:,} B: measured {measured / counted - 1:+.2%}, estimated {estimated / counted - 1:+.1%}")
    assert measured == pytest.approx(counted, rel=0.03)
    assert total[1] == pytest.approx(counted * iterations / (iterations - 1), rel=0.03)
    if library == "Open MPI":
        assert estimated == pytest.approx(counted, rel=0.1)


def test_only_links_between_hosts_are_measured(tmp_path):
    write_experiment(build_experiment(4, 400, FLOAT32, 200), tmp_path / "wire.yaml")
    with Hosts(2, tmp_path) as hosts:
        *shell, command = hosts.build_mpiexec_command([*QNET, "run", "wire.yaml", "--out", "out"], 4)
        output = run_checked(hosts, [*shell, command.replace("self,tcp", "self,sm,tcp")])
    assert "wire bytes, measured" in output and "only 8 of the 12 links between ranks use TCP" in output
    summary = qnet.load(tmp_path / "out").summary()
    # Ranks are mapped to the hosts in turn.
    expected_links = [(a, b) for a in range(4) for b in range(4) if (a + b) % 2]
    assert [(link["from"], link["to"]) for link in summary["rank_links"]] == expected_links
    assert summary["measured_wire_bytes"] == pytest.approx(summary["estimated_wire_bytes"] * 8 / 12, rel=0.1)
