"""With only a graph and a problem, a run converges to the optimum, whatever the data's units."""

import numpy as np
import pytest

import qnet
from qnet.experiment.outline import format_outline
from tests.algorithms.tables import load_sorted_table, solve_centrally
from tests.launching import ROOT

RING = {"kind": "ring", "agents": 6}
GRAPHS = {
    "ring": {"kind": "ring", "agents": 16},
    "torus": {"kind": "torus", "agents": 16},
    "path": {"kind": "path", "agents": 50},
    "geometric": {"kind": "geometric", "agents": 50},
}


def run_to_convergence(config, output_directory):
    result = qnet.run(config, output_directory)
    assert result.summary()["converged"] is True, result.summary()["warnings"]
    return result


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e-8, 1e-3), (1, 290), (1e7, 0), (1e7, 1e12)])
@pytest.mark.parametrize("graph", GRAPHS)
def test_average_is_exact_at_under_five_bits(graph, scale, offset, tmp_path):
    values = offset + scale * np.random.default_rng(0).normal(size=(GRAPHS[graph]["agents"], 12))
    result = run_to_convergence(
        {"graph": GRAPHS[graph], "problem": {"kind": "average", "values": values}}, tmp_path
    )
    assert abs(result.estimates - values.mean(axis=0)).max() < 1e-6 * scale
    assert result.summary()["bits_per_component"] < 5
    assert result.summary()["setup_bytes"] == 0 and not result.summary()["warnings"]


@pytest.mark.parametrize("subspace", ["consensus", "coupled"])
def test_average_is_exact_in_every_component_of_mixed_units(subspace, tmp_path):
    values = np.random.default_rng(0).normal(size=(6, 16)) * np.logspace(-8, 7, 16)
    config = {"graph": RING, "problem": {"kind": "average", "values": values}}
    if subspace == "coupled":
        config["subspace"] = {"blocks": {name: {"size": 8, "agents": list(range(6))} for name in "ab"}}
    result = run_to_convergence(config, tmp_path)
    assert abs(result.estimates / values.mean(axis=0) - 1).max() < 1e-6
    assert result.summary()["bits_per_component"] < 5


@pytest.mark.parametrize(
    ("name", "expected", "tolerance"),
    [("micro", 3e-6, 1e-9), ("milli", 3e-3, 0.01), ("kelvin", 290, 1e-9), ("line", 24.5, 1e-9)],
)
def test_averages_in_ordinary_units(name, expected, tolerance, tmp_path):
    """milli.yaml names diffusion, whose bias is about its step, 0.01."""
    result = run_to_convergence(ROOT / f"tests/inputs/scales/{name}.yaml", tmp_path)
    assert result.estimates == pytest.approx(expected, rel=tolerance, abs=0)


def test_weighting_selects_the_pooled_or_the_agents_cost(tmp_path):
    path = ROOT / "tests/inputs/scales/uneven-rows.yaml"
    assert run_to_convergence(path, tmp_path / "rows").estimates == pytest.approx(0.18, abs=0.005)
    result = qnet.run(path, tmp_path / "agents", overrides={"problem.weighting": "agents"})
    assert result.estimates == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize("batch", [None, 8])
@pytest.mark.parametrize(
    ("table", "kind", "ridge"),
    [
        ("diabetes", "least-squares", 0),
        ("diabetes", "least-squares", 0.5),
        ("cancer", "least-squares", 0),
        ("cancer", "logistic", 0.1),
    ],
)
def test_raw_table_matches_central_solver(table, kind, ridge, batch, tmp_path):
    data = load_sorted_table(table, 6)
    problem = {"kind": kind, "data": data, "ridge": ridge, "intercept": True, "batch": batch}
    result = run_to_convergence({"graph": RING, "problem": problem}, tmp_path)
    expected = np.broadcast_to(solve_centrally(kind, data, ridge), result.estimates.shape)
    assert result.estimates == pytest.approx(expected, rel=1e-4, abs=0)
    assert 0 < result.summary()["setup_bytes"] < result.payload_bytes


def test_dependent_columns_get_the_fit_of_least_norm(tmp_path):
    rng = np.random.default_rng(1)
    x = np.column_stack(
        [np.eye(3)[rng.integers(3, size=60)], 1e6 * rng.random(60), np.zeros(60), np.ones(60)]
    )
    y = rng.normal(size=60)
    config = {"graph": RING, "problem": {"kind": "least-squares", "data": {"x": x, "y": y}}}
    estimates = run_to_convergence(config, tmp_path).estimates
    assert estimates[0, 0] == pytest.approx(np.linalg.lstsq(x, y, rcond=1e-12)[0], rel=1e-6, abs=1e-16)


