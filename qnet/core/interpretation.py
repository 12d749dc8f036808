"""Runs kernels as plain Python under NUMBA_DISABLE_JIT=1, with the integer rules of compiled code.

Numba widens every integer to 64 bits before arithmetic and wraps it on assignment, whereas NumPy
computes in the element's own type and rejects a value that is out of range.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np


class _IntegerArray(np.ndarray):
    """Elements are read as Python integers, unless they are uint64, and wrap around when written."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return int(item) if isinstance(item, np.integer) and self.dtype != np.uint64 else item

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, int | np.integer):
            value = np.uint64(int(value) % 2**64).astype(self.dtype)
        super().__setitem__(index, value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


def _convert_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return value.view(_IntegerArray)
    if type(value) is tuple:
        return tuple(map(_convert_argument, value))
    return value


def interpret_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(_convert_argument, arguments))

    return call_kernel
