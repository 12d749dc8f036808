"""A random walk in Range(U), which displaces all targets, and so the optimum, in every iteration."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qnet.core.arrays import Floats, Ints, Keys, Ragged, compute_offsets
from qnet.core.jit import bind_kernel, kernel
from qnet.core.randomness import derive_keys
from qnet.core.rows import Rows
from qnet.network.constraint import Constraint
from qnet.problems.base import Task
from qnet.problems.normals import fill_normals


def compute_coefficient_variance(variance: float, constraint: Constraint, dims: Ints) -> float:
    """The variance of z for which Δ = Uz has E‖Δ_k‖² = `variance`, on average over the agents."""
    return variance * len(dims) / (constraint.basis.shape[1] * (1 if constraint.blocks else int(dims[0])))


def attach_drift(task: Task, constraint: Constraint, variance: float) -> Task:
    """Give each agent the entries (component, column, value) of its rows of U, scaled to `variance`."""
    from scipy.sparse import csr_array, eye_array, kron

    basis = csr_array(constraint.basis)
    basis = basis if constraint.blocks else kron(basis, eye_array(task.dims[0]), format="csr")
    entries, starts = basis.tocoo(), compute_offsets(task.dims)
    components = entries.row - np.repeat(starts[:-1], np.diff(basis.indptr[starts]))
    deviation = compute_coefficient_variance(variance, constraint, task.dims) ** 0.5
    table = np.column_stack([components, entries.col, deviation * entries.data])
    return replace(task, owned=task.owned | {"drift": Ragged(table, basis.indptr[starts].astype(np.int64))})


class Drift:
    """`displacement` is the sum of the steps so far, for each of `rows`. The driver checkpoints it."""

    def __init__(self, entries: Ragged, rows: Rows) -> None:
        self.displacement = rows.allocate_zeros()
        components, columns = entries.values[:, :2].T.astype(np.int64)
        # One key gives two draws. It depends on the columns of U, so all agents of a repeat draw the same z.
        pairs, pair_indices = np.unique(columns // 2, return_inverse=True)
        keys = derive_keys(rows.seed, "drift", pairs[:, None], rows.repeats)
        dims = np.repeat(rows.dims, entries.sizes)
        positions = np.repeat(rows.agent_starts[:-1], entries.sizes) + components
        draw_positions = 2 * len(rows.repeats) * pair_indices + columns % 2
        layout = np.column_stack([positions, dims, draw_positions]).astype(np.uint64)
        arguments = layout, entries.values[:, 2].copy(), keys, np.zeros(2 * len(keys)), len(rows.repeats)
        self.take_step: Callable[[int], None] = bind_kernel(
            _take_step, self.displacement, *arguments, call_types=(int,)
        )


@kernel
def _take_step(
    displacement: Floats,
    layout: Ints,
    values: Floats,
    keys: Keys,
    draws: Floats,
    repeats: int,
    iteration: int,
) -> None:
    fill_normals(draws, keys, iteration)
    for entry, value in enumerate(values):
        position, dim, draw_position = layout[entry, 0], layout[entry, 1], layout[entry, 2]
        for repeat in range(np.uint64(repeats)):
            displacement[position + repeat * dim] += value * draws[draw_position + repeat + repeat]
