"""Compares each sampler's draws with its exact stationary distribution.

On a Gaussian posterior each sampler is a linear recursion, whose stationary mean and covariance are known.
"""

import itertools

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from tests.sampling.support import (
    CLIENT_COUNT,
    CLIENT_ROW_COUNTS,
    CLIENT_SUMS,
    DIM,
    POSTERIOR_MEAN,
    PRECISION,
    PRIOR_PRECISION,
    ROW_CLIENTS,
    ROW_COUNT,
    X,
    assert_mean,
    assert_moments,
    build_classifier_config,
    build_gaussian_config,
    compute_stationary_covariance,
    generate_rows,
)

STEP = 0.5 / PRECISION  # large enough that the chain's variance is 4/3 of the posterior's
QLSD_KINDS = ["qlsd", "qlsd-star", "qlsd-plus"]
WIDTH = 20.0
DITHERED = {"kind": "dithered", "width": WIDTH}  # its error is uniform and independent of the input


@pytest.mark.parametrize("kind", [*QLSD_KINDS, "sgld"])
def test_exact_gradients_give_moments_of_discretized_chain(run_experiment, kind):
    samples = run_experiment(build_gaussian_config({"kind": kind, "step": STEP}, "none")).samples
    assert_moments(samples, POSTERIOR_MEAN, compute_stationary_covariance(STEP))


@pytest.mark.parametrize("downlink", ["full", "quantized"])
@pytest.mark.parametrize("kind", QLSD_KINDS)
def test_each_quantized_message_adds_its_error_variance(run_experiment, kind, downlink):
    config = build_gaussian_config({"kind": kind, "step": STEP, "downlink": downlink}, DITHERED)
    message_count = CLIENT_COUNT + (downlink == "quantized")
    covariance = compute_stationary_covariance(STEP, message_count * WIDTH**2 / 12)
    assert_moments(run_experiment(config).samples, POSTERIOR_MEAN, covariance)


def test_minibatches_add_variance_unless_control_variate_is_used(run_experiment):
    client_rows = [X[client == ROW_CLIENTS] for client in np.flatnonzero(CLIENT_ROW_COUNTS)]
    noise_covariances = {
        "qlsd": sum(len(rows) ** 2 / 5 * np.cov(rows.T, bias=True) for rows in client_rows),
        "sgld": ROW_COUNT**2 / 5 * np.cov(X.T, bias=True),
        "qlsd-star": 0.0,
        "qlsd-plus": 0.0,
    }
    for kind, noise_covariance in noise_covariances.items():
        samples = run_experiment(build_gaussian_config({"kind": kind, "step": STEP}, "none", batch=5)).samples
        assert_moments(samples, POSTERIOR_MEAN, compute_stationary_covariance(STEP, noise_covariance))


def compute_partial_participation_covariance(kind, step, participation, has_quantized_downlink):
    """Return the stationary covariance of θ when each client is active with probability `participation`.

    Solves C = E[ACAᵀ + bbᵀ + noise] for the centred state (θ, η_1 … η_K), where η_i is client i's memory
    and the expectation is over all sets of active clients.
    """
    gradients = CLIENT_ROW_COUNTS[:, None] * POSTERIOR_MEAN - CLIENT_SUMS  # per client, at the mode
    state_size = CLIENT_COUNT + 1
    operator, forcing = np.zeros((state_size**2, state_size**2)), np.zeros((state_size**2, DIM, DIM))
    for is_active in map(np.array, itertools.product([0.0, 1.0], repeat=CLIENT_COUNT)):
        probability = np.prod(np.where(is_active, participation, 1 - participation))
        a, b = np.eye(state_size), np.zeros((state_size, DIM))
        noise_gain = np.zeros((state_size, CLIENT_COUNT + 2))  # columns: each uplink, the downlink, Z
        if is_active.any():
            client_weights = is_active * CLIENT_COUNT / is_active.sum()
            a[0, 0] -= step * (PRIOR_PRECISION + client_weights @ CLIENT_ROW_COUNTS)
            noise_gain[0] = [
                *(step * client_weights * WIDTH / 12**0.5),
                has_quantized_downlink * step * WIDTH / 12**0.5,
                (2 * step) ** 0.5,
            ]
            if kind == "qlsd":
                b[0] = -step * (PRIOR_PRECISION * POSTERIOR_MEAN + client_weights @ gradients)
            if kind == "qlsd-plus":  # α = 1
                a[0, 1:] = -step * (1 - client_weights)
                a[1:] = np.column_stack([is_active * CLIENT_ROW_COUNTS, np.diag(1 - is_active)])
                noise_gain[1:, :CLIENT_COUNT] = -np.diag(is_active) * WIDTH / 12**0.5
        if kind != "qlsd-plus":
            a[1:] = 0
        operator += probability * np.kron(a, a)
        moments = np.einsum("ai,bj->abij", b, b) + (noise_gain @ noise_gain.T)[:, :, None, None] * np.eye(DIM)
        forcing += probability * moments.reshape(-1, DIM, DIM)
    covariance = np.linalg.solve(np.eye(state_size**2) - operator, forcing.reshape(state_size**2, -1))
    return covariance[0].reshape(DIM, DIM)


