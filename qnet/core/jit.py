"""Decorators that compile kernels with Numba, and a way to call them without dispatch overhead."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from qnet.core.interpretation import interpret_kernel
from qnet.core.kernel_cache import create_kernel_cache

JIT_ENABLED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]
# Without reference counting (_nrt) a kernel cannot allocate, but slices and calls cost nothing.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


UnrolledLength = tuple[None, ...]


def get_unrolled_length(dims: Any) -> UnrolledLength:
    """A tuple of the rows' common length if that is at most 8, and otherwise an empty tuple.

    A tuple's length is part of its type, so a kernel that is given one gets its loops unrolled.
    """
    return (None,) * int(dims[0]) if len(dims) and dims.min() == dims.max() <= 8 else ()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk. It must not allocate."""
    if not JIT_ENABLED:
        return interpret_kernel(function)
    compiled: Any = numba.njit(**_OPTIONS)(function)
    compiled._cache = create_kernel_cache(function)
    return compiled


def define_kernel(name: str, source: str, owner: Callable[..., Any], **names: Any) -> Any:
    """Return the `kernel` that ``def {name}{source}`` defines, with `names` as its globals.

    It is cached as if written in the file of `owner`, so `name` must identify it within that file.
    """
    namespace: dict[str, Any] = names | {"__name__": owner.__module__}
    exec(compile(f"def {name}{source}", inspect.getfile(owner), "exec"), namespace)
    return kernel(namespace[name])


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and inline it there."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


def reduction(function: Callable[..., Any]) -> Any:
    """Like `inlined`, but sums may be reordered for SIMD. The order depends on the length alone."""
    return numba.njit(fastmath={"reassoc", "contract"}, **_INTERNAL)(function)


def bind_kernel(compiled: Any, *bound: Any, call_types: tuple[type, ...] = ()) -> Callable[..., Any]:
    """Compile a kernel now for these leading arguments, and return a function that takes the rest.

    `call_types` gives the types (int or float) of the remaining arguments. The call skips Numba's
    dispatch, which costs more than a whole kernel does on a short vector. Arrays are bound by
    reference, so they must be updated in place.
    """
    if not JIT_ENABLED:
        return partial(compiled, *bound)
    signature = tuple(numba.typeof(value) for value in (*bound, *(kind() for kind in call_types)))
    return partial(compiled.compile(signature), *bound)
