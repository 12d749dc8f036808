"""Results are independent of the rank count, and ledgers match the traffic that MPI measured."""

import re

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import QNET, ROOT, run_on_ranks, run_process, run_qnet, write_experiment
from tests.runner.experiments import ALL, BASE, RELAYED, assert_identical_results

pytestmark = pytest.mark.mpi
VALID_EXPERIMENT = ROOT / "tests/inputs/clean.yaml"


@pytest.fixture(scope="module")
def single_process_results(tmp_path_factory):
    return qnet.run(ALL, tmp_path_factory.mktemp("single-process"))


@pytest.mark.parametrize("rank_count", [2, 3, 5])
def test_results_are_identical_at_any_rank_count(rank_count, single_process_results, tmp_path):
    results = run_on_ranks(rank_count, ALL, tmp_path / "out")
    for name, expected in single_process_results.items():
        assert_identical_results(results[name], expected)
        if expected.steady_msd_db is not None:
            assert results[name].steady_msd_db == pytest.approx(expected.steady_msd_db, abs=1e-9)
        ideal_bits = expected.summary()["ideal_bits_per_component"]
        assert results[name].summary()["ideal_bits_per_component"] == pytest.approx(ideal_bits)
    if rank_count == 5:
        for name in ("one repeat", "changing graph"):
            assert results[name].summary()["mpi_bytes"] == results[name].payload_bytes


def test_groups_partition_repeats(single_process_results, tmp_path):
    result = run_on_ranks(4, BASE | {"quantizer": {"omega": "paper"}}, tmp_path / "out", "--groups", 2)
    assert_identical_results(result, single_process_results["paper"])
    assert [ledger.header["repeats"].tolist() for ledger in result.ledgers] == [[0], [0], [1], [1]]


