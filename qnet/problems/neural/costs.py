"""The costs of `problem: torch`: minibatch gradients, and each row's buffers."""

import numpy as np
import torch

from qnet.core.arrays import Bools, Floats, Ragged
from qnet.core.errors import InputError
from qnet.core.global_generators import preserve_generators, seed_generators
from qnet.core.jit import bind_kernel
from qnet.core.rows import Rows
from qnet.problems.base import GradientFn, Task
from qnet.problems.minibatch import compute_batch_sizes, draw_batch
from qnet.problems.neural.binding import BoundModule
from qnet.problems.neural.kind import Torch
from qnet.problems.neural.model import TorchModel
from qnet.problems.neural.probing import find_forward_error
from qnet.problems.supervised import ModelCosts
from qnet.problems.texts import unpack_texts

_MAX_INTEGER = 2**24  # float32 is exact up to this


class TorchCosts(ModelCosts):
    _model: TorchModel
    buffers: Floats

    def __init__(self, problem: Torch, task: Task, rows: Rows) -> None:
        super().__init__(problem, task, rows)
        if "files" in task.owned:  # otherwise the planner has checked the rows
            check_rows(self._model.bound, Ragged(self.x, self.starts), task, problem.batch)
        self._buffer_columns = slice(self._model.dim - self._model.buffer_dim, None)
        self.buffers = np.zeros((len(rows), self._model.buffer_dim), np.float32)
        if self.buffers.size:
            super().write_initial_point(w := rows.allocate_zeros())
            self.buffers[:] = self.view_2d(w)[:, self._buffer_columns]
        self.next_buffers = self.buffers.copy()

    def write_initial_point(self, w: Floats) -> None:
        super().write_initial_point(w)
        self.view_2d(w)[:, self._buffer_columns] = 0

    def insert_buffers(self, w: Floats) -> Floats:
        if self.buffers.size:
            self.view_2d(w := w.copy())[:, self._buffer_columns] = self.buffers
        return w

    def compute_metrics(self, w: Floats) -> dict[str, Floats]:
        return super().compute_metrics(self.insert_buffers(w))

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        """With `full`, this is the gradient of the loss in `evaluate_spans`, so dropout is disabled."""
        model, bound, w, out = self._model, self._model.bound, self.view_2d(w), self.view_2d(out)
        x, y, layout, keys, _ = self._build_batches(full, active)
        w_views, out_views = ([model.split_parameters(vector) for vector in array] for array in (w, out))
        indices, seed = np.zeros(layout[:, 2].max(), np.int64), np.zeros(1, np.uint64)
        draw_row_batch = bind_kernel(draw_batch, indices, seed, layout, keys, call_types=(int, int))

        def write_gradients(iteration: int) -> None:
            with bound.borrow_module():
                for row in np.flatnonzero(active).tolist():
                    offset, size, batch = layout[row]
                    if size and self.ridge:
                        np.multiply(w[row], self.ridge, out=out[row])
                    else:
                        out[row] = 0
                    draw_row_batch(row, iteration)
                    seed_generators(int(seed[0]))
                    selected = indices[:batch] if batch < size else slice(offset, offset + size)
                    with bound.bind_row(w_views[row], self.buffers[row], is_training=not full):
                        model.add_gradient(out_views[row], x[selected], y[selected])
                        bound.read_buffers(self.next_buffers[row])

        return write_gradients


@preserve_generators()
def check_rows(bound: BoundModule, x: Ragged, task: Task, batch: float | None) -> None:
    """Raise InputError if the module cannot take the rows `x` of the agents of `task`, or the test set."""
    test_x = task.shared.get("test_x", x.values[:0])
    single_row_agents = np.flatnonzero(compute_batch_sizes(batch, x.sizes) == 1)
    for index in single_row_agents[:1]:
        if error := find_forward_error(bound, x.get_part(index)[:1], is_training=True):
            (label,) = unpack_texts(task.owned["labels"])[index]
            cause = "has only one row" if x.sizes[index] == 1 else "gets one row from problem.batch"
            raise InputError(f"agent {label} {cause}, and the module needs at least two in a batch. {error}")
    if len(test_x) == 1 and (error := find_forward_error(bound, test_x, is_training=False)):
        raise InputError(f"the test set has only one row, and the module needs at least two. {error}")
    for key, values in (("data", x.values), ("test", test_x)):
        if bound.input_dtype != torch.int64 or not len(values):
            continue
        if (np.rint(values) != values).any() or np.abs(values).max() > _MAX_INTEGER:
            raise InputError(
                f"problem.{key}: the module takes integers up to {_MAX_INTEGER:,}, but some are not"
            )
        if error := find_forward_error(bound, np.stack([values.min(axis=0), values.max(axis=0)]), False):
            span = f"{values.min():.0f} to {values.max():.0f}"
            raise InputError(f"problem.{key}: the module cannot take the integers {span}. {error}")