@pytest.mark.parametrize("downlink", ["full", "quantized"])
@pytest.mark.parametrize("kind", QLSD_KINDS)
def test_partial_participation_with_empty_rounds_has_exact_moments(run_experiment, kind, downlink):
    step, participation = 0.15 / PRECISION, 0.4  # 13% of the rounds have no active client
    algorithm = {"kind": kind, "step": step, "participation": participation, "downlink": downlink}
    samples = run_experiment(build_gaussian_config(algorithm, DITHERED, iterations=1500)).samples
    covariance = compute_partial_participation_covariance(kind, step, participation, downlink == "quantized")
    assert_moments(samples, POSTERIOR_MEAN, covariance)


def build_one_level_qsgd_config(kind, spread):
    algorithm = {"kind": kind, "step": 0.2 / PRECISION}
    return build_gaussian_config(
        algorithm, {"kind": "qsgd", "levels": 1}, x=generate_rows(spread), iterations=2400
    )


def test_heterogeneity_inflates_qlsd_variance_by_quantization_error(run_experiment):
    x, samples = generate_rows(30), run_experiment(build_one_level_qsgd_config("qlsd", 30)).samples
    sums = np.array([x[client == ROW_CLIENTS].sum(axis=0) for client in range(CLIENT_COUNT)])
    gradients = np.abs(CLIENT_ROW_COUNTS[:, None] * samples[:, :, None] - sums)
    error_variances = gradients * np.linalg.norm(gradients, axis=3, keepdims=True) - gradients**2
    noise_covariance = np.diag(error_variances.sum(axis=2).mean(axis=(0, 1)))
    covariance = compute_stationary_covariance(0.2 / PRECISION, noise_covariance)
    assert np.diag(covariance).mean() > 30 / PRECISION
    assert_moments(samples, x.sum(axis=0) / PRECISION, covariance)


@pytest.mark.parametrize("kind", ["qlsd-star", "qlsd-plus"])
def test_heterogeneity_does_not_inflate_qlsd_star_or_plus_variance(run_experiment, kind):
    homogeneous_variance, heterogeneous_variance = (
        run_experiment(build_one_level_qsgd_config(kind, spread)).samples.var(axis=1) for spread in (0, 30)
    )
    assert_mean(heterogeneous_variance - homogeneous_variance, 0)


def test_hmc_is_unbiased_with_tuned_or_large_step(run_experiment):
    for options in ({}, {"step": 1.2 / PRECISION**0.5, "leaps": 3}):
        samples = run_experiment(build_gaussian_config({"kind": "hmc", **options})).samples
        assert_moments(samples, POSTERIOR_MEAN, np.eye(DIM) / PRECISION)


