"""Runs of `problem: torch` with ordinary modules, their buffers, and data in raw units."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

import qnet
from tests.launching import ROOT, run_on_ranks
from tests.runner.experiments import assert_identical_results

torch = pytest.importorskip("torch")
nn = torch.nn
INPUTS = ROOT / "tests" / "inputs" / "torch"
PAIR, RING = {"kind": "path", "agents": 2}, {"kind": "ring", "agents": 3}


def run_input(name, tmp_path, **overrides):
    return qnet.run(INPUTS / f"{name}.yaml", tmp_path / "out", overrides=overrides)


def load_estimate(module, vector):
    """Copy an agent's estimate into `module`, and put that in evaluation mode."""
    tensors = [*module.parameters(), *module.buffers()]
    for tensor, part in zip(tensors, torch.tensor(vector).split([x.numel() for x in tensors]), strict=True):
        tensor.data.copy_(part.view(tensor.shape))
    return module.eval()


@pytest.mark.parametrize("factory", ["models:Projected", "models:ProjectedByTorch"])
def test_random_buffer_is_the_same_in_training_and_scoring(factory, tmp_path):
    assert run_input("projected", tmp_path, **{"problem.factory": factory}).scores["test_accuracy"] > 0.85


@pytest.mark.parametrize("name", ["tokens", "mixed", "batchnorm", "gated"])
def test_ordinary_module_lowers_its_loss(name, tmp_path):
    losses = run_input(name, tmp_path).curves["local_loss"].mean
    assert losses[-1] < losses[0]


def test_complex_parameter_is_two_reals(tmp_path):
    result = run_input("complex", tmp_path)
    assert result.estimates.shape[-1] == 2 * 64 * 10 and result.scores["test_accuracy"] > 0.85


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("probabilities", {}, "returns probabilities where logits are expected"),
        ("one-row", {}, "agent 1 has only one row"),
        ("batchnorm", {"problem.batch": 1}, "agent 0 gets one row from problem.batch"),
        ("batchnorm", {"algorithm": {"kind": "sgld", "step": 0.01}}, "sampler cannot draw; use GroupNorm"),
    ],
)
def test_unusable_module_is_refused(name, overrides, message, tmp_path):
    with pytest.raises(qnet.InputError, match=message):
        run_input(name, tmp_path, **overrides)


def test_single_row_in_an_agents_own_file_is_refused(tmp_path):
    for agent, rows in enumerate(["0,1,0\n2,3,1\n", "1,1,0\n"]):
        (tmp_path / f"{agent}.csv").write_text(f"a,b,y\n{rows}")
    with pytest.raises(qnet.InputError, match="agent 1 has only one row"):
        run_input(
            "batchnorm", tmp_path, **{"problem.data": f"{tmp_path}/{{agent}}.csv", "problem.classes": 2}
        )


@pytest.mark.mpi
def test_buffers_are_independent_of_ranks_and_resumes(tmp_path):
    config = {"graph": RING}
    x = np.random.default_rng(0).normal(size=(30, 2))
    config["problem"] = {
        "kind": "torch",
        "factory": f"{INPUTS}/models.py:build_batchnorm_model",
        "data": {"x": (x * [1, 1e3]).tolist(), "y": (x[:, 0] > 0).astype(int).tolist()},
        "batch": 4,
    }
    config["cases"] = {
        "default": {},
        "outages": {"algorithm": {"kind": "choco", "local_steps": 3}, "outages": {"probability": 0.4}},
        "directed": {"graph.directed": True},
        "projected": {"problem": {"factory": f"{INPUTS}/models.py:Projected", "data": "digits"}},
    }
    run_on_ranks(2, config | {"run": {"iterations": 10, "repeats": 2}}, tmp_path / "out")
    config["run"] = {"iterations": 20, "repeats": 2}
    expected = qnet.run(config, tmp_path / "expected")
    for name, result in qnet.run(config, tmp_path / "out", resume=True).items():
        assert_identical_results(result, expected[name])


def test_buffers_are_averaged_counted_and_used_in_evaluation(tmp_path):
    def build_module():
        return nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))

    x = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32) * [1e-2, 1e6]
    x[20:, 0] += 0.01
    data = {"x": x, "y": (x[:, 1] > 0) * 1, "agent": np.repeat([0, 1], 20)}
    problem = {"kind": "torch", "factory": build_module, "data": data, "ridge": 0.01}
    problem["test"] = {"x": x[::-1], "y": data["y"][::-1]}
    config = {"graph": PAIR, "problem": problem, "algorithm": {"kind": "diffusion", "step": 0.5}}
    result = qnet.run(config | {"quantizer": "none", "run": {"iterations": 200}}, tmp_path)

    module = load_estimate(build_module(), result.estimates[0, 1])
    variances = x.reshape(2, 20, 2).var(axis=1, ddof=1).mean(axis=0)
    np.testing.assert_allclose(module[0].running_mean, x.mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(module[0].running_var, variances, rtol=1e-4)
    assert module[0].num_batches_tracked == 200
    assert result.payload_bytes - result.summary()["setup_bytes"] == 2 * 200 * 4 * (15 + 5)

    loss = nn.functional.cross_entropy(module(torch.tensor(x).float()), torch.tensor(data["y"])).item()
    penalty = 0.01 / 2 * np.sum(result.estimates[0, 1, :10] ** 2)
    assert result.curves["test_loss"].mean[-1] == pytest.approx(loss, rel=1e-4)
    assert result.scores["loss"] == pytest.approx(loss + penalty, rel=1e-4)


def build_convolutional_network():
    return nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(256, 10))