def test_many_features_are_standardized_with_bytes_in_proportion(tmp_path):
    rng, feature_count = np.random.default_rng(2), 600
    scales = 10 ** rng.uniform(-4, 4, feature_count)
    data = {"x": scales * (50 + rng.normal(size=(2400, feature_count))), "y": rng.normal(size=2400)}
    problem = {"kind": "least-squares", "data": data, "intercept": True}
    result = run_to_convergence({"graph": {"kind": "complete", "agents": 2}, "problem": problem}, tmp_path)
    assert result.experiment["algorithm"]["preconditioner"] == "diagonal"
    assert result.estimates[0, 0] == pytest.approx(solve_centrally("least-squares", data), rel=1e-4, abs=0)
    assert result.summary()["setup_bytes"] == 2 * 8 * (2 + (1 + 2 * (feature_count + 1)) + 1 + 1)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_wide_table_gets_the_fit_in_the_span_of_its_rows(ridge, tmp_path):
    rng = np.random.default_rng(2)
    x, y = (2 + rng.normal(size=(24, 2000))) * 10 ** rng.uniform(-3, 3, 2000), rng.normal(size=24)
    problem = {"kind": "least-squares", "data": {"x": x, "y": y}, "ridge": ridge}
    estimates = run_to_convergence({"graph": RING, "problem": problem}, tmp_path).estimates
    expected = x.T @ np.linalg.solve(x @ x.T + 24 * ridge * np.eye(24), y)
    assert abs(estimates - expected).max() < 1e-6 * abs(expected).max()


@pytest.mark.parametrize("weighting", ["agents", "rows"])
def test_streamed_rows_give_their_mean(weighting, tmp_path):
    agents = np.repeat(np.arange(6), [5, 50, 20, 7, 90, 33])
    x = 280 + agents[:, None] + np.cumsum(np.random.default_rng(3).normal(size=(len(agents), 2)), axis=0)
    problem = {"kind": "average", "data": {"x": x, "agent": agents}, "weighting": weighting}
    means = [x[agents == agent].mean(axis=0) for agent in range(6)] if weighting == "agents" else x
    estimates = run_to_convergence({"graph": RING, "problem": problem}, tmp_path).estimates
    assert abs(estimates - np.mean(means, axis=0)).max() < 1e-7


BLOCKS = {
    "a": {"size": 1, "agents": [0, 1, 2]},
    "b": {"size": 1, "agents": list(range(6))},
    "c": {"size": 1, "agents": [3, 4, 5]},
}
SHIFT = np.roll(np.eye(6), 1, axis=1)
SCENARIOS = {
    "smooth": ({"subspace": {"kind": "smooth", "rank": 3, "hops": 2}}, "exact-diffusion"),
    "coupled": ({"subspace": {"kind": "coupled", "blocks": BLOCKS}}, "exact-diffusion"),
    "asymmetric A": ({"subspace": {"basis": np.ones((6, 1)), "weights": (np.eye(6) + SHIFT) / 2}}, "beer"),
    "directed": (
        {"graph": {"edges": [[k, (k + 1) % 6] for k in range(6)] + [[0, 3], [1, 3]], "directed": True}},
        "push-diging",
    ),
    "outages": ({"outages": {"probability": 0.3}}, "exact-diffusion"),
    "local steps": ({"algorithm": {"local_steps": 4}}, "exact-diffusion"),
    "momentum": ({"optimizer": "momentum"}, "exact-diffusion"),
    "deadzone": ({"quantizer": "deadzone", "code": "adaptive"}, "exact-diffusion"),
    "dithered": ({"quantizer": "dithered"}, "exact-diffusion"),
    "top-k": ({"quantizer": {"kind": "top-k", "then": "anq"}}, "exact-diffusion"),
}


