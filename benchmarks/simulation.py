"""Compares many agents on one core, including encoding and decoding, with NumPy code that does neither."""

import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.commands import PAPER_QUANTIZER, ROOT, measure_iteration_seconds
from benchmarks.harness import Measurement

REFERENCE_DIRECTORY = ROOT / "topologies" / "reference"
TRIAL_COUNT = 3


def run_benchmark() -> Iterator[Measurement]:
    for repeats, iterations, target_ratio in [(100, 1000, 2), (10, 4000, None), (1000, 200, None)]:
        overrides = {"run.repeats": repeats, "run.iterations": iterations}
        path = REFERENCE_DIRECTORY / "experiment.yaml"
        qnet_seconds = iterations * measure_iteration_seconds(path, overrides, TRIAL_COUNT)
        numpy_seconds = min(_time_batched_numpy(repeats, iterations) for _ in range(TRIAL_COUNT))
        qnet_ns, numpy_ns = (
            1e9 * seconds / (50 * repeats * iterations) for seconds in (qnet_seconds, numpy_seconds)
        )
        workload = f"An agent's iteration, reference network, {repeats:,} repeats"
        yield Measurement(workload, "ns", qnet_ns, numpy_ns, "batched NumPy, bits by formula", target_ratio)

    rng, iterations = np.random.default_rng(0), 500
    x = rng.standard_normal((5000, 784)) / 28
    y = (x @ rng.standard_normal(784) > 0).astype(int)
    with tempfile.NamedTemporaryFile(suffix=".npz") as data_file:
        np.savez(data_file, x=x, y=y)
        config = {
            "graph": {"kind": "ring", "agents": 50},
            "problem": {"kind": "logistic", "data": data_file.name, "batch": 1},
            "algorithm": {"kind": "diffusion", "step": 0.1, "mixing": 0.9},
            "quantizer": PAPER_QUANTIZER,
            "run": {"iterations": iterations},
        }
        qnet_seconds = iterations * measure_iteration_seconds(config, trial_count=TRIAL_COUNT)
    numpy_seconds = min(_time_per_agent_numpy(x, y, iterations) for _ in range(TRIAL_COUNT))
    qnet_us, numpy_us = (1e6 * seconds / (50 * iterations) for seconds in (qnet_seconds, numpy_seconds))
    workload = "An agent's iteration, logistic, d = 784, batch 1, 50 agents"
    yield Measurement(workload, "µs", qnet_us, numpy_us, "a per-agent NumPy loop", target_ratio=4)


def _time_batched_numpy(repeats: int, iterations: int, step: float = 0.01, mixing: float = 0.9027) -> float:
    """Time the paper's recursion on one (agent, repeat, dim) array, with one matrix product for A."""
    weights, targets, regressor_variance, noise_variance = (
        np.loadtxt(REFERENCE_DIRECTORY / f"{name}.csv", delimiter=",")
        for name in ("weights", "targets", "regressor_variance", "noise_variance")
    )
    weights, spacing = (1 - mixing) * np.eye(50) + mixing * weights, 2 * step / 10**0.5
    rng, targets = np.random.default_rng(1), targets[:, None]
    regressor_std, noise_std = regressor_variance[:, None, None] ** 0.5, noise_variance[:, None] ** 0.5
    w, phi = np.zeros((2, 50, repeats, 5))
    bit_count = squared_error = 0.0
    start_time = time.perf_counter()
    for _ in range(iterations):
        u = regressor_std * rng.standard_normal(w.shape)
        deviation = targets - w
        residual = np.einsum("krl,krl->kr", u, deviation) + noise_std * rng.standard_normal(w.shape[:2])
        n = np.floor((w + step * residual[..., None] * u - phi) / spacing + rng.random(w.shape))
        bit_count += np.log2(3) * (n.size + np.ceil(np.log2(np.abs(n) + 1)).sum())
        phi += spacing * n
        w = (weights @ phi.reshape(50, -1)).reshape(w.shape)
        squared_error += np.vdot(deviation, deviation)
    return time.perf_counter() - start_time


def _time_per_agent_numpy(x: np.ndarray, y: np.ndarray, iterations: int, step: float = 0.1) -> float:
    """Time qnet's recursion in a loop over agents, which quantizes but neither encodes nor counts bits."""
    rng, spacing = np.random.default_rng(1), 2 * step / (2 * 784) ** 0.5
    w, phi = np.zeros((2, 50, 784))
    start_time = time.perf_counter()
    for _ in range(iterations):
        for k in range(50):
            row = 100 * k + rng.integers(100)
            psi = w[k] - step * (1 / (1 + np.exp(-x[row] @ w[k])) - y[row]) * x[row]
            phi[k] += spacing * np.floor((psi - phi[k]) / spacing + rng.random(784))
        for k in range(50):
            w[k] = 0.4 * phi[k] + 0.3 * (phi[k - 1] + phi[(k + 1) % 50])
    return time.perf_counter() - start_time