def build_seeded_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))


@pytest.mark.parametrize(
    ("build_module", "offset"), [(build_convolutional_network, 0), (build_seeded_network, 300)]
)
def test_default_learns_equally_in_any_units_of_pixels(build_module, offset, tmp_path):
    x, y = load_digits(return_X_y=True)
    problem = {"kind": "torch", "factory": build_module, "shape": [1, 8, 8], "batch": 16}
    scaled, raw = (
        qnet.run(
            {"graph": PAIR, "problem": problem | {"data": {"x": data, "y": y}}, "run": {"iterations": 150}},
            out,
        )
        for data, out in ((x / 16, tmp_path / "scaled"), (x * 16 + offset, tmp_path / "raw"))
    )
    assert raw.scores["loss"] == pytest.approx(scaled.scores["loss"], rel=0.05)
    module = load_estimate(build_module(), raw.estimates[0, 0])
    outputs = module(torch.tensor(x * 16 + offset).float().view(-1, 1, 8, 8))
    assert (outputs.argmax(dim=1).numpy() == y).mean() > 0.85


def test_default_step_ignores_the_curvature_far_from_the_start(tmp_path):
    def build_module():
        return nn.Sequential(nn.BatchNorm1d(30), nn.Linear(30, 16), nn.ReLU(), nn.Linear(16, 2))

    x, y = load_breast_cancer(return_X_y=True)
    problem = {
        "kind": "torch",
        "factory": build_module,
        "data": {"x": x, "y": y},
        "batch": 16,
        "holdout": 0.2,
    }
    result = qnet.run(
        {"graph": RING | {"agents": 4}, "problem": problem, "run": {"iterations": 200}}, tmp_path
    )
    assert result.scores["test_accuracy"] > 0.9


def test_default_fits_raw_columns_and_targets_from_private_files(tmp_path):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x, y = np.c_[x * 10.0 ** np.arange(-4, 6), np.full(len(x), 7)], 1e3 * y + 1e6
    for agent, rows in enumerate(np.array_split(np.c_[x, y], 2)):
        np.savetxt(
            tmp_path / f"{agent}.csv", rows, delimiter=",", header=",".join("abcdefghijky"), comments=""
        )
    problem = {"kind": "torch", "hidden": [8], "loss": "squared", "data": f"{tmp_path}/{{agent}}.csv"}
    result = qnet.run({"graph": PAIR, "problem": problem, "run": {"iterations": 200}}, tmp_path / "out")
    module = load_estimate(
        nn.Sequential(nn.Linear(11, 8), nn.ReLU(), nn.Linear(8, 1)), result.estimates[0, 1]
    )
    squared_error = np.mean((module(torch.tensor(x).float()).detach().numpy()[:, 0] - y) ** 2)
    linear_residuals = np.linalg.lstsq(x / x.mean(axis=0), y)[1]
    assert squared_error < linear_residuals[0] / len(y)
    # Each way: row counts, 12 columns' moments and deviations, and the curvature.
    assert result.summary()["setup_bytes"] == 2 * (8 * 2 + 8 * (1 + 2 * 12) + 4 * 12 + 8 * 3)


def test_pretrained_weights_and_named_algorithms_keep_their_coordinates(tmp_path):
    module = nn.Linear(64, 10)
    config = {"graph": PAIR, "problem": {"kind": "torch", "factory": lambda: module, "data": "digits"}}
    config["run"] = {"iterations": 1}
    config["optimizer"] = "adamw"  # its first step moves each weight by at most 0.01
    result = qnet.run(config | {"quantizer": "none"}, tmp_path / "pretrained")
    assert result.experiment["algorithm"]["preconditioner"] == "diagonal"
    assert abs(result.estimates[0, :, :640] - module.weight.detach().numpy().ravel()).max() <= 0.01
    config["problem"]["factory"] = lambda: nn.Linear(64, 10)
    config["algorithm"] = {"kind": "diffusion", "step": 0.1}
    assert "preconditioner" not in qnet.run(config, tmp_path / "named").experiment["algorithm"]
