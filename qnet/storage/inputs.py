"""Stores and verifies the arrays and DataFrames of a Python experiment, as files named `given-CHECKSUM.*`."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from qnet.core.errors import InputError
from qnet.files.in_memory import NON_FILE_KEYS, STORED_NAME_PATTERN, InMemorySource
from qnet.storage.filesystem import find_file_fault
from qnet.storage.run_directory import RunDirectory

type Inputs = dict[str, InMemorySource | Path]  # by file name


def list_inputs(values: Iterable[InMemorySource], paths: Iterable[str]) -> Inputs:
    """The in-memory `values`, and those of `paths` that are another run's `given-*` files."""
    stored = (path for path in map(Path, paths) if STORED_NAME_PATTERN.fullmatch(path.name))
    return {value.name: value for value in values} | {path.name: path for path in stored if path.is_file()}


def store_inputs(inputs: Mapping[RunDirectory, Inputs]) -> None:
    """Write the files that are missing or damaged. Cases share one copy, by hard links."""
    first_copies: dict[str, Path] = {}
    for directory, sources in inputs.items():
        for name, source in sources.items():
            if find_input_fault(directory.path / name):
                source = first_copies.get(name, source)
                directory.write_files({name: source if isinstance(source, Path) else source.serialize()})
            first_copies.setdefault(name, directory.path / name)


def localize_input_paths(keys: Any, directory: Path = Path()) -> Any:
    """`keys`, naming each `given-*` file by its copy in the run's `directory`."""
    if isinstance(keys, dict):
        return _map_file_keys(keys, lambda value: localize_input_paths(value, directory))
    is_input = isinstance(keys, str) and STORED_NAME_PATTERN.fullmatch(Path(keys).name)
    return str(directory / Path(keys).name) if is_input else keys


def reuse_stored_frames(keys: Any, directory: RunDirectory) -> Any:
    """`keys`, with the path of a stored table in place of each DataFrame that is equal to it.

    Parquet bytes depend on the libraries' versions, so after an upgrade a DataFrame has another checksum.
    """
    if isinstance(keys, Mapping):
        return _map_file_keys(keys, lambda value: reuse_stored_frames(value, directory))
    with suppress(ValueError):  # validation raises it again, and names the key
        source = InMemorySource.from_value(keys)
        if source and source.is_table and not (directory.path / source.name).exists():
            for path in sorted(directory.path.glob("given-*.parquet")):
                if not find_input_fault(path) and source.equals_file(path):
                    return str(path.resolve())
    return keys


def _map_file_keys(keys: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {key: value if key in NON_FILE_KEYS else convert(value) for key, value in keys.items()}


def find_input_fault(path: Path) -> str | None:
    """Compares a `given-*` file with the checksum in its name. Any other file has no fault."""
    match = STORED_NAME_PATTERN.fullmatch(path.name)
    return find_file_fault(path, match["checksum"]) if match else None


def find_damaged_inputs(directory: RunDirectory, intact_files: set[tuple[str, int, int]]) -> list[str]:
    """A message per damaged input. `intact_files` caches verified files, so hard links are read once."""
    faults = []
    for name in filter(STORED_NAME_PATTERN.fullmatch, directory.read_inventory().checksums):
        path = directory.path / name
        if path.is_file() and (file_id := (name, path.stat().st_dev, path.stat().st_ino)) not in intact_files:
            if fault := find_input_fault(path):
                faults.append(fault)
            else:
                intact_files.add(file_id)
    return faults


def verify_inputs(paths: Iterable[str]) -> None:
    """Raise InputError if any of `paths` is a `given-*` file that is missing or damaged."""
    for path in paths:
        if fault := find_input_fault(Path(path)):
            raise InputError(f"{fault}: its content does not match the checksum in its name; restore it")
