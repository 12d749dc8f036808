"""`DecentralizedOptimizer` on three ranks, which run all of scenarios.py in one launch, and on one."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest

import qnet
from qnet.runner.launcher import build_launch_command
from tests.launching import run_process, run_qnet

torch = pytest.importorskip("torch")
DecentralizedOptimizer = pytest.importorskip("qnet.torch").DecentralizedOptimizer

SCRIPT = Path(__file__).with_name("scenarios.py")
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
SCENARIOS = [
    "train_without_compression",
    "train_with_defaults",
    "train_mixed_model",
    "train_with_gossip",
    "resume_training",
    "resume_delayed_gossip",
    "load_weights_inside_block",
    "train_with_gradient_scaler",
    "train_with_closure",
    "train_on_raw_rows",
    "train_for_five_steps",
    "restore_best_weights",
    "collect_input_errors",
]


@pytest.fixture(scope="module", params=[pytest.param(x, marks=pytest.mark.mpi) for x in DEVICES])
def get_scenario(request, tmp_path_factory):
    """A function from a scenario's name to its results by rank, and its output directory."""
    directory = tmp_path_factory.mktemp("scenarios")
    command = [*build_launch_command(3), sys.executable, SCRIPT, directory, request.param, *SCENARIOS]
    process = run_process(command)
    assert process.returncode == 0 and "Warning" not in process.stderr, process.stderr
    results = [torch.load(directory / f"rank-{rank}.pt") for rank in range(3)]
    return lambda name: ([by_name[name] for by_name in results], directory / name)


def assert_identical(first, *others):
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def test_uncompressed_rounds_equal_pooled_training(get_scenario):
    for result in get_scenario("train_without_compression")[0]:
        torch.testing.assert_close(result["model"], result["reference"])


def test_defaults_find_weights_that_no_rank_can_learn_alone(get_scenario):
    models, directory = get_scenario("train_with_defaults")
    assert_identical(*models)
    torch.testing.assert_close(models[0]["weight"][0], torch.tensor([1.0] * 3 + [0.0] * 5))
    assert qnet.load(directory).summary()["setup_bytes"] == 4 * 2 * 8  # links × tensors × two checksums


@pytest.mark.parametrize("name", ["train_mixed_model", "train_with_gossip"])
def test_unequal_starts_and_batch_counts_end_in_one_model(name, get_scenario):
    results, directory = get_scenario(name)
    assert_identical(*(result["start"] for result in results))
    assert_identical(*(result["model"] for result in results))
    start, end = results[0]["start"], results[0]["model"]
    unchanged = {name for name in start if start[name].equal(end[name])}
    assert unchanged == {"mask", "frozen.weight", "frozen.bias", "unused.weight", "unused.bias"}
    assert end["norm.running_var"].min() > 0 and results[0]["learning_rate"] == 0.005
    run = qnet.load(directory)
    steps, losses = run.metrics["loss"]
    assert run.status == "complete" and not run.faults and run.iterations == 101
    assert steps.tolist() == list(range(1, 102)) and losses[-10:].mean() < losses[:10].mean() / 2
    assert run.metrics["final"][1].tolist() == [[1.0]]


@pytest.mark.parametrize("name", ["train_mixed_model", "train_with_gossip"])
def test_ledger_counts_all_bytes_on_links_only(name, get_scenario):
    results, directory = get_scenario(name)
    summary = qnet.load(directory).summary()
    assert summary["payload_bytes"] == summary["mpi_bytes"] == sum(x["payload_bytes"] for x in results)
    assert summary["payload_bytes"] == sum(edge["bytes"] for edge in summary["edges"])
    assert summary["payload_bytes"] > summary["broadcast_bytes"] > summary["payload_bytes"] / 2
    assert summary["setup_bytes"] > 2 * 4 * 2 * 16 * 16  # two links × float32 × two matrices
    assert np.ptp(qnet.load(directory).estimates, axis=1).max() == 0


def test_report_shows_logged_metrics(get_scenario):
    process = run_qnet("report", get_scenario("train_mixed_model")[1])
    assert process.returncode == 0 and "loss" in process.stdout, process.stderr


@pytest.mark.parametrize("name", ["resume_training", "resume_delayed_gossip"])
def test_resume_within_a_round_is_exact_and_continues_the_ledger(name, get_scenario):
    results, directory = get_scenario(name)
    assert_identical(*(model for models in results for model in models))
    whole, resumed = qnet.load(directory / "whole"), qnet.load(directory / "first")
    assert resumed.status == "complete" and not resumed.faults and len(resumed.attempts) == 2
    steps, values = resumed.metrics["step"]
    assert steps.tolist() == values[:, 0].tolist() == list(range(1, 61))
    loop_bytes = [run.payload_bytes - run.summary()["setup_bytes"] for run in (whole, resumed)]
    assert loop_bytes[0] == loop_bytes[1]


def test_weights_loaded_before_the_first_step_are_the_start(get_scenario):
    for result in get_scenario("load_weights_inside_block")[0]:
        assert_identical(result["model"], result["expected"])


def test_weights_loaded_after_the_last_step_are_the_result(get_scenario):
    for result in get_scenario("restore_best_weights")[0]:
        assert_identical(result["model"], result["expected"])


