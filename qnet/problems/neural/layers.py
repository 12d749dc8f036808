"""Finds the layers of a module whose parameters can absorb a change in the units of its data."""

import math
import re
from typing import Any, TypedDict

import torch
from torch import nn

from qnet.core.arrays import Ints, compute_offsets
from qnet.core.global_generators import preserve_generators
from qnet.problems.neural.model import TorchModel
from qnet.problems.neural.probing import bind_own_tensors

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_INPUT_WEIGHT_NAME = re.compile(r"weight(_ih_l0(_reverse)?)?")


class AffineLayer(TypedDict):
    """Offsets are into an agent's vector."""

    weight_offset: int
    shape: list[int]  # of the weight: outputs × channels × kernel size
    bias_offset: int | None  # None if no trainable bias can absorb a shift of the data
    columns: Ints | None  # the data columns that each channel reads; None for the output layer


@preserve_generators(0)
@torch.no_grad()
def find_affine_layers(model: TorchModel, feature_count: int, has_real_target: bool) -> list[AffineLayer]:
    """The untrained layers that read data columns directly, then the one that predicts a real target."""
    bound, count = model.bound, 2 * feature_count
    x = ((torch.randperm(count) + torch.rand(count) / 2 + 0.25) / count).view(2, -1)  # all values differ
    calls, outputs = _record_calls(model, x)
    offsets = compute_offsets([math.prod(shape) for shape in bound.parameters.segments.values()]).tolist()
    offsets_by_id = dict(zip(map(id, bound.parameters.tensors.values()), offsets, strict=False))
    untrained_ids = _find_untrained_parameters(model)

    def describe_layer(layer: nn.Module, columns: Ints | None) -> list[AffineLayer]:
        is_padded = isinstance(layer, _CONVOLUTIONS) and layer.padding != "valid" and any(layer.padding)
        return [
            AffineLayer(
                weight_offset=offsets_by_id[id(weight)],
                shape=[*weight.shape[:2], math.prod(weight.shape[2:])],
                bias_offset=None if is_padded else offsets_by_id.get(id(bias)),  # zeros would not be shifted
                columns=columns,
            )
            for name, weight in layer.named_parameters(recurse=False)
            if _INPUT_WEIGHT_NAME.fullmatch(name) and id(weight) in untrained_ids and not weight.is_complex()
            for bias in [getattr(layer, name.replace("weight", "bias"), None)]
        ]

    input_layers, output_layers = [], []
    for layer, (inputs, layer_outputs) in calls.items():
        axis = 1 if isinstance(layer, _CONVOLUTIONS) else -1
        if (columns := _match_columns(inputs.movedim(axis, 0), x)) is not None:
            input_layers += describe_layer(layer, columns)
        if has_real_target and layer_outputs is not None and layer_outputs.equal(outputs):
            output_layers = describe_layer(layer, None)
    return list({layer["weight_offset"]: layer for layer in input_layers}.values()) + output_layers


def _record_calls(model: TorchModel, x: torch.Tensor) -> tuple[dict[nn.Module, Any], torch.Tensor]:
    """Each affine layer's inputs and flat outputs, and the module's flat outputs."""
    calls = {}

    def record_call(layer: nn.Module, arguments: tuple, outputs: Any) -> None:
        if arguments and isinstance(arguments[0], torch.Tensor) and getattr(layer, "groups", 1) == 1:
            flat_outputs = outputs.flatten().float().clone() if isinstance(layer, nn.Linear) else None
            calls[layer] = arguments[0].clone(), flat_outputs

    layers = (
        x for x in model.bound.module.modules() if isinstance(x, (nn.Linear, nn.RNNBase, *_CONVOLUTIONS))
    )
    handles = [layer.register_forward_hook(record_call) for layer in layers]
    try:
        with bind_own_tensors(model.bound, is_training=False):
            return calls, model.bound.compute_outputs(x).flatten().float()
    finally:
        for handle in handles:
            handle.remove()


def _match_columns(inputs: torch.Tensor, x: torch.Tensor) -> Ints | None:
    """The column of `x` that each of `inputs` (channels × …) is a copy of; None unless all are copies."""
    if inputs.dtype != x.dtype or not inputs.numel():
        return None
    values, positions = x.flatten().sort()
    inputs = inputs.reshape(len(inputs), -1).contiguous()
    indices = torch.searchsorted(values, inputs).clamp(max=len(values) - 1)
    return (positions[indices] % x.shape[1]).numpy() if values[indices].equal(inputs) else None


def _find_untrained_parameters(model: TorchModel) -> set[int]:
    """The ids of the weights that are zero or random. Others are pretrained, and suit the raw data."""
    rebuilt = dict(model.build_module(key := 1).named_parameters())
    is_self_seeded = torch.initial_seed() != key  # then only PyTorch's default range shows a random weight
    return {
        id(weight)
        for name, weight in model.bound.parameters.tensors.items()
        if weight.ndim > 1
        and (
            not weight.any()
            or not weight.equal(rebuilt[name])
            or (is_self_seeded and weight.abs().max() <= weight[0].numel() ** -0.5)
        )
    }
