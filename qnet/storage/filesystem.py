"""Atomic and durable changes to files, and their checksums."""

import errno
import os
import shutil
from collections.abc import Buffer, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from qnet.core.checksums import compute_checksum
from qnet.core.errors import RunError

TEMPORARY_FILE_GLOB = ".qnet-tmp-" + "[0-9a-f]" * 16  # the names from `reserve_temporary_path`


def find_file_fault(path: Path, checksum: str | None) -> str | None:
    """A message if `path` is missing or does not match `checksum`; None is a checksum that is unknown."""
    try:
        if not path.is_file():
            return f"{path} is missing"
        return None if checksum is None or compute_checksum(path) == checksum else f"{path} is damaged"
    except OSError as error:
        return f"{path} cannot be read ({error.strerror})"


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError, such as a full disk, into a RunError that names `path`."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror or error}. Files written earlier are intact; "
            "fix the cause, then run again, with --resume if the run had started"
        ) from None


def sync_directory(directory: Path) -> None:
    """Make the creation, renaming and deletion of the directory's entries durable."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # cannot sync a directory here
            raise


def create_directory(directory: Path) -> None:
    if not directory.is_dir():
        create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    sync_directory(target.parent)


@contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """An unused path in `directory`. A file that is left there is deleted."""
    create_directory(directory)
    path = directory / f".qnet-tmp-{os.urandom(8).hex()}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def create_synced_file(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """After a crash at any point, `path` has either its previous content or all of the new one."""
    with reserve_temporary_path(path.parent) as temporary_path:
        with create_synced_file(temporary_path) as file:
            yield file
        rename_durably(temporary_path, path)


def store_file(path: Path, content: Buffer | Path) -> None:
    """Atomically give `path` these bytes, or the content of another file, by a hard link if possible."""
    if isinstance(content, Path):
        with suppress(OSError), reserve_temporary_path(path.parent) as temporary_path:
            temporary_path.hardlink_to(content)
            return rename_durably(temporary_path, path)
    with write_atomically(path) as file:
        if isinstance(content, Path):
            with content.open("rb") as source:
                shutil.copyfileobj(source, file)
        else:
            file.write(content)


def delete_files(paths: Collection[Path], root: Path) -> None:
    """Delete regular files, and then the directories below `root` that this has left empty."""
    for path in paths:
        if path.is_file(follow_symlinks=False):
            path.unlink(missing_ok=True)
    directories = {parent for path in paths for parent in path.parents if parent.is_relative_to(root)}
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):  # it holds other files, is a symbolic link, or is gone
            sync_directory(directory)
            if directory != root:
                directory.rmdir()