@pytest.mark.parametrize("problem_kind", ["average", "least-squares"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_other_networks_and_quantizers_reach_the_optimum(scenario, problem_kind, plan_config, tmp_path):
    rng, (keys, kind) = np.random.default_rng(4), SCENARIOS[scenario]
    x = (3 + rng.normal(size=(120, 2))) * [1e-3, 1e4]
    data = {"x": x, "y": x @ [2e3, 1e-4] + rng.normal(size=120), "agent": np.sort(rng.integers(6, size=120))}
    problem = {"values": 1e-5 * rng.normal(size=(6, 2))} if problem_kind == "average" else {"data": data}
    if scenario == "coupled" and problem_kind == "least-squares":  # block b is the second, then the first
        x[data["agent"] >= 3] = x[data["agent"] >= 3, ::-1]
    config = {"graph": RING, "problem": {"kind": problem_kind, **problem}, **keys}
    result = run_to_convergence(config, tmp_path)
    assert result.experiment["algorithm"]["kind"] == kind
    assert result.estimates.ravel() == pytest.approx(plan_config(config).theory.optimum, rel=1e-6, abs=0)


def test_drift_from_rounded_weights_does_not_extend_a_run(tmp_path):
    weights = np.round((np.eye(6) + SHIFT + SHIFT.T) / 3, 10)
    config = {"graph": RING, "subspace": {"basis": np.ones((6, 1)), "weights": weights}}
    result = run_to_convergence(
        config | {"problem": {"kind": "average", "values": np.arange(6)[:, None]}}, tmp_path
    )
    assert result.iterations < 1000 and result.estimates == pytest.approx(2.5, rel=1e-6)


def fit_scaled_problem(kind, scales, shifts, output_directory):
    """Fit data whose columns are scaled and shifted, and return the fit in the original units."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=(90, 3))
    scores, raw = x @ rng.normal(size=(3, 3)) + 2 * rng.normal(size=(90, 3)), scales * (x + shifts)
    if kind in ("average", "gaussian"):
        problem = {"kind": kind, "data": {"x": raw}}
        return (
            run_to_convergence({"graph": RING, "problem": problem}, output_directory).estimates / scales
            - shifts
        )
    y = {
        "least-squares": scales[0] * scores[:, 0],
        "logistic": scores[:, 0] > 0,
        "softmax": scores.argmax(1),
    }[kind]
    problem = {"kind": kind, "data": {"x": raw, "y": y * 1}, "intercept": True}
    estimates = run_to_convergence({"graph": RING, "problem": problem}, output_directory).estimates
    predictions = np.column_stack([raw, np.ones(90)]) @ estimates.reshape(6, 4, -1)
    return predictions / scales[0] if kind == "least-squares" else predictions


@pytest.mark.parametrize("kind", ["average", "gaussian", "least-squares", "logistic", "softmax"])
def test_answer_follows_scaled_and_shifted_data(kind, tmp_path):
    expected, rng = (
        fit_scaled_problem(kind, np.ones(3), np.zeros(3), tmp_path / "original"),
        np.random.default_rng(6),
    )
    for trial in range(4):
        scales, shifts = 10 ** rng.uniform(-8, 7, 3), rng.normal(size=3) * 10 ** rng.uniform(0, 4, 3)
        assert abs(fit_scaled_problem(kind, scales, shifts, tmp_path / str(trial)) - expected).max() < 1e-6


@pytest.mark.parametrize(("scale", "regressor", "shift"), [(1, 1, 0), (1e-7, 1e4, 1e3), (1e6, 1e-5, -50)])
def test_regression_averages_its_noise_in_any_units(scale, regressor, shift, tmp_path):
    target, repeat_count = shift + np.array([1.0, -2.0, 0.5]), 40
    problem = {"kind": "regression", "targets": np.tile(scale * target, (6, 1))}
    problem |= {"regressor_variance": regressor**2, "noise_variance": (scale * regressor) ** 2}
    result = qnet.run({"graph": RING, "problem": problem, "run": {"repeats": repeat_count}}, tmp_path)
    least_squares_msd = 3 / (6 * result.iterations)  # of a central fit to all samples
    assert np.square(result.estimates / scale - target).sum(axis=2).mean() < 3 * least_squares_msd


@pytest.mark.parametrize(("curvature", "scale"), [(1, 1), (1e8, 1e-6), (1e-9, 1e7)])
def test_custom_gradient_needs_no_curvature(curvature, scale, tmp_path):
    def compute_gradient(w, agent):
        return curvature * (agent + 1) * np.array([1, 3]) * (w - scale * agent)

    config = {"graph": RING, "problem": {"gradient": compute_gradient, "dim": 2}}
    expected = scale * np.average(np.arange(6), weights=np.arange(1, 7))
    assert run_to_convergence(config, tmp_path).estimates == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize("slope", [np.tanh, lambda x: np.clip(x, -1, 1)], ids=["log-cosh", "huber"])
def test_custom_cost_that_is_flat_at_the_start(slope, tmp_path):
    problem = {"gradient": lambda w, agent: slope(w - 281 - agent / 2), "dim": 3}
    estimates = run_to_convergence({"graph": RING, "problem": problem}, tmp_path).estimates
    assert estimates == pytest.approx(282.25, abs=1e-6)


def test_custom_gradient_with_unkeyed_noise_gets_a_short_step(tmp_path):
    generator = np.random.default_rng(9)
    problem = {"gradient": lambda w, agent: w - agent + generator.normal(size=3), "dim": 3}
    result = qnet.run({"graph": RING, "problem": problem, "run": {"iterations": 3000}}, tmp_path)
    # A step below 0.01 leaves a standard deviation below √(0.01 / 2) at each agent.
    assert abs(result.estimates - 2.5).max() < 4 * 0.005**0.5
    assert "argument rng" in result.convergence.warning


def test_noise_between_control_variate_refreshes_does_not_end_a_run(plan_config, tmp_path):
    problem = {"kind": "logistic", "data": {"kind": "logistic-toy", "rows": 20_000}, "batch": 8}
    config = {"graph": {"kind": "ring", "agents": 4}, "problem": problem}
    estimates = run_to_convergence(config, tmp_path).estimates
    assert estimates.ravel() == pytest.approx(plan_config(config).theory.optimum, abs=1e-6)


def build_stalling_problem(case):
    rng = np.random.default_rng(8)
    x = rng.normal(size=(400, 3))
    y = x @ [1, 2, 3] + rng.logistic(size=400)
    if case == "oscillation":
        return {"gradient": lambda w, agent: np.sign(w - 5 - agent % 2 / 3 - agent), "dim": 3}
    if case == "outlier":
        x[np.argmax(y), 0] = 99_999_999
        return {"kind": "logistic", "data": {"x": x, "y": (y > 0) * 1}}
    x[:, 0] = 1e6 * (2 + x[:, 0])
    if case == "custom":
        return {"gradient": lambda w: x.T @ (x @ w - y) / len(y), "dim": 3}
    return {"kind": "torch", "hidden": [2], "loss": "squared", "data": {"x": x, "y": y}}


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("oscillation", "lower the step"),
        ("outlier", "outlier"),
        ("custom", "rescale"),
        ("torch", "standardize"),
    ],
)
def test_run_that_cannot_reach_the_optimum_says_so(case, remedy, tmp_path):
    config = {"graph": RING, "problem": build_stalling_problem(case), "run": {"max_iterations": 800}}
    config["algorithm"] = {"preconditioner": "scalar"} if case == "torch" else {}
    result = qnet.run(config, tmp_path)
    assert result.converged is False and remedy in result.convergence.warning


def test_check_of_a_sampler_accepts_unevenly_scaled_columns(plan_config):
    algorithm = {"kind": "sgld", "step": 1e-9}
    plan = plan_config({"graph": RING, "problem": build_stalling_problem("torch"), "algorithm": algorithm})
    assert "standardize" not in format_outline("sampler", plan, 1)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_torch_module_follows_scaled_data(scale, tmp_path):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(7).normal(size=(60, 2))
    problem = {"kind": "torch", "loss": "squared", "data": {"x": scale * x, "y": scale * x @ [2, -1]}}
    problem["factory"] = lambda: torch.nn.Linear(2, 1, bias=False)
    estimates = run_to_convergence({"graph": RING, "problem": problem}, tmp_path).estimates
    assert abs(estimates - [2, -1]).max() < 1e-4


def test_named_algorithm_with_step_runs_in_the_users_coordinates(plan_config):
    problem = {"kind": "least-squares", "data": load_sorted_table("diabetes", 6), "batch": 4}
    experiment = plan_config(
        {"graph": RING, "problem": problem, "algorithm": {"kind": "choco", "step": 1e-6}}
    ).experiment
    assert set(experiment.algorithm.dump_config()) == {"kind", "step", "mixing", "local_steps", "damping"}


def test_chosen_values_do_not_depend_on_the_rows(plan_config):
    problems = [
        {"kind": "logistic", "data": load_sorted_table("cancer", 6), "scale": scale} for scale in (1, 1e3)
    ]
    first, second = (plan_config({"graph": RING, "problem": problem}) for problem in problems)
    assert first.format_reasons() == second.format_reasons()
    assert {"algorithm.kind", "algorithm.step", "algorithm.preconditioner", "run.iterations"} < set(
        first.reasons
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"algorithm.preconditioner": "full"},
            "'full' does not apply to 'regression'; choose from none, scalar",
        ),
        ({"algorithm.variance_reduction": True}, "'regression' has no rows"),
    ],
)
def test_inapplicable_conditioning_is_refused(keys, message, tmp_path):
    with pytest.raises(qnet.InputError, match=message):
        qnet.run({"graph": RING, "problem": "regression"}, tmp_path, overrides=keys)
