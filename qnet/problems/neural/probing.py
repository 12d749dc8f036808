"""Validates a module on trial inputs, and finds the dtypes that it needs and the buffers that it changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np
import torch
from torch import nn

from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.problems.neural.binding import BoundModule
from qnet.problems.neural.flattening import get_trainable_parameters
from qnet.problems.neural.kind import Torch
from qnet.problems.neural.modules import INPUT_DTYPES


def probe_module(module: nn.Module, problem: Torch, feature_count: int, output_count: int) -> BoundModule:
    """Call it inside `preserve_generators`."""
    if not get_trainable_parameters(module):
        raise InputError("problem.factory: the module has no parameter with requires_grad; unfreeze some")
    x, errors = torch.rand(2, feature_count), []
    for keeps_dtypes, input_dtype in product((False, True), INPUT_DTYPES):
        settings = problem.shape or [feature_count], input_dtype, keeps_dtypes, problem.threads
        trial = BoundModule(module, list(dict(module.named_buffers())), *settings)
        try:
            with bind_own_tensors(trial, is_training=True), torch.enable_grad():
                before = {name: buffer.clone() for name, buffer in trial.buffers.tensors.items()}
                outputs = trial.compute_outputs(x)
                buffer_names = [name for name in before if _is_stateful(module, name, before[name])]
        except Exception as error:
            errors.append(error)
        else:
            _validate_outputs(outputs, output_count, problem.is_classifier)
            return BoundModule(module, buffer_names, *settings)
    raise InputError(
        f"problem.factory: the module fails on float32 and on int64 inputs of shape {(2, *settings[0])}; "
        f"check problem.shape. {describe_error(errors[0])}"
    )


@contextmanager
def bind_own_tensors(bound: BoundModule, is_training: bool) -> Iterator[None]:
    """Borrow the module, and bind it to copies of its own parameters and buffers."""
    parameters, buffers = bound.parameters, bound.buffers
    views = parameters.split_vector(parameters.read_vector(np.empty(parameters.dim, np.float32)))
    values = buffers.read_vector() if buffers.dim else np.empty(0)
    with bound.borrow_module(), bound.bind_row(views, values, is_training):
        yield


def find_forward_error(bound: BoundModule, x: Floats, is_training: bool) -> str | None:
    """The exception that the module raises on the rows `x`, if any."""
    try:
        with bind_own_tensors(bound, is_training), torch.no_grad():
            bound.compute_outputs(x)
    except Exception as error:
        return describe_error(error)
    return None


def describe_error(error: Exception) -> str:
    return f"It raises {type(error).__name__}: {error}"


def _is_stateful(module: nn.Module, name: str, before: torch.Tensor) -> bool:
    """A trial batch may not reach every normalization layer. A buffer that changes shape is a cache."""
    layer, after = module.get_submodule(name.rpartition(".")[0]), module.get_buffer(name)
    if layer.training and getattr(layer, "track_running_stats", False):
        return True
    return after.shape == before.shape and not after.equal(before)


def _validate_outputs(outputs: object, output_count: int, is_classifier: bool) -> None:
    expected = [(2, output_count), (2,)] if output_count == 1 else [(2, output_count)]
    if not isinstance(outputs, torch.Tensor) or outputs.shape not in expected:
        shape = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        raise InputError(
            f"problem.factory: the module maps 2 inputs to {shape}; expected shape {expected[0]}"
        )
    if not outputs.is_floating_point():
        raise InputError(f"problem.factory: the module returns {outputs.dtype}; return real floats")
    if is_classifier and _are_probabilities(outputs):
        raise InputError(
            "problem.factory: the module returns probabilities where logits are expected; "
            "remove its last softmax or sigmoid"
        )


def _are_probabilities(outputs: torch.Tensor) -> bool:
    if outputs.grad_fn and outputs.grad_fn.name().startswith("Sigmoid"):
        return True
    tolerance = max(1e-4, 2 * torch.finfo(outputs.dtype).eps)
    return bool((outputs >= 0).all() and ((outputs.float().sum(dim=1) - 1).abs() < tolerance).all())
