"""Opens input files with a size limit, and converts read failures into `InputError`."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from qnet.core.errors import InputError

MAX_BYTES = 4 * 2**30
_UNSUPPORTED_COMPRESSION = (".zip", ".bz2", ".xz", ".zst", ".7z")


def get_extension(path: str | Path) -> str:
    """Return the lowercase extension of `path`, ignoring a final .gz."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def open_text(file: Path, max_bytes: int = MAX_BYTES) -> TextIO:
    if file.suffix.lower() in _UNSUPPORTED_COMPRESSION:
        raise InputError(f"{file} uses an unsupported compression format; decompress it, or use gzip")
    if file.suffix != ".gz":
        return file.open(encoding="utf-8-sig")
    with gzip.open(file) as stream:
        if stream.seek(max_bytes + 1) > max_bytes:
            raise InputError(f"{file} decompresses to more than the limit of {max_bytes >> 20:,} MiB")
    return gzip.open(file, "rt", encoding="utf-8-sig")


@contextmanager
def translate_read_errors(path: str | Path, description: str, max_bytes: int = MAX_BYTES) -> Iterator[Path]:
    """Check `path`, then convert any exception in the block into an `InputError` that names the file."""
    path = Path(path)
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}; paths are relative to the experiment file")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes >> 20:,} MiB for {description}")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    try:
        yield path
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8; save it as UTF-8 ('CSV UTF-8' in a spreadsheet)") from None
    except Exception as error:  # parsers raise anything from KeyError to RecursionError on a corrupt file
        raise InputError(f"{path} cannot be read as {description}: {str(error)[:300]}") from error
