"""With only their kinds given, all valid pairings converge and the others are refused."""

import math

import numpy as np
import pytest

import qnet
from qnet.experiment.cases import apply_overrides
from qnet.optimizers.schedules import Schedule
from qnet.quantizers.base import Quantizer

ALGORITHMS = ["diffusion", "actc", "error-feedback", "choco", "exact-diffusion", "beer", "push-sum"]
BIASED = ["deadzone", "relative", "sign", "top-k"]
QUANTIZERS = [*Quantizer.builtin, {"kind": "rand-k", "fraction": 0.3, "then": "qsgd"}]
KELVIN = 280 + np.random.default_rng(0).normal(size=(8, 200))
SPIKE = KELVIN - 280 * (np.arange(200) > 0)
TASKS = {
    "sparse": {"graph": {"kind": "ring", "agents": 8}, "values": KELVIN[:, :3]},
    "dense, long": {"graph": {"kind": "complete", "agents": 4}, "values": KELVIN[:4]},
    "one spike": {"graph": {"kind": "complete", "agents": 4}, "values": SPIKE[:4, :50]},
    "smooth": {"graph": {"kind": "geometric", "agents": 8}, "subspace": "smooth", "values": KELVIN[:, :5]},
}


def build_config(task, algorithm, quantizer):
    keys = dict(
        TASKS[task],
        algorithm=algorithm,
        quantizer=quantizer,
        run={"iterations": 4000, "max_iterations": 16_000},
    )
    if algorithm == "push-sum" and task == "sparse":
        keys["graph"] = {"kind": "erdos-renyi", "agents": 8, "probability": 0.3, "directed": True}
    keys["problem"] = {"kind": "average", "values": keys.pop("values")}
    return keys


def compute_fixed_point(plan, values):
    """The optimum or, for a biased kind, the solution of x = W(x − μ(x/y − values)), divided by y."""
    algorithm, identity = plan.experiment.algorithm, np.eye(len(values))
    if algorithm.is_unbiased:
        return plan.theory.optimum.reshape(values.shape)
    mixed = identity + algorithm.mixing * (plan.constraint.weights.toarray() - identity)
    y = np.linalg.matrix_power(mixed, 2**16).sum(axis=1) if plan.graph.directed else np.ones(len(values))
    step = algorithm.step * algorithm.step_multiplier
    return np.linalg.solve(identity - mixed * (1 - step / y), step * mixed @ values) / y[:, None]


@pytest.mark.parametrize("quantizer", QUANTIZERS, ids=str)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_pairing_converges_or_is_refused(algorithm, quantizer, plan_config, tmp_path):
    if quantizer in BIASED and algorithm in ("diffusion", "actc"):
        with pytest.raises(qnet.InputError, match=r"biased.*anq.*error-feedback, choco, exact-diffusion"):
            plan_config(build_config("sparse", algorithm, quantizer))
        return
    for task in TASKS.keys() - ({"smooth"} if algorithm == "push-sum" else set()):
        keys = build_config(task, algorithm, quantizer)
        plan, values = plan_config(keys), keys["problem"]["values"]
        estimates, optimum = qnet.run(keys, tmp_path / task).estimates[0], plan.theory.optimum
        assert abs(estimates - compute_fixed_point(plan, values)).max() < 1e-3, task
        # A constant step leaves a bias, but far less than without communication.
        assert np.mean((estimates.ravel() - optimum) ** 2) < np.mean((values.ravel() - optimum) ** 2) / 4, (
            task
        )


@pytest.mark.parametrize("algorithm", ["exact-diffusion", "beer"])
@pytest.mark.parametrize("quantizer", ["none", "qsgd", "rand-k", "top-k"])
def test_exact_algorithms_have_no_bias(algorithm, quantizer, tmp_path):
    estimates = qnet.run(build_config("sparse", algorithm, quantizer), tmp_path).estimates
    assert abs(estimates - KELVIN[:, :3].mean(axis=0)).max() < 1e-8


@pytest.mark.parametrize("omega", [0, "paper", 0.35])
@pytest.mark.parametrize("step", [0.01, 0.001])
def test_the_papers_scheme_has_the_papers_defaults(step, omega, plan_config):
    keys = build_config("smooth", {"kind": "diffusion", "step": step}, {"omega": omega, "eta": "paper"})
    experiment = plan_config(keys).experiment
    assert (experiment.algorithm.kind, experiment.code.kind) == ("diffusion", "terminator")
    assert experiment.algorithm.mixing == step ** (1 / 45)
    assert experiment.quantizer.eta == step / math.sqrt(10)


def test_default_step_follows_curvature_and_quantizer(tmp_path):
    keys = {
        "graph": {"kind": "complete", "agents": 4},
        "problem": {"kind": "least-squares", "data": {"x": 100 * np.eye(20), "y": 100 * np.ones(20)}},
        "quantizer": {"kind": "rand-k", "k": 2},
        "run": {"iterations": 4000},
    }
    assert qnet.run(keys, tmp_path).estimates == pytest.approx(1, abs=1e-3)


