"""Evaluates a PyTorch module and its gradients on flat arrays, without copying parameters or gradients.

A vector holds the trainable parameters, and then the buffers that training changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from qnet.core.arrays import Array, Floats, Ints
from qnet.core.global_generators import preserve_generators, seed_generators
from qnet.core.randomness import derive_keys
from qnet.core.rows import Rows
from qnet.problems.neural.binding import Views
from qnet.problems.neural.flattening import FlatTensors, get_trainable_parameters
from qnet.problems.neural.kind import Torch
from qnet.problems.neural.modules import build_module
from qnet.problems.neural.probing import probe_module
from qnet.problems.supervised import Model

_MAX_CHUNK_SIZE = 1024  # examples per forward pass, which bounds the memory of activations


def _make_writeable(array: Array) -> Array:
    """PyTorch cannot share the memory of a read-only array."""
    return array if array.flags.writeable else array.copy()


class TorchModel(Model):
    def __init__(self, problem: Torch, feature_count: int, output_count: int) -> None:
        self._problem, self._sizes = problem, (feature_count, output_count)
        self._key = int(derive_keys(problem.seed, "module")[0])  # makes constants identical on all ranks
        with preserve_generators():
            self.bound = probe_module(self.build_module(self._key), problem, *self._sizes)
        parameters, self.buffer_dim = self.bound.parameters, self.bound.buffers.dim
        self.segments = parameters.segments | ({"buffers": [self.buffer_dim]} if self.buffer_dim else {})
        self.dim = parameters.dim + self.buffer_dim
        if problem.factory is None:  # nobody else holds the module, so free its storage
            for parameter in parameters.tensors.values():
                parameter.data = torch.zeros(()).expand(parameter.shape)

    def build_module(self, key: int) -> nn.Module:
        return build_module(self._problem, *self._sizes, key)

    def split_parameters(self, vector: Floats) -> Views:
        return self.bound.parameters.split_vector(_make_writeable(vector[: self.bound.parameters.dim]))

    @preserve_generators()
    def write_initial_point(self, w: Floats, rows: Rows) -> None:
        keys = derive_keys(rows.seed, "initial", rows.repeats)
        for key, vectors in zip(keys, rows.view_3d(w).swapaxes(0, 1), strict=True):
            module = self.build_module(key)
            buffers = {name: module.get_buffer(name) for name in self.bound.buffers.tensors}
            FlatTensors(get_trainable_parameters(module) | buffers).read_vector(vectors[0])
            vectors[1:] = vectors[0]

    @torch.enable_grad()
    def add_gradient(self, out: Views, x: Floats, y: Array) -> None:
        """Add the gradient of the mean loss, at the row that is bound, to `out`."""
        for chunk, outputs in self._forward_chunks(x):
            self.bound.add_gradient(self._sum_losses(outputs, y[chunk]) / len(x), out)

    @torch.no_grad()
    @preserve_generators()
    def evaluate_spans(self, w: Floats, x: Floats, y: Array, spans: Ints) -> Floats:
        metrics = np.zeros((len(w), 2))
        for vector, (offset, size), totals in zip(w, spans, metrics, strict=True):
            with self._bind_for_evaluation(vector):
                for chunk, outputs in self._forward_chunks(x[offset : offset + size]):
                    targets = y[offset : offset + size][chunk]
                    totals[0] += self._sum_losses(outputs, targets).item() / size
                    totals[1] += np.count_nonzero(outputs.detach().numpy().argmax(axis=1) == targets)
        return metrics

    @torch.no_grad()
    @preserve_generators()
    def predict_probabilities(self, w: Floats, x: Floats) -> Floats:
        with self._bind_for_evaluation(w):
            return torch.cat([outputs.softmax(dim=1) for _, outputs in self._forward_chunks(x)]).numpy()

    @preserve_generators()
    def compute_soft_gradient(self, w: Floats, x: Floats, probabilities: Floats) -> Floats:
        out = np.zeros(self.dim, np.float32)
        with self._bind_for_evaluation(w):
            self.add_gradient(self.split_parameters(out), x, probabilities.astype(np.float32))
        return out

    @contextmanager
    def _bind_for_evaluation(self, vector: Floats) -> Iterator[None]:
        """A module that draws in evaluation mode gets the same numbers for every vector."""
        seed_generators(self._key)
        buffers = _make_writeable(vector[self.bound.parameters.dim :])
        with self.bound.borrow_module(), self.bound.bind_row(self.split_parameters(vector), buffers, False):
            yield

    def _forward_chunks(self, x: Floats) -> Iterator[tuple[slice, torch.Tensor]]:
        """Yield each chunk of `x` and its outputs. Sizes are balanced: batch statistics fail on one row."""
        chunk_count = -(-len(x) // _MAX_CHUNK_SIZE)
        for index in range(chunk_count):
            chunk = slice(index * len(x) // chunk_count, (index + 1) * len(x) // chunk_count)
            outputs = self.bound.compute_outputs(x[chunk])
            yield chunk, outputs.reshape(len(outputs), -1).float()

    def _sum_losses(self, outputs: torch.Tensor, y: Array) -> torch.Tensor:
        targets = torch.from_numpy(_make_writeable(y))
        if self._problem.is_classifier:
            return functional.cross_entropy(outputs, targets, reduction="sum")
        return functional.mse_loss(outputs[:, 0], targets, reduction="sum") / 2
