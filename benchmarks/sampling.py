"""Compares the speed of QLSD with a NumPy loop, and that of `sgld` with BlackJAX.

`python -m benchmarks.sampling` compares the draws on a logistic posterior with BlackJAX's NUTS.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import qnet
from benchmarks.commands import measure_iteration_seconds
from benchmarks.harness import Measurement, measure_min_seconds, print_table
from qnet.results.posterior.mixing import import_arviz

QSGD_LEVELS, TOY_STEP = 16, 2e-5
ROW_COUNT, FEATURE_COUNT, BATCH_SIZE, PRIOR_PRECISION, SGLD_STEP = 2000, 20, 100, 1.0, 2e-5


def run_numpy_qlsd(client_rows: list[np.ndarray], round_count: int) -> None:
    rng, theta = np.random.default_rng(0), np.zeros(client_rows[0].shape[1])
    for _ in range(round_count):
        gradient_sum = np.zeros_like(theta)
        for rows in client_rows:
            batch = rows[rng.integers(len(rows), size=round(len(rows) / 10))]
            gradient = len(rows) * (theta - batch.mean(axis=0))
            spacing = np.linalg.norm(gradient) / QSGD_LEVELS
            gradient_sum += spacing * np.floor(gradient / spacing + rng.random(len(theta)))
        theta = theta - TOY_STEP * gradient_sum + np.sqrt(2 * TOY_STEP) * rng.standard_normal(len(theta))


def measure_qlsd_rounds() -> Iterator[Measurement]:
    rng = np.random.default_rng(0)
    client_rows = [rng.normal(rng.normal(0, 5, 50), size=(size, 50)) for size in rng.integers(10, 201, 20)]
    row_agents = np.repeat(np.arange(1, 21), [len(rows) for rows in client_rows])
    data = {"x": np.concatenate(client_rows).tolist(), "agent": row_agents.tolist()}
    config = {
        "graph": {"kind": "star", "agents": 21},
        "problem": {"kind": "gaussian", "data": data, "batch": 0.1},
        "algorithm": {"kind": "qlsd", "step": TOY_STEP},
        "quantizer": {"kind": "qsgd", "levels": QSGD_LEVELS},
        "run": {"iterations": 5000},
    }
    numpy_us = 1e6 * measure_min_seconds(lambda: run_numpy_qlsd(client_rows, 300), 3) / 300
    for code in ("terminator", "adaptive"):
        workload = f"A round of the Gaussian toy, 20 clients, {code} code"
        qnet_us = 1e6 * measure_iteration_seconds(config | {"code": code})
        yield Measurement(workload, "µs", qnet_us, numpy_us, "a NumPy loop without encoding", target_ratio=5)


def generate_logistic_data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROW_COUNT, FEATURE_COUNT))
    return x, (x @ rng.normal(0, 0.5, FEATURE_COUNT) > rng.logistic(size=ROW_COUNT)).astype(int)


def build_logistic_config(algorithm: dict[str, Any], **run_options: int) -> dict[str, Any]:
    x, y = generate_logistic_data()
    data = {"x": x.tolist(), "y": y.tolist()}
    return {
        "graph": {"kind": "star", "agents": 11 if algorithm["kind"].startswith("qlsd") else 2},
        "problem": {
            "kind": "logistic",
            "data": data,
            "batch": BATCH_SIZE,
            "prior_precision": PRIOR_PRECISION,
            "split": "label",
        },
        "algorithm": algorithm,
        "run": run_options,
    }


def build_log_density() -> Callable[..., Any]:
    """Return a JAX function that estimates the log posterior from `row_indices`, in float64 like qnet."""
    import jax

    jax.config.update("jax_enable_x64", True)
    x, y = generate_logistic_data()
    signed_features = jax.numpy.asarray(x * (2 * y[:, None] - 1))
    return lambda theta, row_indices: (
        ROW_COUNT * jax.nn.log_sigmoid(signed_features[row_indices] @ theta).mean()
        - PRIOR_PRECISION / 2 * theta @ theta
    )


def measure_sgld_step(iterations: int = 20_000) -> Measurement:
    import blackjax
    import jax

    sampler = blackjax.sgld(jax.grad(build_log_density()))

    def take_step(theta: Any, key: Any) -> tuple[Any, Any]:
        batch_key, noise_key = jax.random.split(key)
        theta = sampler.step(
            noise_key, theta, jax.random.randint(batch_key, (BATCH_SIZE,), 0, ROW_COUNT), SGLD_STEP
        )
        return theta, theta

    @jax.jit
    def run_chain(key: Any) -> Any:
        return jax.lax.scan(take_step, np.zeros(FEATURE_COUNT), jax.random.split(key, iterations))[1]

    chain_seconds = measure_min_seconds(lambda: run_chain(jax.random.key(0)).block_until_ready(), 3)
    config = build_logistic_config({"kind": "sgld", "step": SGLD_STEP}, iterations=iterations)
    qnet_us, blackjax_us = 1e6 * measure_iteration_seconds(config), 1e6 * chain_seconds / iterations
    workload = f"A step of sgld on logistic regression, {FEATURE_COUNT} features, minibatch of {BATCH_SIZE}"
    return Measurement(workload, "µs", qnet_us, blackjax_us, "BlackJAX's, in one compiled scan")


def sample_with_nuts(draw_count: int = 20_000) -> np.ndarray:
    import blackjax
    import jax

    estimate_log_density = build_log_density()
    warmup_key, sampling_key = jax.random.split(jax.random.key(0))

    def compute_log_density(theta: Any) -> Any:
        return estimate_log_density(theta, slice(None))

    adaptation = blackjax.window_adaptation(blackjax.nuts, compute_log_density)
    (state, tuned_parameters), _ = adaptation.run(warmup_key, np.zeros(FEATURE_COUNT))
    sampler = blackjax.nuts(compute_log_density, **tuned_parameters)
    _, (states, _) = blackjax.util.run_inference_algorithm(
        sampling_key, sampler, draw_count, initial_state=state
    )
    return np.asarray(states.position)[None]


def compare_with_nuts() -> Iterator[list[str]]:
    """Yield a table row per sampler, with errors of the mean in standard deviations and standard errors."""
    arviz, nuts_samples = import_arviz(), sample_with_nuts()

    def compute_standard_errors(draws: np.ndarray) -> np.ndarray:
        return np.array([arviz.mcse(draws[:, :, j]) for j in range(FEATURE_COUNT)]).ravel()

    qlsd_plus = {"kind": "qlsd-plus", "downlink": "quantized", "burn_in": 2000, "thin": 10}
    experiments = {
        "hmc": build_logistic_config({"kind": "hmc", "leaps": 5, "burn_in": 200}, iterations=5200, repeats=4),
        "qlsd-plus": build_logistic_config(qlsd_plus, iterations=62_000, repeats=4)
        | {"quantizer": {"kind": "qsgd", "levels": 4}},
    }
    for name, config in experiments.items():
        with TemporaryDirectory() as directory:
            result = qnet.run(config, Path(directory, "out"))
            samples, ess = result.samples, result.diagnostics()["ess"]
        mean_errors = np.abs(samples.mean(axis=(0, 1)) - nuts_samples.mean(axis=(0, 1)))
        variances = nuts_samples.var(axis=(0, 1))
        z_scores = mean_errors / np.hypot(
            compute_standard_errors(samples), compute_standard_errors(nuts_samples)
        )
        max_error = (mean_errors / variances**0.5).max()
        ratio = samples.var(axis=(0, 1)).sum() / variances.sum()
        yield [f"`{name}`", f"{ess:,.0f}", f"{max_error:.3f} sd", f"{z_scores.max():.1f}", f"{ratio:.3f}"]


def run_benchmark() -> Iterator[Measurement]:
    yield from measure_qlsd_rounds()
    yield measure_sgld_step()


if __name__ == "__main__":
    header = ["Kind", "ESS", "Largest error of a mean", "Largest in standard errors", "Variance ratio"]
    print_table(header, compare_with_nuts())