def test_input_error_in_one_group_terminates_all_groups(tmp_path):
    config = BASE | {"cases": {"a": {}, "b": {"run.seed": 1}}}
    qnet.run(config, tmp_path / "out")
    path = write_experiment(config | {"cases": {"a": {}, "b": {"run.seed": 2}}}, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", tmp_path / "out", "--resume", "--groups", 2, ranks=4)
    assert process.returncode != 0 and process.stderr.count("has changed") == 1


def test_centralized_baseline_uses_one_rank_per_group(tmp_path):
    config = BASE | {"problem": {"kind": "gaussian", "data": "digits"}, "algorithm": "sgld"}
    result = run_on_ranks(4, config, tmp_path / "out", "--groups", 2)
    assert len(result.ledgers) == 2
    assert np.array_equal(result.samples, qnet.run(config, tmp_path / "single-process").samples)


def test_groups_partition_cases(single_process_results, tmp_path):
    for name, result in run_on_ranks(4, ALL, tmp_path / "out", "--groups", 2).items():
        assert_identical_results(result, single_process_results[name])
        assert len(result.ledgers) == 2


@pytest.mark.parametrize("overrides", [{"graph": {"kind": "geometric", "agents": 7, "radius": 0.5}}, RELAYED])
def test_ledger_matches_open_mpi_monitoring(overrides, tmp_path):
    config = BASE | {"cases": {"only": overrides | {"run.repeats": 1}}}
    agent_count = overrides["graph"].get("agents", 5)
    launcher = build_launch_command(agent_count)
    if "--mca" not in launcher:
        pytest.skip("only Open MPI has monitoring")
    for name, value in {"enable": 2, "enable_output": 3, "filename": tmp_path / "prof"}.items():
        launcher += ["--mca", f"pml_monitoring_{name}", value]
    path = write_experiment(config, tmp_path / "e.yaml")
    process = run_process([*launcher, *QNET, "run", path, "--out", tmp_path / "out"])
    assert process.returncode == 0, process.stderr

    profiles = "".join(profile.read_text() for profile in tmp_path.glob("prof.*.prof"))
    lines = re.findall(r"^E\t(\d+)\t(\d+)\t(\d+) bytes\t(\d+) msgs sent", profiles, re.MULTILINE)
    monitored = {
        (int(sender), int(receiver)): (int(byte_count), int(message_count))
        for sender, receiver, byte_count, message_count in lines
    }
    summary = qnet.load(tmp_path / "out")["only"].summary()
    assert monitored == {
        (edge["from"], edge["to"]): (edge["bytes"], edge["messages"]) for edge in summary["edges"]
    }
    assert summary["mpi_bytes"] == summary["payload_bytes"] > 0
    assert len(monitored) < agent_count * (agent_count - 1)


def test_empty_and_ten_megabyte_messages_are_delivered(tmp_path):
    two_agents = {"graph": {"kind": "path", "agents": 2}, "run": {"iterations": 3}}
    cases = {
        "empty": {"problem": {"kind": "average", "values": [[0, 0], [0, 0]]}, "code": "adaptive"},
        "huge": {"problem": {"kind": "average", "dim": 1_250_000}, "quantizer": "none"},
    }
    results = run_on_ranks(2, two_agents | {"cases": cases}, tmp_path / "out")
    assert results["empty"].link_traffic.tolist() == [[3, 3], [0, 0]]
    assert not results["empty"].estimates.any()
    assert results["huge"].link_traffic[1].tolist() == [3 * 10**7] * 2
    assert np.isfinite(results["huge"].estimates).all() and results["huge"].estimates.any()


def test_eight_ranks_create_output_directory_concurrently(tmp_path):
    output_directory = tmp_path / "new" / "nested" / "directory"
    process = run_qnet("run", VALID_EXPERIMENT, "--set", "graph.agents=8", "--out", output_directory, "-n", 8)
    assert process.returncode == 0, process.stderr
    result = qnet.load(output_directory)
    assert result.status == "complete" and len(result.ledgers) == 8


@pytest.mark.parametrize(
    ("input_name", "rank_count", "message"),
    [("clean", 5, "5 ranks for 4 agents"), ("misspelt-key", 3, "did you mean")],
)
def test_invalid_input_is_reported_once(input_name, rank_count, message, tmp_path):
    path = ROOT / f"tests/inputs/{input_name}.yaml"
    process = run_qnet("run", path, "--out", tmp_path / "out", ranks=rank_count)
    assert process.returncode == 2
    assert process.stderr.count(message) == 1 and "Traceback" not in process.stderr
    assert not (tmp_path / "out").exists()


def test_unknown_option_is_reported_once():
    process = run_qnet("run", "--ouput", "x", ranks=3)
    assert process.returncode == 2 and process.stderr.count("--ouput") == 1


def test_launcher_of_another_mpi_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    process = run_qnet("run", VALID_EXPERIMENT, "--out", tmp_path / "out")
    assert process.returncode == 2 and "another MPI" in process.stderr and "--mpi=pmix" in process.stderr


def test_mpich_under_open_mpi_launcher_is_rejected(tmp_path, monkeypatch):
    if "--mca" in build_launch_command(1):
        pytest.skip("needs MPICH")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("PMIX_RANK", "0")
    process = run_qnet("run", VALID_EXPERIMENT, "--out", tmp_path / "out")
    assert process.returncode == 2 and "another MPI" in process.stderr


def test_ranks_with_different_experiments_are_rejected(tmp_path):
    paths = [write_experiment(BASE | {"run": {"seed": seed}}, tmp_path / f"{seed}.yaml") for seed in (1, 2)]
    first_command, second_command = ([*QNET, "run", path, "--out", tmp_path / "out"] for path in paths)
    process = run_process([*build_launch_command(1), *first_command, ":", "-n", 1, *second_command])
    assert process.returncode == 2 and process.stderr.count("different experiments") == 1


def test_ranks_need_no_shared_experiment_file_or_output_directory(single_process_results, tmp_path):
    path = write_experiment(
        BASE | {"quantizer": {"omega": "paper"}, "run": BASE["run"] | {"iterations": 70}}, tmp_path / "e.yaml"
    )
    for options in ([], ["--resume", "--set", "run.iterations=120"]):
        first_command = [*QNET, "run", path, "--out", tmp_path / "a", *options]
        second_command = [*QNET, "run", tmp_path / "absent.yaml", "--out", tmp_path / "b", *options]
        process = run_process(
            [*build_launch_command(1 + bool(options)), *first_command, ":", "-n", 2, *second_command]
        )
        assert process.returncode == 0, process.stderr
    assert_identical_results(qnet.load(tmp_path / "a", tmp_path / "b"), single_process_results["paper"])
    partial_result = qnet.load(tmp_path / "b")
    assert partial_result.missing_ranks == [0, 1] and partial_result.status == "degraded"
