"""Runs one module with any row's parameters and buffers, and leaves the module's own tensors unchanged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from qnet.core.arrays import Floats
from qnet.core.errors import InputError, format_list
from qnet.problems.neural.flattening import FlatTensors, get_trainable_parameters
from qnet.problems.neural.modules import limit_threads

Views = Sequence[torch.Tensor]  # one for each trainable parameter


class BoundModule:
    """`buffer_names` are the buffers that training changes. Call the other methods inside `borrow_module`.

    The module computes in single precision, unless it `keeps_dtypes` because it casts its inputs to them.
    """

    def __init__(
        self,
        module: nn.Module,
        buffer_names: list[str],
        input_shape: list[int],
        input_dtype: torch.dtype,
        keeps_dtypes: bool,
        thread_count: int,
    ) -> None:
        self.module, self.input_shape, self.input_dtype = module, input_shape, input_dtype
        self._keeps_dtypes, self._thread_count = keeps_dtypes, thread_count
        self.parameters = FlatTensors(get_trainable_parameters(module))
        self._dtypes = [self._select_dtype(x) for x in self.parameters.tensors.values()]
        self.buffers = FlatTensors(
            {name: self._cast(module.get_buffer(name)).clone() for name in buffer_names}
        )
        self._fixed_buffers = {name: x for name, x in module.named_buffers() if name not in buffer_names}
        frozen = [parameter for parameter in module.parameters() if not parameter.requires_grad]
        self._constants = [(x, self._cast(x)) for x in (*frozen, *self._fixed_buffers.values())]
        self._modes = {layer: layer.training for layer in module.modules()}
        self._overrides_train = any(type(layer).train is not nn.Module.train for layer in self._modes)

    @contextmanager
    def borrow_module(self) -> Iterator[None]:
        """A factory may return a module, or layers, that the caller or another factory call also holds."""
        saved = [(x, x.data, x.grad) for x in self.parameters.tensors.values()]
        saved += [(x, x.data, None) for x, _ in self._constants]
        own_buffers = self._get_buffers()
        versions = {name: buffer._version for name, buffer in self._fixed_buffers.items()}
        try:
            with limit_threads(self._thread_count):
                self._bind_constants()
                self._enter_training_mode()
                yield
        finally:
            for tensor, data, gradient in saved:
                tensor.data, tensor.grad = data, gradient
            self._set_buffers(own_buffers)
            for layer, is_training in self._modes.items():
                if layer.training != is_training:
                    layer.training = is_training
        if names := [
            name for name, buffer in self._fixed_buffers.items() if buffer._version != versions[name]
        ]:
            raise InputError(
                f"problem.factory: only some batches change the buffers {format_list(names)}, so they are "
                "not exchanged; update them in every forward pass in training mode"
            )

    @contextmanager
    def bind_row(self, parameters: Views, buffers: Floats, is_training: bool) -> Iterator[None]:
        """Use `parameters` without a copy, and a copy of `buffers`."""
        for parameter, view, dtype in zip(
            self.parameters.tensors.values(), parameters, self._dtypes, strict=True
        ):
            parameter.data = view if view.dtype == dtype else view.to(dtype)
        if self.buffers.dim:
            self.buffers.write_vector(buffers)
            self._set_buffers(self.buffers.tensors)
        if is_training:
            yield
            return
        if self._overrides_train:  # it may merge weights in place, as low-rank adapters do
            for parameter in self.module.parameters():
                parameter.data = parameter.data.clone()
        self.module.eval()
        try:
            yield
        finally:
            self._enter_training_mode()
            self._bind_constants()

    def compute_outputs(self, x: Floats | torch.Tensor) -> torch.Tensor:
        # The copy has the same alignment on every rank, and protects `x` from in-place layers.
        inputs = x.clone() if isinstance(x, torch.Tensor) else torch.tensor(x)
        return self.module(inputs.to(self.input_dtype).view(-1, *self.input_shape))

    def add_gradient(self, loss: torch.Tensor, out: Views) -> None:
        """Autograd accumulates directly into `out`, where the dtypes agree."""
        if not loss.requires_grad:  # the batch reached no trainable parameter
            return
        pairs = list(zip(self.parameters.tensors.values(), out, strict=True))
        for parameter, view in pairs:
            parameter.grad = view if view.dtype == parameter.dtype else None
        loss.backward()
        for parameter, view in pairs:
            if parameter.grad is not None and parameter.grad is not view:
                view += parameter.grad

    def read_buffers(self, out: Floats) -> None:
        if self.buffers.dim:
            FlatTensors(self._get_buffers()).read_vector(out)

    def _enter_training_mode(self) -> None:
        self.module.train()
        for layer, is_training in self._modes.items():
            if not is_training:  # the factory put it in evaluation mode
                layer.training = False

    def _bind_constants(self) -> None:
        for tensor, data in self._constants:
            tensor.data = data

    def _get_buffers(self) -> dict[str, torch.Tensor]:
        return {name: self.module.get_buffer(name) for name in self.buffers.tensors}

    def _set_buffers(self, buffers: dict[str, torch.Tensor]) -> None:
        for name, buffer in buffers.items():
            path, _, attribute = name.rpartition(".")
            if self.module.get_buffer(name).shape == buffer.shape:  # otherwise it is a cache that has grown
                setattr(self.module.get_submodule(path), attribute, buffer)

    def _select_dtype(self, tensor: torch.Tensor) -> torch.dtype:
        if self._keeps_dtypes or not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor.dtype
        return torch.complex64 if tensor.is_complex() else torch.float32

    def _cast(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.data.to("cpu", self._select_dtype(tensor))
