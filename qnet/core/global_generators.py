"""Keys the global generators of Python, NumPy and PyTorch, from which users' code may draw."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import numpy as np

_SAMPLE_COUNT = 256  # samples that `DrawDetector` takes between two seedings


class _TorchFinder:
    """Seeds PyTorch's generator when users' code is the first to import PyTorch."""

    key = 0  # of the last `seed_generators`

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == "torch" else None
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                execute_module(module)
                module.default_generator.manual_seed(cls.key)

            spec.loader.exec_module = execute_and_seed
        return spec


def seed_generators(key: int) -> None:
    """Seed all global generators from a 64-bit `key`. Call it inside `preserve_generators`."""
    _TorchFinder.key = key
    random.seed(key)
    np.random.seed(key >> 32)  # PyTorch uses the low 32 bits, and the same algorithm
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)


@contextmanager
def preserve_generators(key: int | np.integer | None = None) -> Iterator[None]:
    """Restore the generators' states on exit. With a `key`, seed them on entry."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    torch = sys.modules.get("torch")
    torch_state = torch and torch.get_rng_state()
    if not torch:
        sys.meta_path.insert(0, _TorchFinder)
    try:
        if key is not None:
            seed_generators(int(key))
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)
        else:
            sys.meta_path.remove(_TorchFinder)
            if torch := sys.modules.get("torch"):
                torch.default_generator.seed()  # from entropy, as after any import


def has_drawn_since(key: int) -> bool:
    """Whether any generator has been used since `seed_generators(key)`."""
    sample = _draw_sample()
    seed_generators(key)
    return sample != _draw_sample()


class DrawDetector:
    """Detects use of the generators in a fraction of the time that seeding them takes.

    It steps them through a known sequence, which any other draw disturbs.
    """

    def __init__(self) -> None:
        seed_generators(0)
        self._expected, self._index = [_draw_sample() for _ in range(_SAMPLE_COUNT)], 0

    def detect_draws(self, function: Callable[[int], None], argument: int) -> bool:
        """Call `function(argument)`, and return whether it drew. Nothing may draw between two calls."""
        index, self._index = self._index, (self._index + 1) % _SAMPLE_COUNT
        if not index:
            seed_generators(0)
        function(argument)
        return _draw_sample() != self._expected[index]


def _draw_sample() -> tuple[float, float, Any]:
    return (
        random.random(),
        np.random.random(),
        "torch" in sys.modules and _get_torch_scalar().random_().item(),
    )


@cache
def _get_torch_scalar() -> Any:
    import torch

    return torch.zeros((), dtype=torch.int64, device="cpu")
