"""Test problems for the samplers, and statistical assertions with tolerances from standard errors."""

import numpy as np
from scipy import stats

CLIENT_ROW_COUNTS = np.array([10, 30, 0, 20])  # one client has no rows
CLIENT_COUNT, ROW_COUNT, DIM, PRIOR_PRECISION = len(CLIENT_ROW_COUNTS), CLIENT_ROW_COUNTS.sum(), 3, 4.0
PRECISION = ROW_COUNT + PRIOR_PRECISION  # of the Gaussian posterior
ROW_CLIENTS = np.repeat(np.arange(CLIENT_COUNT), CLIENT_ROW_COUNTS)


def generate_rows(spread=3.0):
    """Draw unit-variance rows around client means whose standard deviation is `spread`."""
    rng = np.random.default_rng(0)
    return rng.normal(1 + spread * rng.normal(size=(CLIENT_COUNT, DIM))[ROW_CLIENTS])


X = generate_rows()
CLIENT_SUMS = np.array([X[client == ROW_CLIENTS].sum(axis=0) for client in range(CLIENT_COUNT)])
POSTERIOR_MEAN = X.sum(axis=0) / PRECISION


def build_gaussian_config(
    algorithm, quantizer=None, *, x=X, batch=None, iterations=600, repeats=64, **sections
):
    """Configure inference of the mean of the rows `x` on a star. Each repeat is an independent chain."""
    data = {"x": x.tolist(), "agent": (ROW_CLIENTS + 1).tolist()}
    config = {
        "graph": {"kind": "star", "agents": CLIENT_COUNT + 1},
        "problem": {"kind": "gaussian", "data": data, "prior_precision": PRIOR_PRECISION, "batch": batch},
        "algorithm": {"burn_in": iterations // 4, **algorithm},
        "quantizer": quantizer,
        "run": {"iterations": iterations, "repeats": repeats, "seed": 3},
    }
    return config | sections


def build_classifier_config(algorithm, quantizer=None, iterations=40, repeats=2, **problem):
    """Configure Bayesian logistic regression on a star with three clients."""
    return {
        "graph": {"kind": "star", "agents": 4},
        "problem": {"kind": "logistic", "data": {"kind": "logistic-toy", "rows": 300, "features": 3}}
        | {"prior_precision": 1, "holdout": 0.3, **problem},
        "algorithm": algorithm,
        "quantizer": quantizer,
        "run": {"iterations": iterations, "repeats": repeats},
    }


def compute_stationary_covariance(step, noise_covariance=0.0, precision=PRECISION):
    """Return the stationary covariance of θ ← θ − γ(λθ + e) + √(2γ)Z.

    γ is `step` and λ is `precision`. e has `noise_covariance`, a matrix or a multiple of the identity.
    """
    noise_covariance = noise_covariance if np.ndim(noise_covariance) else noise_covariance * np.eye(DIM)
    return (np.eye(DIM) + step * noise_covariance / 2) / (precision * (1 - step * precision / 2))


def assert_mean(chain_statistics, expected):
    """Assert by a t-test that the mean over chains (axis 0) is `expected`; return its standard error.

    The chains are independent. The false positive rate is 1e-5 per component.
    """
    chain_count = len(chain_statistics)
    standard_error = chain_statistics.std(axis=0, ddof=1) / np.sqrt(chain_count)
    t_statistics = np.abs(chain_statistics.mean(axis=0) - expected) / standard_error
    assert t_statistics.max() < stats.t.isf(5e-6, chain_count - 1), t_statistics
    return standard_error


def assert_moments(samples, mean, covariance):
    """Assert that `samples`, of shape (chain, draw, component), have this `mean` and `covariance`."""
    assert_mean(samples.mean(axis=1), mean)
    centred = samples - mean
    standard_error = assert_mean(np.einsum("cdi,cdj->cij", centred, centred) / samples.shape[1], covariance)
    assert (np.diag(standard_error) < 0.025 * np.diag(covariance)).all(), (
        "too few draws: the standard error of a variance exceeds 2.5%"
    )


def sum_traffic_by_direction(result):
    """Return [[uplink messages, downlink messages], [uplink bytes, downlink bytes]]."""
    is_downlink = result.manifest["links"][:, 0] == 0
    return np.column_stack(
        [result.link_traffic[:, links].sum(axis=1) for links in (~is_downlink, is_downlink)]
    )
