"""Maps a PyTorch module's tensors to one flat real vector with named segments."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import nn

from qnet.core.arrays import Floats


def get_trainable_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the trainable parameters by name. A tied parameter appears once, under its first name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def get_floating_buffers(module: nn.Module) -> dict[str, torch.Tensor]:
    """Return the real and complex buffers by name. A module may replace these tensors in `forward`."""
    return {name: x for name, x in module.named_buffers() if x.is_floating_point() or x.is_complex()}


def view_as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Return a detached view in which a complex number is a last axis of length 2."""
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()


class FlatTensors:
    """The concatenation of real or complex `tensors` of any precision, memory format and device.

    `segments` has the real shape of each nonempty tensor. `dtype` is float64 if a tensor needs it.

    >>> flat = FlatTensors({"gain": torch.ones(1, dtype=torch.bfloat16), "phase": torch.tensor([2 + 3j])})
    >>> flat.segments, flat.read_vector().tolist()
    ({'gain': [1], 'phase': [1, 2]}, [1.0, 2.0, 3.0])
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.tensors = {name: tensor for name, tensor in tensors.items() if tensor.numel()}
        views = {name: view_as_real(tensor) for name, tensor in self.tensors.items()}
        self.segments = {name: list(view.shape) for name, view in views.items()}
        self._lengths = [view.numel() for view in views.values()]
        self.dim = sum(self._lengths)
        self.dtype = "float64" if any(x.dtype == torch.float64 for x in views.values()) else "float32"

    def split_vector(self, vector: Floats) -> list[torch.Tensor]:
        """Return a view of the writeable `vector` with each tensor's shape, which is complex if that is."""
        return [
            torch.view_as_complex(torch.from_numpy(part.numpy())) if tensor.is_complex() else part
            for tensor, (_, part) in zip(self.tensors.values(), self._pair_segments(vector), strict=True)
        ]

    def read_vector(self, out: Floats | None = None) -> Floats:
        """Copy the tensors to `out`, or to a new vector, and return it."""
        out = np.empty(self.dim, self.dtype) if out is None else out
        for tensor, part in self._pair_segments(out):
            part.copy_(tensor)
        return out

    def write_vector(self, vector: Floats) -> None:
        """Copy `vector` to the tensors in place, rounding it to their precision."""
        for tensor, part in self._pair_segments(vector):
            tensor.copy_(part)

    def add_changes(self, vector: Floats) -> None:
        """Add the tensors' change since `write_vector(vector)`, which keeps the bits that it rounded away."""
        for tensor, part in self._pair_segments(vector):
            if tensor.dtype == part.dtype:
                part.copy_(tensor)
            else:
                part.sub_(part.to(tensor.dtype)).add_(tensor.cpu())

    def _pair_segments(self, vector: Floats) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield a real view of each tensor, and the view of `vector` of the same shape."""
        parts = torch.from_numpy(vector).split(self._lengths)
        for tensor, part, shape in zip(self.tensors.values(), parts, self.segments.values(), strict=True):
            yield view_as_real(tensor), part.view(shape)
