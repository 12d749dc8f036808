"""Implements `--overwrite` atomically: a directory contains either all the old results or all the new ones.

The new run is written to a staging directory. Renaming that directory commits it: readers then use
it, while its files are linked into their final paths. The next job completes an interrupted commit.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from qnet.core.errors import InputError
from qnet.files.in_memory import STORED_NAME_PATTERN
from qnet.storage import layout
from qnet.storage.filesystem import delete_files, rename_durably, store_file, translate_write_errors
from qnet.storage.inventory import is_inner_path
from qnet.storage.records import read_first_record, write_first_record
from qnet.storage.reports import list_report_files
from qnet.storage.run_directory import RunDirectory, check_unobstructed

STAGING = ".qnet-replacement"
_COMMITTED = ".qnet-committed"
_DISCARDED = ".qnet-discarded"
_OBSOLETE_LIST = ".qnet-obsolete"  # in the committed directory: the files of the old results


def find_current_directory(path: str | Path) -> RunDirectory:
    """`path` (a run, sweep or case), or its committed replacement if that is still being moved there."""
    path = Path(path)
    candidates = [path / _COMMITTED] + ([path.parent / _COMMITTED / path.name] if path.name else [])
    return RunDirectory(next(filter(Path.is_dir, candidates), path))


def begin_replacement(target: RunDirectory, input_paths: Iterable[str]) -> None:
    """Discard any unfinished replacement. Refuses if that, or the commit, would lose one of `input_paths`."""
    inputs, staging_path = sorted(map(Path, input_paths)), (target.path / STAGING).resolve()
    old_paths = {path.resolve() for path in target.list_owned_files()} if inputs else set()
    for path in inputs:
        is_copied = STORED_NAME_PATTERN.fullmatch(path.name)  # into the new run, before the commit
        if path.is_relative_to(staging_path) or (path in old_paths and not is_copied):
            raise InputError(
                f"{path} is an input of this experiment, and --overwrite would replace it; "
                "copy it to another directory, or choose another --out"
            )
    with translate_write_errors(target.path / STAGING):
        _discard_directory(target.path / STAGING)


def commit_replacement(target: RunDirectory) -> None:
    staging, old_paths = target.get_subdirectory(STAGING), target.list_owned_files()
    check_unobstructed(_map_final_paths(staging, target), set(old_paths))
    old_names = [path.relative_to(target.path).as_posix() for path in old_paths]
    with translate_write_errors(target.path):
        write_first_record(staging.path / _OBSOLETE_LIST, {"names": old_names})
        rename_durably(staging.path, target.path / _COMMITTED)
    finish_commit(target)


def finish_commit(target: RunDirectory) -> None:
    """Move committed results, if there are any, to their final paths. Every step can be repeated."""
    committed = target.get_subdirectory(_COMMITTED)
    sources = _map_final_paths(committed, target)
    with translate_write_errors(target.path):
        if sources:
            record = read_first_record(committed.path / _OBSOLETE_LIST) or {"names": []}
            obsolete = {target.path / name for name in record["names"] if is_inner_path(name)}
            obsolete.update(list_report_files(target.path / layout.REPORT))
            delete_files(obsolete - sources.keys(), target.path)
        for path, source in sources.items():
            store_file(path, source)
        _discard_directory(committed.path)


def _map_final_paths(source: RunDirectory, target: RunDirectory) -> dict[Path, Path]:
    """The files of `source`, by their paths in `target`. A report on the unfinished run is left out."""
    paths = (path for path in source.list_owned_files() if path.parent.name != layout.REPORT)
    return {target.path / path.relative_to(source.path): path for path in paths}


def _discard_directory(path: Path) -> None:
    """Renamed first, so that no reader finds it partly deleted."""
    discarded = path.with_name(_DISCARDED)
    shutil.rmtree(discarded, ignore_errors=True)
    if path.exists():
        rename_durably(path, discarded)
        shutil.rmtree(discarded, ignore_errors=True)
