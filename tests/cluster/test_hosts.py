"""`qnet run` and `qnet doctor` on four emulated hosts without a shared file system."""

import json
import shlex

import pytest

import qnet
from launch.testbed import SUBNET, Hosts
from tests.cluster.support import assert_identical_result, run_checked
from tests.launching import QNET, run_qnet, write_experiment

pytestmark = pytest.mark.cluster
RUN_COMMAND = [*QNET, "run", "experiment.yaml", "--out", "out", "--resume"]


@pytest.fixture
def hosts(tmp_path):
    (tmp_path / "hosts").mkdir()
    with Hosts(4, tmp_path / "hosts", private=True) as hosts:
        yield hosts


def list_output_directories(hosts):
    return [hosts.directory / name / "out" for name in hosts.names]


def test_hosts_without_shared_files_match_single_process(hosts, experiment, tmp_path):
    write_experiment(experiment, hosts.directory / "host0" / "experiment.yaml")
    output = run_checked(hosts, hosts.build_mpiexec_command(RUN_COMMAND))
    assert output.startswith("Complete. Each host has its own")

    listing = run_checked(hosts, hosts.build_host_command("host1", ["ls", hosts.directory]))
    assert listing.split() == ["out"]
    directories = list_output_directories(hosts)
    assert [len(list(directory.glob("ledgers/*/*.qnet"))) for directory in directories] == [1, 1, 1, 1]
    assert_identical_result(qnet.load(*directories), qnet.run(experiment, tmp_path / "single-process"))

    first, second, _, fourth = directories
    summary = json.loads(run_qnet("report", first, second, fourth, "--json").stdout)
    assert (summary["status"], summary["missing_ranks"]) == ("degraded", [2])
    assert "rank 2" in summary["faults"][0]


@pytest.mark.parametrize(("first_rank_count", "resumed_rank_count"), [(4, 7), (6, 4)])
def test_private_directories_resume_at_another_rank_count(
    hosts, experiment, tmp_path, first_rank_count, resumed_rank_count
):
    write_experiment(experiment, hosts.directory / "host0" / "experiment.yaml")
    short_run_command = [*RUN_COMMAND, "--set", "run.iterations=150"]
    run_checked(hosts, hosts.build_mpiexec_command(short_run_command, first_rank_count))
    run_checked(hosts, hosts.build_mpiexec_command(RUN_COMMAND, resumed_rank_count))

    result = qnet.load(*list_output_directories(hosts))
    assert [attempt.ranks[0].header["start"] for attempt in result.attempts] == [0, 150]
    assert_identical_result(result, qnet.run(experiment, tmp_path / "single-process"))


def test_doctor_reaches_every_host(hosts):
    output = run_checked(hosts, hosts.build_mpiexec_command([*QNET, "doctor"]))
    assert "4 ranks on host0 (1), host1 (1), host2 (1), host3 (1)" in output
    assert "12 of 12" in output


def test_doctor_times_out_when_hosts_are_unreachable(hosts):
    # Send frames from host1 to host2 to an unused MAC address. The launcher's connections still work.
    misroute_command = f"ip neighbour replace {SUBNET}.3 lladdr 02:00:00:00:00:01 dev eth0"
    run_checked(hosts, hosts.build_host_command("host1", misroute_command.split()))
    process = hosts.run(hosts.build_mpiexec_command([*QNET, "doctor", "--timeout", "10"]))
    assert process.returncode not in (0, 2)
    assert "still waits for" in process.stderr and "firewall" in process.stderr
    assert "Reach" not in process.stdout


def test_doctor_reports_differences_between_hosts(hosts):
    per_host_cache_script = f'NUMBA_CACHE_DIR="/run/$(hostname)" exec {shlex.join(QNET)} doctor'
    output = run_checked(hosts, hosts.build_mpiexec_command(["sh", "-c", per_host_cache_script], 2))
    assert output.count("DIFFERS") == 1
    assert "host1: cold, so the first run compiles, in /run/host1" in output
