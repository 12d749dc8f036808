"""Builds the user's PyTorch module from a random key."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

import torch
from torch import nn

from qnet.core.errors import InputError
from qnet.core.global_generators import seed_generators
from qnet.core.memory import check_memory
from qnet.problems.neural.kind import Torch
from qnet.problems.user_code import call_factory, load_reference

# Otherwise MKL's sums depend on a row's address, hence on the rank count. MKL reads this at its first call.
os.environ.setdefault("MKL_CBWR", "AUTO")
_last_thread_count = [0]
INPUT_DTYPES = torch.float32, torch.int64  # a module gets the first that it accepts


def _set_thread_count(count: int) -> None:
    """This clears PyTorch's caches, so callers skip it if the count is unchanged."""
    torch.set_num_threads(count)
    _last_thread_count[0] = count


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Use `thread_count` threads, and restore PyTorch's thread count on exit."""
    previous_count = torch.get_num_threads()
    # A limit set through OpenMP appears in `previous_count`, but may not have been applied to MKL.
    if {previous_count, *_last_thread_count} != {thread_count}:
        _set_thread_count(thread_count)
    try:
        yield
    finally:
        if previous_count != thread_count:
            _set_thread_count(previous_count)


def build_module(problem: Torch, feature_count: int, output_count: int, key: int) -> nn.Module:
    """Build a module, initialized from the random `key`. Call it inside `preserve_generators`."""
    if math.prod(shape := problem.shape or [feature_count]) != feature_count:
        raise InputError(f"problem.shape is {shape}; its product must equal a row's {feature_count} features")
    seed_generators(int(key))
    with limit_threads(problem.threads):
        if problem.hidden is not None:
            return _build_perceptron([feature_count, *problem.hidden, output_count])
        if not isinstance(module := load_reference(problem.factory, "problem.factory"), nn.Module):
            module = call_factory(module, problem.options, features=feature_count, classes=output_count)
        if not isinstance(module, nn.Module):
            raise InputError(f"problem.factory returned a {type(module).__name__}; return a torch.nn.Module")
        for dtype in INPUT_DTYPES:
            if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
                with torch.no_grad(), suppress(Exception):  # `probe_module` reports a module that fails
                    module(torch.rand(2, *shape).to(dtype))
    return module


def _build_perceptron(widths: list[int]) -> nn.Module:
    parameter_count = sum(a * b for a, b in pairwise(widths))
    check_memory(4 * 5 * parameter_count, "one agent with problem.hidden", "use narrower layers")  # 5 copies
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
