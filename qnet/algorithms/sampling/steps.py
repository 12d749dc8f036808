"""The Langevin step, and keyed Gaussian noise that every rank can reproduce."""

import math
from collections.abc import Callable

import numpy as np

from qnet.core.arrays import Bools, Floats, Keys
from qnet.core.jit import bind_kernel, kernel
from qnet.core.randomness import derive_keys
from qnet.core.rows import Rows
from qnet.problems.normals import fill_normals


def bind_langevin_step(
    dim: int,
    rows: Rows,
    theta: Floats,
    drift: Floats,
    step: float,
    prior: float = 0.0,
    active: Bools | None = None,
    purpose: str = "langevin",
) -> Callable[[int], None]:
    """Return a function that sets θ ← θ − step · (prior · θ + drift) + √(2 · step) Z in the `active` rows.

    It takes the step's index. Z depends on that, the seed, the agent and the repeat, and not on
    the algorithm, so two samplers can be compared on the same noise.
    """
    keys, mask = _derive_pair_keys(dim, rows, purpose), np.ones(len(rows), bool) if active is None else active
    vectors = (theta.reshape(-1, dim), drift.reshape(-1, dim), keys, np.zeros(2 * keys.shape[1]))
    return bind_kernel(_take_step, *vectors, mask, float(step), float(prior), call_types=(int,))


def bind_normals(dim: int, rows: Rows, purpose: str) -> Callable[[int], Floats]:
    """Return a function from an index to N(0, I) vectors (rows × dim), which its next call overwrites."""
    keys = _derive_pair_keys(dim, rows, purpose)
    draws = np.zeros((len(rows), 2 * keys.shape[1]))
    fill = bind_kernel(_fill_rows, draws, keys, call_types=(int,))

    def draw_vectors(index: int) -> Floats:
        fill(index)
        return draws[:, :dim]

    return draw_vectors


def _derive_pair_keys(dim: int, rows: Rows, purpose: str) -> Keys:
    pairs = np.arange((dim + 1) // 2)
    keys = derive_keys(rows.seed, purpose, rows.agents[:, None, None], rows.repeats[:, None], pairs)
    return keys.reshape(-1, len(pairs))


@kernel
def _fill_rows(draws: Floats, keys: Keys, index: int) -> None:
    for row in range(len(draws)):
        fill_normals(draws[row], keys[row], index)


@kernel
def _take_step(
    theta: Floats, drift: Floats, keys: Keys, z: Floats, active: Bools, step: float, prior: float, index: int
) -> None:
    noise_scale = math.sqrt(2 * step)
    for row in range(len(theta)):
        if active[row]:
            fill_normals(z, keys[row], index)
            point, gradient = theta[row], drift[row]
            for j in range(len(point)):
                point[j] += noise_scale * z[j] - step * (prior * point[j] + gradient[j])
