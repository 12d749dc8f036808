"""Imports the objects that an experiment names as `file.py:name` or `module:name`.

Each experiment imports its files afresh, as a new process would: `unload_modules` runs before it is read.
"""

import hashlib
import importlib
import importlib.util
import re
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from qnet.core.errors import InputError, format_suggestion
from qnet.core.global_generators import preserve_generators

_IMPORT_KEY = 0x243F6A8885A308D3  # a constant, since all cases and seeds share one import
_loaded_files: dict[Path, ModuleType] = {}
_added_directories: list[str] = []  # entries that qnet appended to sys.path
_import_times: dict[str, float] = {}  # of the latest import from each directory
helper_digests: dict[str, str] = {}  # SHA-256 by name, of the user's modules that `_loaded_files` imported


def locate_reference(reference: str, directory: Path) -> tuple[Path | str, str]:
    """Split `module:name`. The module becomes an absolute path if it is a file under `directory`."""
    module, _, name = reference.strip().rpartition(":")
    if not module or not re.fullmatch(r"\w+(\.\w+)*", name):
        raise ValueError(f"expected module:name, such as model:build, not '{reference}'")
    file_name = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    path = (directory / Path(file_name).expanduser()).resolve()
    return next(filter(Path.is_file, (path, path.with_suffix("") / "__init__.py")), module), name


def import_object(reference: str) -> Any:
    """The object that a located `module:name` refers to. Exceptions from the user's module propagate."""
    if reference.startswith("<"):
        raise InputError(
            f"the Python object {reference} exists only in the process that made it; "
            "name it as module:name, or start the script itself under mpirun"
        )
    module, _, names = reference.rpartition(":")
    with preserve_generators(_IMPORT_KEY):
        target = _import_module(module)
    for name in names.split("."):
        if not hasattr(target, name):
            public_names = [attribute for attribute in dir(target) if not attribute.startswith("_")]
            raise InputError(f"{module} has no '{name}'; {format_suggestion(name, public_names)}")
        target = getattr(target, name)
    return target


def unload_modules() -> None:
    """Forget what earlier experiments imported. Those of the calling script stay until they are edited."""
    names = set(helper_digests)
    for directory, import_time in _import_times.items():
        for name, file in _find_modules(directory).items():
            if directory in _added_directories or not file.exists() or file.stat().st_mtime > import_time:
                names.add(name)
    for name in names & sys.modules.keys():
        package, _, attribute = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
        # Bytecode would hide an edit that keeps the file's size and the second of its timestamp.
        with suppress(OSError, AttributeError, TypeError):
            Path(sys.modules.pop(name).__spec__.cached).unlink()  # type: ignore[union-attr, arg-type]
    sys.path[:] = [directory for directory in sys.path if directory not in _added_directories]
    for registry in (_loaded_files, _added_directories, helper_digests):
        registry.clear()
    importlib.invalidate_caches()


def _import_module(module: str) -> ModuleType:
    try:
        if module.endswith(".py") and Path(module).is_file():
            return _loaded_files.get(Path(module)) or _import_file(Path(module))
        if not module.endswith(".py"):
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
    raise InputError(f"there is no module {module}; put it beside the experiment file, or install it")


def _import_file(path: Path) -> ModuleType:
    root = next(directory for directory in path.parents if not (directory / "__init__.py").exists())
    if str(root) not in sys.path:
        sys.path.append(str(root))  # last, so that a user's code.py does not shadow the standard library
        _added_directories.append(str(root))
    imported_names, _import_times[str(root)] = set(sys.modules), time.time()
    if root != path.parent:
        parts = path.relative_to(root).with_suffix("").parts
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    else:  # a unique name allows any file name, and compiling the source bypasses stale bytecode
        name = f"{path.stem}_{hashlib.sha1(bytes(path)).hexdigest()[:8]}"
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        exec(spec.loader.source_to_code(path.read_bytes(), path), vars(module))
    for name, file in _find_modules(str(root)).items():
        if name not in imported_names:
            helper_digests[name] = hashlib.sha256(file.read_bytes()).hexdigest()
    for file in set(root.glob("*.py")) - {path}:
        if (imported := _get_module_file(file.stem)) and imported != file.resolve():
            warnings.warn(f"`import {file.stem}` gives {imported}, not {file}; rename one", stacklevel=1)
    return _loaded_files.setdefault(path, module)


def _find_modules(directory: str) -> dict[str, Path]:
    """The files of the imported modules that this entry of sys.path provides, by name."""
    top_level_names, modules = {path.stem for path in Path(directory).glob("*")}, {}
    for name in [name for name in sys.modules.copy() if name.partition(".")[0] in top_level_names]:
        stem, file = Path(directory, *name.split(".")), _get_module_file(name)
        if file and file in (stem.with_suffix(".py").resolve(), (stem / "__init__.py").resolve()):
            modules[name] = file
    return modules


def _get_module_file(name: str) -> Path | None:
    """None unless the module is imported, and belongs neither to Python nor to an installed library."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if not isinstance(file, str) or name.partition(".")[0] in {"qnet", "__main__", *sys.stdlib_module_names}:
        return None
    return None if {"site-packages", "dist-packages"} & set(Path(file).parts) else Path(file).resolve()
