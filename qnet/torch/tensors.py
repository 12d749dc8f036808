"""Lists a model's tensors, and makes those that differ between ranks equal through exact messages."""

import zlib
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np
import torch
from torch import nn

from qnet.comm.shard_trees import ShardTrees
from qnet.comm.world import World
from qnet.core.arrays import Bytes
from qnet.core.errors import InputError
from qnet.problems.neural.flattening import FlatTensors

type Tensors = Mapping[str, torch.Tensor]


class ModelTensors:
    """The tensors of `model`, and any parameters that only `optimizer` holds, by name.

    Each call looks them up again, since a module may replace its buffers.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._model, self._optimizer = model, optimizer

    def list_parameters(self) -> dict[str, torch.Tensor]:
        names: dict[torch.Tensor, str] = {x: name for name, x in self._model.named_parameters()}
        for index, group in enumerate(self._optimizer.param_groups):
            for position, parameter in enumerate(group["params"]):
                names.setdefault(parameter, f"param_groups[{index}][{position}]")
        return {name: parameter for parameter, name in names.items()}

    def list_trainable(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.list_parameters().items() if x.requires_grad and x.numel()}

    def list_buffers(self, include_caches: bool = False) -> dict[str, torch.Tensor]:
        """The dense buffers. Caches are those that the model's `state_dict` omits."""
        saved = None if include_caches else self._model.state_dict()
        buffers = ((name, x) for name, x in self._model.named_buffers() if x.layout == torch.strided)
        return {name: x for name, x in buffers if saved is None or name in saved}

    def list_all(self) -> dict[str, torch.Tensor]:
        return self.list_parameters() | self.list_buffers(include_caches=True)

    def check_layout(self, world: World) -> None:
        """Collective. Raise InputError unless all ranks have one trainable model of the same tensors."""
        layout = world.run_collectively(self._describe_layout)
        expected_layout = world.broadcast_value(layout)

        def compare_layouts() -> None:
            for actual, expected in zip_longest(layout, expected_layout, fillvalue="no further tensor"):
                if actual != expected:
                    raise InputError(
                        f"model: rank {world.rank} has {actual} where rank 0 has {expected}; "
                        "build the same model on all ranks"
                    )

        world.run_collectively(compare_layouts)

    def _describe_layout(self) -> list[str]:
        if not (isinstance(self._model, nn.Module) and isinstance(self._optimizer, torch.optim.Optimizer)):
            raise InputError(
                "expected a torch.nn.Module as `model`, and a torch.optim.Optimizer as `optimizer`"
            )
        tensors = self.list_all()
        for name in (name for name, x in tensors.items() if nn.parameter.is_lazy(x) or x.is_meta):
            raise InputError(
                f"model: {name} is not initialized; load its weights or run a forward pass first"
            )
        if not self.list_trainable():
            raise InputError("model: no parameter has requires_grad; unfreeze some")
        return [
            f"{name} ({list(x.shape)}, {x.dtype}, requires_grad={x.requires_grad})"
            for name, x in tensors.items()
        ]


def equalize_tensors(trees: ShardTrees, tensors: Tensors, agent_count: int, averages: bool) -> None:
    """Collective. Tensors that differ take rank 0's values or, for floats with `averages`, their mean."""
    if agent_count == 1 or not tensors:
        return
    checksums = np.array([zlib.crc32(_read_bytes(x)) for x in tensors.values()], np.uint32)
    # The maximum of the complements is the complement of the minimum.
    extremes = trees.reduce_array(np.concatenate([checksums, ~checksums]), np.maximum, is_sharded=False)
    maxima, complements = extremes.reshape(2, -1)
    differing = {name: x for (name, x), y in zip(tensors.items(), maxima != ~complements, strict=True) if y}
    floats = {
        name: x for name, x in differing.items() if averages and (x.is_floating_point() or x.is_complex())
    }
    if floats:
        flat = FlatTensors(floats)
        total = trees.reduce_array(flat.read_vector(), np.add)
        flat.write_vector(np.divide(total, agent_count, out=total))
    for tensor in (x for name, x in differing.items() if name not in floats):
        trees.broadcast_array(data := _read_bytes(tensor))
        tensor.detach().copy_(torch.from_numpy(data).view(tensor.dtype).view(tensor.shape))


def _read_bytes(tensor: torch.Tensor) -> Bytes:
    """A view if `tensor` is contiguous and on the CPU, and otherwise a copy."""
    values = tensor.detach().cpu().resolve_conj().contiguous()
    return values.as_strided([values.numel()], [1]).view(torch.uint8).numpy()
