"""Exceptions, stalled or killed ranks and full disks cause neither a deadlock nor a wrong result."""

import os
import resource

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import run_process, run_qnet, write_experiment
from tests.runner.experiments import BASE, COSTS, assert_identical_results


def run_with_fault(tmp_path, action, faulty_agent=1, rank_count=3, **sections):
    """Run a ring of one agent per rank into tmp_path/out. See `costs.Faulty` for `action`."""
    problem = {"factory": f"{COSTS}:Faulty", "options": {"what": action, "faulty_agent": faulty_agent}}
    config = {"graph": {"kind": "ring", "agents": rank_count}, "problem": problem} | sections
    path = write_experiment(config, tmp_path / "e.yaml")
    return run_qnet("run", path, "--out", tmp_path / "out", "-n", rank_count)


@pytest.mark.mpi
def test_exception_in_gradient_terminates_all_ranks(tmp_path):
    process = run_with_fault(tmp_path, "raise")
    assert process.returncode not in (0, 2)
    assert process.stderr.count("ZeroDivisionError: injected gradient error") == 1
    assert qnet.load(tmp_path / "out").status == "failed"


@pytest.mark.mpi
def test_timeout_error_names_unresponsive_neighbour(tmp_path):
    process = run_with_fault(tmp_path, "SIGSTOP", rank_count=5, run={"timeout": 4})
    assert process.returncode not in (0, 2)
    assert process.stderr.count("answered no heartbeat") == 1 and "rank 1 (agent 1)" in process.stderr