ROWS = np.random.default_rng(1).normal(size=(400, 3))
ROWS[7, 0] = 300
CHAIN = [[k, k + 1] for k in range(9)] + [[k, 0] for k in range(1, 10)]
RING = {"kind": "ring", "agents": 8}
ILL_CONDITIONED = {
    "long regressors": {"problem.dim": 400, "graph.agents": 3},
    "noise through a coarse quantizer": {"problem.dim": 100, "quantizer": {"kind": "qsgd", "levels": 2}},
    "an outlier in a minibatch": {
        "problem": {"kind": "least-squares", "data": {"x": ROWS, "y": ROWS @ [1, -2, 0.5]}, "batch": 1}
    },
    "a correction through outages": {"outages": {"probability": 0.9}},
    "a correction through long outages": {"outages": {"probability": 0.5, "period": 30}},
    "tiny weights": {"problem": "average", "graph": {"edges": CHAIN, "directed": True}},
    "signs round a directed ring": {"problem": "average", "graph.directed": True, "quantizer": "sign"},
    "a long directed ring": {"problem": "average", "graph.directed": True, "graph.agents": 24},
}


@pytest.mark.parametrize("case", ILL_CONDITIONED)
def test_defaults_reach_the_optimum_where_the_usual_step_and_gains_would_diverge(case, plan_config, tmp_path):
    keys = apply_overrides(
        {"graph": RING, "problem": {"kind": "regression", "dim": 10}}, ILL_CONDITIONED[case]
    )
    result, theory = qnet.run(keys, tmp_path), plan_config(keys).theory
    msd = np.square(result.estimates.ravel() - theory.optimum).sum() / len(result.labels)
    assert result.converged
    if keys["problem"]["kind"] == "regression":  # within 6 dB of the small-step theory at the last step
        algorithm = result.experiment["algorithm"]
        step = algorithm["step"] * Schedule(**algorithm["schedule"]).compute_factor(result.iterations)
        assert msd < 4 * step * theory.msd_per_step
    else:
        assert msd < 1e-12


@pytest.mark.parametrize("algorithm", ["exact-diffusion", "push-sum"])
def test_named_algorithm_is_stable_under_extreme_outages_and_weights(algorithm, plan_config, tmp_path):
    case = "tiny weights" if algorithm == "push-sum" else "a correction through long outages"
    keys = apply_overrides(
        {"graph": RING, "algorithm": algorithm}, ILL_CONDITIONED[case] | {"problem": "average"}
    )
    plan = plan_config(keys)
    expected = compute_fixed_point(plan, plan.task.owned["values"].values.reshape(plan.graph.agents, -1))
    assert abs(qnet.run(keys, tmp_path).estimates[0] - expected).max() < 1e-6


def test_drift_hidden_by_one_noisy_agent_has_not_converged(tmp_path):
    keys = {"graph": {"edges": CHAIN, "directed": True}, "problem": {"kind": "regression", "dim": 10}}
    assert (
        qnet.run(keys | {"algorithm": "push-sum", "run": {"iterations": 1000}}, tmp_path).converged is False
    )


def test_slow_divergence_is_reported_and_not_tuned(tmp_path):
    keys = {"graph": RING, "problem": {"kind": "average"}, "quantizer": "none", "run": {"iterations": 2000}}
    assert qnet.run(keys, tmp_path / "stable").summary()["warnings"] == []
    keys["algorithm"] = {"step": 2.01}
    assert "has diverged" in qnet.run(keys, tmp_path / "unstable").summary()["warnings"][0]
    with pytest.raises(qnet.RunError, match=r"cannot be tuned.*has diverged"):
        qnet.tune(keys, "1dB")


def test_divergence_without_optimum_is_detected_from_loss(tmp_path):
    problem = {"kind": "least-squares", "data": {"x": np.ones((8, 2)), "y": np.ones(8)}}  # no single optimum
    keys = {"graph": RING, "problem": problem, "quantizer": "none", "algorithm": {"step": 1.005}}
    keys["run"] = {"iterations": 1000}
    assert "its loss has risen" in qnet.run(keys, tmp_path).summary()["warnings"][0]


def test_starting_at_the_optimum_is_not_taken_for_divergence(tmp_path):
    problem = {"kind": "average", "values": [[1]] * 10 + [[-1]] * 10}
    summary = qnet.run({"graph": {"kind": "path", "agents": 20}, "problem": problem}, tmp_path).summary()
    assert not any("diverged" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("optimizer", ["sgd", "momentum"])
@pytest.mark.parametrize("scale", [1, 1e3])
def test_beer_is_stable_on_bipartite_graph_at_high_curvature(scale, optimizer, tmp_path):
    x, y = 10 * scale * np.tile(np.eye(3), (8, 1)), np.random.default_rng(2).normal(size=24)
    keys = {
        "graph": {"edges": [[a, b] for a in range(4) for b in range(4, 8)]},
        "problem": {"kind": "least-squares", "data": {"x": x, "y": y, "agent": np.repeat(np.arange(8), 3)}},
        "algorithm": "beer",
        "optimizer": optimizer,
        "quantizer": "qsgd",
    }
    estimates = qnet.run(keys, tmp_path).estimates
    assert 10 * scale * estimates[0] == pytest.approx(np.tile(y.reshape(8, 3).mean(axis=0), (8, 1)), abs=1e-8)


def test_each_chosen_value_has_a_stored_reason(tmp_path, caplog):
    keys = {"graph": RING, "problem": "average", "algorithm": {"kind": "choco", "damping": 0.5}}
    with caplog.at_level("INFO", "qnet"):
        reasons = qnet.run(keys, tmp_path).manifest["reasons"]
    assert set(reasons) == {
        "algorithm.step",
        "algorithm.mixing",
        "quantizer.eta",
        "run.iterations",
        "run.max_iterations",
    }
    assert f"algorithm.step = 0.01 ({reasons['algorithm.step']})" in caplog.text
    assert qnet.run(keys, tmp_path, resume=True).manifest["reasons"] == reasons
