"""Writes a report's files, with a list of checksums that distinguishes them from the user's files."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from qnet.core.checksums import compute_checksum
from qnet.core.errors import InputError, format_list
from qnet.storage.filesystem import create_synced_file, delete_files, reserve_temporary_path, sync_directory
from qnet.storage.records import read_first_record, write_first_record

_FILE_LIST = ".qnet-report"  # by file name, the checksums that the file may have


def list_report_files(directory: Path) -> list[Path]:
    """The files that reports have written in `directory` and nobody has edited, and the list itself."""
    file_list = _read_file_list(directory)
    return [] if file_list is None else [directory / name for name in [*file_list, _FILE_LIST]]


def write_report_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Replace the previous report. It stays intact if the disk is full."""
    previous = _read_file_list(directory) or {}
    if foreign := [name for name in contents if name not in previous and os.path.lexists(directory / name)]:
        raise InputError(
            f"{directory} contains {format_list(foreign, 3)}, which no report wrote, or which differ from "
            f"the record in {_FILE_LIST}; move them, or choose another --out"
        )
    current = {name: [compute_checksum(content)] for name, content in contents.items()}
    with ExitStack() as stack:
        temporary_paths = {name: stack.enter_context(reserve_temporary_path(directory)) for name in contents}
        for name, path in temporary_paths.items():
            with create_synced_file(path) as file:
                file.write(contents[name])
        # Lists both versions of each file, in case of a crash during the renames.
        merged = current | {name: old + current.get(name, []) for name, old in previous.items()}
        write_first_record(directory / _FILE_LIST, {"checksums": merged})
        for name, path in temporary_paths.items():
            path.replace(directory / name)
    sync_directory(directory)
    delete_files([directory / name for name in previous.keys() - contents.keys()], directory)
    write_first_record(directory / _FILE_LIST, {"checksums": current})


def _read_file_list(directory: Path) -> dict[str, list[str]] | None:
    """The listed files that are unchanged, with their checksums; None if the list is missing or damaged."""
    try:
        record = read_first_record(list_path := directory / _FILE_LIST)
        # Format 1 is a JSON array of names, without checksums.
        listed = record["checksums"] if record else dict.fromkeys(json.loads(list_path.read_bytes()))
        paths = {directory / Path(name).name: checksums for name, checksums in listed.items()}
    except OSError, ValueError, TypeError:
        return None
    actual = {path: compute_checksum(path) for path in paths if path.is_file(follow_symlinks=False)}
    return {path.name: [value] for path, value in actual.items() if value in (paths[path] or [value])}
