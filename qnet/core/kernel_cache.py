"""The disk cache of compiled kernels. It never returns stale code, and no failure in it is an error.

Numba's own cache checks only the file that defines a kernel, and writes its index before the code
that the index names. Here a file's name is a digest of everything that the code depends on.
"""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

from qnet.core.checksums import compute_checksum

_IMPORT_STATEMENT = re.compile(rb"^(?:from|import) +([\w.]+)", re.MULTILINE)


def create_kernel_cache(function: Callable[..., Any]) -> Any:
    """A Numba cache for `function`, or a disabled one if no cache directory is writable."""
    try:
        return _KernelCache(function)
    except RuntimeError, OSError:
        return NullCache()


@cache
def _scan_module(module: ModuleType) -> tuple[str, set[str]]:
    """The digest of a module's source, and the names of the modules that it imports at top level."""
    source = Path(module.__file__).read_bytes() if getattr(module, "__file__", None) else b""  # type: ignore[arg-type]
    # A package gains an attribute for each submodule that anything imports, so only those it names count.
    modules = {name: x for name, x in vars(module).items() if isinstance(x, ModuleType)}
    names = {x.__name__ for name, x in modules.items() if name.encode() in source or b"import *" in source}
    for name in _IMPORT_STATEMENT.findall(source):
        with suppress(ImportError):  # a line of a string that resembles a relative import
            names.add(resolve_name(name.decode(), module.__package__))
    return compute_checksum(source), names


def _compute_source_digest(module_name: str) -> str:
    """Covers the module, and all that it imports transitively from qnet or from its own package."""
    packages = {"qnet", module_name.partition(".")[0]}
    digests, pending = {}, [module_name]
    while pending:
        name = pending.pop()
        if name not in digests and name in sys.modules and name.partition(".")[0] in packages:
            digests[name], imported = _scan_module(sys.modules[name])
            pending += imported
    return _compute_digest((sorted(digests.items()), numba.__version__, np.__version__))


def _compute_digest(value: object) -> str:
    return compute_checksum(repr(value).encode())


class _KernelFiles(IndexDataCacheFile):
    """One file for each signature and processor. Without an index, concurrent writers need no lock."""

    def __init__(self, directory: str, prefix: str, source_digest: str) -> None:
        super().__init__(directory, prefix, source_digest)
        self._directory, self._prefix, self._source_digest = Path(directory), prefix, source_digest

    def _get_file_name(self, key: object) -> str:
        return f"{self._prefix}.{self._source_digest}.{_compute_digest(key)}.nbc"

    def load(self, key: object) -> Any:
        with suppress(Exception):  # a missing or damaged file raises many types
            stored_key, data = self._load_data(self._get_file_name(key))
            return data if stored_key == key else None
        return None

    def save(self, key: object, data: object) -> None:
        for path in self._directory.glob(f"{self._prefix}.*.nbc"):
            if self._source_digest not in path.name:
                path.unlink(missing_ok=True)
        self._save_data(self._get_file_name(key), (key, data))


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Computed on import, so that an upgrade during a run cannot give old code the new digest.
        sources = _compute_source_digest(function.__module__), self._impl.locator.get_source_stamp()
        self._cache_file = _KernelFiles(self.cache_path, self._impl.filename_base, _compute_digest(sources))

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk or quota
            super().save_overload(signature, data)
