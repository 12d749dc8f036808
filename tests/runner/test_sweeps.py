"""A case that diverges does not affect the other cases of a sweep."""

import pytest

import qnet
from tests.launching import run_qnet, write_experiment
from tests.runner.experiments import BASE, COSTS, RELAYED, assert_identical_results

DIVERGING_SWEEP = BASE | {"sweep": {"algorithm.step": [0.01, 50, 0.02]}}
EXPECTED_STATUSES = ["complete", "failed", "complete"]


def load_statuses(output_directory):
    return [result.status for result in qnet.load(output_directory).values()]


def test_single_process_runs_remaining_cases_before_raising(tmp_path):
    for resume in (False, True):
        with pytest.raises(qnet.RunError, match=r"case 'algorithm.step=50': agent \d diverged"):
            qnet.run(DIVERGING_SWEEP, tmp_path, resume=resume)
        assert load_statuses(tmp_path) == EXPECTED_STATUSES
    stable_sweep = BASE | {"sweep": {"algorithm.step": [0.01, 0.02]}}
    results = qnet.run(stable_sweep, tmp_path, resume=True)
    assert list(results) == ["algorithm.step=0.01", "algorithm.step=0.02"]
    (dropped_directory,) = tmp_path.glob("algorithm.step=50.dropped-*")
    assert qnet.load(dropped_directory).status == "failed"


def test_overwrite_clears_recorded_divergence(tmp_path):
    with pytest.raises(qnet.RunError):
        qnet.run(BASE | {"cases": {"only": {"algorithm.step": 50}}}, tmp_path)
    for options in ({"overwrite": True}, {"resume": True}):
        assert qnet.run(BASE | {"cases": {"only": {}}}, tmp_path, **options)["only"].status == "complete"


@pytest.mark.mpi
@pytest.mark.parametrize(("rank_count", "group_count"), [(2, 1), (5, 1), (2, 2), (4, 2)])
def test_ranks_run_remaining_cases_before_failing(rank_count, group_count, tmp_path):
    path, output_directory = write_experiment(DIVERGING_SWEEP, tmp_path / "e.yaml"), tmp_path / "out"
    expected = qnet.run(BASE, tmp_path / "single-case")
    for options in ([], ["--resume"]) if rank_count == 2 else ([],):
        process = run_qnet(
            "run", path, "--out", output_directory, "--groups", group_count, *options, ranks=rank_count
        )
        assert process.returncode == 1, process.stderr
        assert process.stderr.count("case 'algorithm.step=50'") == 1, process.stderr
        assert load_statuses(output_directory) == EXPECTED_STATUSES
        assert "algorithm.step=0.02" in process.stdout
        assert_identical_results(qnet.load(output_directory)["algorithm.step=0.02"], expected)


@pytest.mark.mpi
def test_messages_of_diverged_case_do_not_leak_into_next_case(tmp_path):
    def build_exploding_case(iteration, dim=3):
        options = {"iteration": iteration, "dim": dim}
        return {"problem": {"kind": "custom", "factory": f"{COSTS}:ExplodingGradient", "options": options}}

    diverging_cases = {
        "first iteration": build_exploding_case(0),
        # Distant ranks have already finished when agent 0 diverges.
        "last iteration": build_exploding_case(119) | {"quantizer": "none"},
        "large messages": build_exploding_case(5, 50_000),
        "checkpoints": build_exploding_case(60)
        | {"run.checkpoint_every": 20, "run.checkpoint_seconds": 1e-3},
        "relays": RELAYED | {"algorithm.step": 50},
        "outages": build_exploding_case(30) | {"outages": {"probability": 0.4}},
    }
    cases = {}
    for name, overrides in diverging_cases.items():
        cases |= {name: overrides, f"after {name}": {}}
    config, output_directory = BASE | {"graph": {"kind": "path", "agents": 5}}, tmp_path / "out"
    path = write_experiment(config | {"cases": cases}, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", output_directory, ranks=5)
    assert process.returncode == 1 and "diverged too" in process.stderr, process.stderr
    results, expected = qnet.load(output_directory), qnet.run(config, tmp_path / "single-case")
    for name in diverging_cases:
        assert results[name].status == "failed"
        assert "diverged" in (results[name].path / "diverged.txt").read_text()
        assert_identical_results(results[f"after {name}"], expected)


def test_exception_in_user_code_names_its_case(tmp_path):
    problem = {"kind": "custom", "factory": f"{COSTS}:Faulty", "options": {"what": "raise"}}
    with pytest.raises(ZeroDivisionError, match="in case 'faulty'"):
        qnet.run(BASE | {"cases": {"faulty": {"problem": problem}}}, tmp_path)


def test_skipped_first_case_does_not_affect_next_case(tmp_path):
    cases = {"unstable": {"algorithm.step": 50}, "stable": {}}
    for names in (["unstable"], cases):
        with pytest.raises(qnet.RunError, match="case 'unstable'"):
            qnet.run(BASE | {"cases": {name: cases[name] for name in names}}, tmp_path / "out", resume=True)
    assert_identical_results(qnet.load(tmp_path / "out")["stable"], qnet.run(BASE, tmp_path / "single-case"))
