"""Samples minibatches with replacement, keyed by agent, repeat and iteration."""

import numpy as np

from qnet.core.arrays import Array, Bools, Floats, Ints, Keys
from qnet.core.jit import inlined, kernel
from qnet.core.randomness import draw_uniform, fold_key
from qnet.core.rows import Rows

# (x, y, layout, keys, active): the examples, then each row's `build_batch_layout`, random key and mask
Batches = tuple[Floats, Array, Ints, Keys, Bools]


def compute_batch_sizes(batch: float | None, sizes: Ints) -> Ints:
    """Return each agent's minibatch size. Where it equals the example count `sizes`, the gradient is exact.

    >>> compute_batch_sizes(0.1, np.array([0, 4, 50]))
    array([0, 1, 5])
    """
    if batch is None:
        return sizes
    return np.minimum(sizes, np.maximum(1, np.rint(batch * sizes)) if batch < 1 else batch).astype(np.int64)


def build_batch_layout(rows: Rows, starts: Ints, batches: Ints) -> Ints:
    """Return, for each row, the offset and the count of its agent's examples, and its minibatch size."""
    return np.column_stack([rows.expand_to_rows(array) for array in (starts[:-1], np.diff(starts), batches)])


@inlined
def draw_index(key: np.uint64, position: int, offset: int, size: int, batch: int) -> np.uint64:
    """Return the index of the example at `position` in the minibatch of `key`."""
    return np.uint64(offset + (int(draw_uniform(key, position) * size) if batch < size else position))


@kernel
def draw_batch(indices: Ints, seed: Keys, layout: Ints, keys: Keys, row: int, iteration: int) -> None:
    """Write one row's minibatch into `indices`, and a seed for its gradient's other draws into `seed`."""
    key, batch = fold_key(keys[row], iteration), layout[row, 2]
    for position in range(batch):
        indices[position] = draw_index(key, position, layout[row, 0], layout[row, 1], batch)
    seed[0] = fold_key(key, batch)