@pytest.mark.mpi
@pytest.mark.parametrize("healthy_iterations", [100, 10**9])
def test_timeout_error_names_unresponsive_single_rank_group(healthy_iterations, tmp_path):
    problem = {"kind": "custom", "factory": f"{COSTS}:Faulty", "options": {"what": "SIGSTOP"}}
    cases = {"healthy": {"run.iterations": healthy_iterations}, "stopping": {"problem": problem}}
    path = write_experiment(BASE | {"run": {"timeout": 3}, "cases": cases}, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", tmp_path / "out", "--groups", 2, ranks=2)
    assert process.returncode not in (0, 2)
    assert process.stderr.count("no heartbeat within 3 s") == 1 and "rank 1 on" in process.stderr


@pytest.mark.mpi
def test_slow_group_does_not_time_out(tmp_path):
    problem = {"kind": "custom", "factory": f"{COSTS}:Faulty", "options": {"what": "sleep"}}
    config = BASE | {"run": {"timeout": 4}, "cases": {"fast": {}, "slow": {"problem": problem}}}
    path = write_experiment(config, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", tmp_path / "out", "--groups", 2, ranks=2)
    assert process.returncode == 0, process.stderr


@pytest.mark.mpi
def test_slow_neighbour_does_not_time_out(tmp_path):
    process = run_with_fault(tmp_path, "sleep", run={"timeout": 4})
    assert process.returncode == 0, process.stderr
    ranks = qnet.load(tmp_path / "out").summary()["ranks"]
    assert ranks[1]["computing_seconds"] >= 10 and ranks[0]["waiting_seconds"] > ranks[0]["computing_seconds"]


@pytest.mark.mpi
def test_wait_for_responsive_neighbour_is_bounded(tmp_path):
    process = run_with_fault(tmp_path, "sleep", rank_count=2, run={"timeout": 4, "patience": 5})
    assert process.returncode not in (0, 2) and "rank 1 (agent 1) is alive" in process.stderr


@pytest.mark.mpi
def test_stale_session_directory_with_same_pid_does_not_block_launcher(tmp_path):
    # Create the files that a killed launcher leaves behind, then exec the launcher with the same PID.
    script = 'cd "$TMPDIR"; mkdir ompi.$$; touch ompi.$$/pmix.$(hostname).tool.$$; exec "$@"'
    command = ["sh", "-ec", script, "sh", *build_launch_command(1), "echo", "started"]
    assert run_process(command, env=os.environ | {"TMPDIR": str(tmp_path)}).stdout == "started\n"


def test_run_resumes_exactly_after_full_disk(tmp_path):
    config = BASE | {"run": {"iterations": 3000, "repeats": 20, "checkpoint_every": 100}}
    expected, output_directory = qnet.run(config, tmp_path / "uninterrupted"), tmp_path / "out"

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    path = write_experiment(config, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", output_directory, preexec_fn=limit_file_size)
    assert process.returncode == 1 and "cannot write" in process.stderr and "--resume" in process.stderr
    stopped = qnet.load(output_directory)
    assert stopped.status == "interrupted" and stopped.iterations >= 100 and "torn" in stopped.faults[0]
    assert_identical_results(qnet.run(config, output_directory, resume=True), expected)


@pytest.mark.mpi
class TestRankFailure:
    """`run.survive`, which continues a run after a rank is killed."""

    @pytest.fixture(autouse=True)
    def ulfm_support(self):
        if "ulfm" not in build_launch_command(2, survive=True):
            pytest.skip("only Open MPI has ULFM")

    @pytest.mark.parametrize(("failed_agent", "sections"), [(0, {}), (3, {"outages": {"probability": 0.2}})])
    def test_survivors_converge_to_mean_of_survivors(self, failed_agent, sections, tmp_path):
        sections = sections | {"run": {"survive": True, "iterations": 4000}, "algorithm": {"step": 0.005}}
        process = run_with_fault(tmp_path, "SIGKILL", failed_agent, rank_count=5, **sections)
        result, is_alive = qnet.load(tmp_path / "out"), np.arange(5) != failed_agent
        assert result.status == "degraded" and result.iterations == 4000, process.stderr
        assert "degraded" in process.stdout
        assert np.isnan(result.estimates[0, failed_agent]).all()
        assert result.estimates[0, is_alive].mean() == pytest.approx(np.arange(5)[is_alive].mean(), abs=0.05)
        summary = result.summary()
        expected_bits = 8 * summary["payload_bytes"] / summary["messages"] / result.dims[0]
        assert summary["bits_per_component"] == pytest.approx(expected_bits, rel=0.01)
        assert all(edge["messages"] < 100 for edge in summary["edges"] if edge["to"] == failed_agent)

    @pytest.mark.parametrize(
        "sections",
        [{"graph": {"kind": "path", "agents": 4}}, {"subspace": {"kind": "smooth", "rank": 3, "hops": 2}}],
    )
    def test_unrecoverable_failure_interrupts_run(self, sections, tmp_path):
        run_section = {"survive": True, "iterations": 10**9, "checkpoint_every": 20}
        process = run_with_fault(tmp_path, "SIGKILL", rank_count=4, run=run_section, **sections)
        assert process.returncode != 0 and qnet.load(tmp_path / "out").status == "interrupted"
        assert len(list((tmp_path / "out").glob("checkpoints/iteration-40.*/*.npz"))) == 4

    def test_signal_interrupts_degraded_run(self, tmp_path):
        problem = {"factory": f"{COSTS}:KillThenInterrupt"}
        run_section = {"survive": True, "iterations": 10**9}
        run_with_fault(tmp_path, "SIGKILL", rank_count=5, problem=problem, run=run_section)
        result = qnet.load(tmp_path / "out")
        assert [ledger.end and ledger.end["status"] for ledger in result.ledgers].count("interrupted") == 4

    @pytest.mark.parametrize(("options", "message"), [([], "--with-ft ulfm"), (["--groups", 2], "--groups")])
    def test_rejected_overwrite_preserves_previous_results(self, options, message, tmp_path):
        previous = qnet.run(BASE, tmp_path / "out")
        path = write_experiment(BASE | {"run": {"survive": True, "repeats": 2}}, tmp_path / "e.yaml")
        process = run_qnet("run", path, "--out", tmp_path / "out", "--overwrite", *options, ranks=2)
        assert process.returncode == 2 and message in process.stderr
        assert qnet.load(tmp_path / "out").manifest["id"] == previous.manifest["id"]
