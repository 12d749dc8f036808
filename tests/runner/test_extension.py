"""`run.max_iterations` doubles a run that is still moving, with one result however the job is run."""

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import QNET, run_on_ranks, run_process, run_qnet, write_experiment
from tests.runner.experiments import BASE, COSTS, assert_identical_results

# The error falls by a factor of 0.9 an iteration, so the run settles at 400.
EXACT = {
    "graph": {"kind": "ring", "agents": 4},
    "problem": {"kind": "custom", "factory": f"{COSTS}:DistinctInitialPoints"},
    "algorithm": {"kind": "exact-diffusion", "step": 0.1},
    "quantizer": "none",
    "run": {"iterations": 50, "max_iterations": 10_000, "repeats": 2},
}
NOISY = BASE | {"run": BASE["run"] | {"iterations": 40, "max_iterations": 10_000}}


def build_faulty(action, fault_iteration, marker, **run_keys):
    options = {"what": action, "fault_iteration": fault_iteration, "marker": str(marker)}
    problem = {"kind": "custom", "factory": f"{COSTS}:Faulty", "options": options}
    return EXACT | {"problem": problem, "run": EXACT["run"] | run_keys}


def assert_same_extension(result, expected):
    assert_identical_results(result, expected)
    summary = result.summary()
    assert summary["iterations"] == summary["planned_iterations"] == expected.iterations
    assert result.convergence == expected.convergence


@pytest.mark.parametrize("experiment", [EXACT, NOISY], ids=["exact", "noisy"])
def test_extended_run_equals_run_of_final_length(experiment, tmp_path):
    result = qnet.run(experiment, tmp_path / "extended")
    assert result.converged and len(result.attempts) == 1 and not result.faults
    assert result.iterations // experiment["run"]["iterations"] in (4, 8, 16)
    fixed = {"run.iterations": result.iterations, "run.max_iterations": None}
    expected = qnet.run(experiment, tmp_path / "fixed", overrides=fixed)
    assert_same_extension(result, expected)
    assert result.steady_msd_db == pytest.approx(expected.steady_msd_db)
    assert_same_extension(qnet.run(result.path / "experiment.yaml", tmp_path / "again"), expected)
    shorter = fixed | {"run.iterations": result.iterations // 2}
    assert not qnet.run(experiment, tmp_path / "shorter", overrides=shorter).converged


def test_extension_ends_at_last_round_within_maximum(tmp_path):
    result = qnet.run(EXACT, tmp_path, overrides={"run.max_iterations": 130, "algorithm.local_steps": 4})
    assert result.iterations == 128 and result.convergence.iterations_needed > 128


def test_disagreement_does_not_extend(tmp_path):
    result = qnet.run(EXACT, tmp_path, overrides={"algorithm.kind": "diffusion", "run.iterations": 500})
    assert result.iterations == 500 and "disagree" in result.convergence.warning


def test_sampler_does_not_extend(tmp_path):
    experiment = NOISY | {
        "problem": {"kind": "gaussian", "data": np.arange(20.0).reshape(10, 2)},
        "algorithm": "langevin",
    }
    assert qnet.run(experiment, tmp_path).iterations == 40


def test_resume_extends_only_with_maximum(tmp_path):
    expected, out = qnet.run(EXACT, tmp_path / "expected"), tmp_path / "out"
    assert qnet.run(EXACT, out, overrides={"run.max_iterations": 100}).iterations == 100
    assert qnet.run(EXACT, out, overrides={"run.iterations": 110}, resume=True).iterations == 110
    assert qnet.run(EXACT | {"run": {"iterations": 120}}, out, resume=True).iterations == 120
    with pytest.raises(qnet.InputError, match=r"run\.max_iterations cannot be less"):
        qnet.run(EXACT, out, overrides={"run.max_iterations": 100}, resume=True)
    for experiment in (EXACT, EXACT, EXACT | {"run": {}}):  # the later ones find it settled
        assert_same_extension(qnet.run(experiment, out, resume=True), expected)


@pytest.mark.mpi
@pytest.mark.parametrize(("rank_count", "arguments"), [(3, []), (4, ["--groups", 2])])
def test_extension_is_independent_of_ranks(rank_count, arguments, tmp_path):
    expected = qnet.run(NOISY, tmp_path / "expected")
    qnet.run(BASE, tmp_path / "out")
    result = run_on_ranks(rank_count, NOISY, tmp_path / "out", "--overwrite", *arguments)
    assert_same_extension(result, expected)
    for iteration, sketch in expected.ledgers[0].sketches.items():
        assert sum(ledger.sketches[iteration] for ledger in result.ledgers) == pytest.approx(sketch)


@pytest.mark.mpi
@pytest.mark.parametrize(("action", "fault_iteration"), [("SIGUSR1", 99), ("SIGKILL", 100), ("SIGKILL", 390)])
def test_resume_on_separate_hosts_continues_extension(action, fault_iteration, tmp_path):
    experiment = build_faulty(action, fault_iteration, tmp_path / "marker", checkpoint_every=50)
    path, hosts = write_experiment(experiment, tmp_path / "e.yaml"), [tmp_path / "a", tmp_path / "b"]

    def run_on_hosts(*arguments):
        first, second = ([*QNET, "run", path, "--out", host, *arguments] for host in hosts)
        return run_process([*build_launch_command(1), *first, ":", "-n", 1, *second])

    assert run_on_hosts().returncode != 0
    assert qnet.load(*hosts).converged is False
    process = run_on_hosts("--resume")
    assert process.returncode == 0, process.stderr
    expected = qnet.run(experiment, tmp_path / "expected")
    assert expected.iterations == 400 and expected.converged
    for order in (hosts, hosts[::-1]):  # each host has a manifest
        assert_same_extension(qnet.load(*order), expected)


@pytest.mark.mpi
@pytest.mark.parametrize("iteration", [49, 50])
def test_divergence_near_vote_ends_only_its_case(iteration, tmp_path):
    problem = {"factory": f"{COSTS}:ExplodingGradient", "options": {"iteration": iteration, "dim": 2}}
    cases = {"diverging": {"problem": problem}, "healthy": {}}
    path = write_experiment(EXACT | {"cases": cases}, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", tmp_path / "out", ranks=4)
    results = qnet.load(tmp_path / "out")
    assert results["diverging"].status == "failed", process.stderr
    assert_same_extension(results["healthy"], qnet.run(EXACT, tmp_path / "expected"))


@pytest.mark.mpi
@pytest.mark.parametrize(("fault_iteration", "expected_iterations"), [(10**6, 400), (99, 100), (120, 200)])
def test_run_extends_until_rank_fails(fault_iteration, expected_iterations, tmp_path):
    if "ulfm" not in build_launch_command(2, survive=True):
        pytest.skip("only Open MPI has ULFM")
    experiment = build_faulty("SIGKILL", fault_iteration, tmp_path / "marker", survive=True)
    path = write_experiment(
        experiment | {"algorithm": {"kind": "diffusion", "step": 0.1}}, tmp_path / "e.yaml"
    )
    process = run_qnet("run", path, "--out", tmp_path / "out", "-n", 4)
    result = qnet.load(tmp_path / "out")
    assert result.iterations == result.summary()["planned_iterations"] == expected_iterations, process.stderr
    assert result.status == ("degraded" if fault_iteration < expected_iterations else "complete")
    assert result.converged is False and np.isfinite(result.estimates[:, 0]).all()