@pytest.mark.parametrize("case", ["sorted", "every step"])
def test_loss_on_raw_rows_is_near_that_of_plain_training(case, get_scenario):
    loss, plain_loss = get_scenario("train_on_raw_rows")[0][0][case]
    assert loss < 1.1 * plain_loss


def test_short_run_ends_near_the_mean_of_the_ranks_models(get_scenario):
    results = get_scenario("train_for_five_steps")[0]
    expected = sum(result["own"]["weight"] for result in results) / 3
    start, end = (results[0][name]["weight"] for name in ("start", "model"))
    assert (end - expected).norm() < 0.15 * (start - expected).norm()


def test_gradient_scaler_unscales_and_counts_a_skipped_step(get_scenario):
    for models in get_scenario("train_with_gradient_scaler")[0]:
        assert_identical(*models)


def test_closure_is_evaluated_and_its_loss_returned(get_scenario):
    for losses in get_scenario("train_with_closure")[0]:
        assert losses[-1] < losses[0] / 100


def test_input_errors_are_raised_on_all_ranks(get_scenario):
    for messages in get_scenario("collect_input_errors")[0]:
        assert "rank 2 has weight ([2, 8]" in messages["model"]
        assert "mpirun -n 4" in messages["agents"]
        assert "overwrite=True" in messages["out"]
        assert "one file for each rank" in messages["rank"]


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["raise_on_one_rank", "raise_without_block"])
def test_exception_on_one_rank_ends_the_job(name, tmp_path):
    process = run_process([*build_launch_command(2), sys.executable, SCRIPT, tmp_path, "cpu", name])
    assert process.returncode != 0 and "rank 1 failed" in process.stderr and "no such batch" in process.stderr
    assert qnet.load(tmp_path / name).status == "failed"


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 2, dtype=torch.float64)


def take_steps(model, optimizer, step_count, factor=1.0):
    for _ in range(step_count):
        optimizer.zero_grad()
        (factor * model(torch.ones(3, dtype=torch.float64)).square().sum()).backward()
        optimizer.step()


def test_single_process_trains_as_the_inner_optimizer_does(model, tmp_path):
    reference = torch.nn.Linear(3, 2, dtype=torch.float64)
    reference.load_state_dict(model.state_dict())
    with DecentralizedOptimizer(model, torch.optim.Adam(model.parameters()), out=tmp_path) as optimizer:
        take_steps(model, optimizer, 30)
    take_steps(reference, torch.optim.Adam(reference.parameters()), 30)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
    with pytest.raises(qnet.InputError, match="is closed"):
        optimizer.step()


@pytest.mark.parametrize(("keys", "round_count"), [({}, 3), ({"local_steps": 6}, 9)])
def test_period_grows_as_learning_rate_falls_unless_given(keys, round_count, model, tmp_path):
    inner = torch.optim.SGD(model.parameters(), 0.1)
    with DecentralizedOptimizer(model, inner, {"algorithm": keys}, tmp_path) as optimizer:
        take_steps(model, optimizer, 6)
        optimizer.param_groups[0]["lr"] = 0.001
        take_steps(model, optimizer, 6 + 24 + 18)
        assert optimizer.state_dict()["qnet"]["schedule"]["round_index"] == round_count


@pytest.mark.parametrize(("error", "status"), [(SystemExit(0), "complete"), (KeyboardInterrupt(), "failed")])
def test_exit_inside_the_block_keeps_the_ledger(error, status, model, tmp_path):
    optimizer = DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=tmp_path)
    with pytest.raises(type(error)), optimizer:
        take_steps(model, optimizer, 12)
        raise error
    assert (qnet.load(tmp_path).status, qnet.load(tmp_path).iterations) == (status, 12)


def test_copying_and_a_message_cap_are_refused(model, tmp_path):
    inner = torch.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(qnet.InputError, match="max_message_bytes"):
        DecentralizedOptimizer(model, inner, {"algorithm": "choco", "quantizer": {"max_message_bytes": 12}})
    optimizer = DecentralizedOptimizer(model, inner, out=tmp_path)
    with optimizer, pytest.raises(qnet.InputError, match="state_dict"):
        copy.deepcopy(optimizer)


def test_nan_names_the_parameters(model, tmp_path):
    optimizer = DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=tmp_path)
    with pytest.raises(qnet.RunError, match="weight, bias is NaN"), optimizer:
        take_steps(model, optimizer, 2, factor=torch.nan)
    assert qnet.load(tmp_path).status == "failed"


def test_unfreezing_inside_the_block_is_rejected(model, tmp_path):
    model.bias.requires_grad_(False)
    optimizer = DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=tmp_path)
    with pytest.raises(qnet.InputError, match="bias became trainable"), optimizer:
        take_steps(model.requires_grad_(), optimizer, 20)


def test_bfloat16_parameter_keeps_changes_below_its_precision():
    from qnet.problems.neural.flattening import FlatTensors

    tensor, vector = torch.zeros(1, dtype=torch.bfloat16), np.array([1 + 2**-10], np.float32)
    (flat := FlatTensors({"gain": tensor})).write_vector(vector)
    tensor += 0.5
    flat.add_changes(vector)
    assert vector.tolist() == [1.5 + 2**-10]