@pytest.mark.parametrize("quantizer", ["none", {"kind": "qsgd", "levels": 2}, {"kind": "top-k", "k": 1}])
def test_langevin_network_mean_has_step_divided_by_agent_count(run_experiment, quantizer):
    agent_count, step = 5, 0.02
    config = build_gaussian_config(
        {"kind": "langevin", "step": step}, quantizer, graph={"kind": "ring", "agents": agent_count}
    )
    config["problem"]["data"]["agent"] = (np.arange(ROW_COUNT) // (ROW_COUNT // agent_count)).tolist()
    if quantizer == "none":
        config["outages"] = {"probability": 0.3}
    samples = run_experiment(config).samples
    assert_moments(samples, POSTERIOR_MEAN, compute_stationary_covariance(step / agent_count))


def test_dg_sgld_has_moments_of_its_linear_recursion(run_experiment):
    rho, step, local_steps = 0.05, 0.005, 4
    decay = 1 - step * (CLIENT_ROW_COUNTS + 1 / rho)
    local_gain = step * (1 - decay**local_steps) / (1 - decay)
    precision = CLIENT_COUNT / rho + PRIOR_PRECISION
    gibbs = np.vstack([np.full(CLIENT_COUNT, 1 / rho / precision), np.eye(CLIENT_COUNT)])  # (θ, z) from z
    a = gibbs @ np.column_stack([local_gain / rho, np.diag(decay**local_steps)])
    noise_covariance = gibbs @ np.diag(2 * step * (1 - decay ** (2 * local_steps)) / (1 - decay**2)) @ gibbs.T
    noise_covariance[0, 0] += 1 / precision
    precision_fractions = 1 / (1 + rho * CLIENT_ROW_COUNTS)  # of each client's precision, at this rho
    mean = precision_fractions @ CLIENT_SUMS / (precision_fractions @ CLIENT_ROW_COUNTS + PRIOR_PRECISION)
    algorithm = {"kind": "dg-sgld", "rho": rho, "step": step, "local_steps": local_steps}
    samples = run_experiment(build_gaussian_config(algorithm)).samples
    assert_moments(samples, mean, solve_discrete_lyapunov(a, noise_covariance)[0, 0] * np.eye(DIM))


def test_fsgld_with_exact_surrogates_matches_pooled_chain(run_experiment):
    step = 0.3 / PRECISION
    algorithm = {"kind": "fsgld", "step": step, "fit_steps": 20, "local_steps": 5}
    samples = run_experiment(build_gaussian_config(algorithm)).samples
    assert_moments(samples, POSTERIOR_MEAN, compute_stationary_covariance(step))


@pytest.mark.parametrize("ensemble", ["gauss", "dirichlet"])
def test_fedbe_ensemble_is_fitted_to_local_optima(run_experiment, ensemble):
    algorithm = {"kind": "fedbe", "ensemble": ensemble, "step": 1, "local_steps": 1, "models": 100}
    samples = run_experiment(build_gaussian_config(algorithm, iterations=4, repeats=32)).samples
    has_rows = CLIENT_ROW_COUNTS > 0
    optima = CLIENT_SUMS[has_rows] / CLIENT_ROW_COUNTS[has_rows, None]
    row_fractions = CLIENT_ROW_COUNTS[has_rows] / ROW_COUNT
    if ensemble == "gauss":
        mean = row_fractions @ optima
        assert_moments(samples, mean, np.diag(row_fractions @ (optima - mean) ** 2))
    else:
        weights = np.random.default_rng(1).gamma(0.5, size=(10**6, len(row_fractions))) * row_fractions
        mixtures = weights / weights.sum(axis=1, keepdims=True) @ optima
        assert_moments(samples, mixtures.mean(axis=0), np.cov(mixtures.T))


def test_hmc_and_qlsd_plus_match_quadrature_on_logistic_posterior(run_experiment):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(30, 1))
    y = (2 * x[:, 0] > rng.logistic(size=30)).astype(int)
    grid = np.linspace(-4, 10, 4001)
    density = np.exp(-np.logaddexp(0, -np.outer(grid, x[:, 0] * (2 * y - 1))).sum(axis=1) - grid**2 / 2)
    problem = {"data": {"x": x.tolist(), "y": y.tolist()}, "holdout": None, "batch": 3}
    qlsd_plus = {"kind": "qlsd-plus", "downlink": "quantized", "step": 0.002}
    for algorithm, iterations in (({"kind": "hmc", "leaps": 5}, 400), (qlsd_plus, 6000)):
        samples = run_experiment(build_classifier_config(algorithm, None, iterations, 64, **problem)).samples
        for power in (1, 2):
            assert_mean((samples**power).mean(axis=1), np.average(grid**power, weights=density))
