"""The `.qnet` file format: a header, then MessagePack records, each after its length and checksum.

A reader recognises a record that is truncated or damaged, and all records before it stay readable.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from qnet.core.errors import InputError
from qnet.core.packing import pack_value, unpack_value
from qnet.storage.filesystem import store_file

FORMAT_VERSION = 5
_MAGIC = b"qnet"
_FILE_HEADER = struct.Struct("<4sI")
_RECORD_HEADER = struct.Struct("<QI")

type Record = dict[str, Any]


def encode_record(record: Record, is_first: bool = False) -> bytes:
    body = pack_value(record)
    file_header = _FILE_HEADER.pack(_MAGIC, FORMAT_VERSION) if is_first else b""
    return file_header + _RECORD_HEADER.pack(len(body), zlib.crc32(body)) + body


def write_first_record(path: Path, record: Record) -> None:
    """Atomically create or replace the file, with `record` as its only record."""
    store_file(path, encode_record(record, is_first=True))


def read_first_record(path: Path) -> Record | None:
    """None if the file is missing or its first record is damaged.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_first_record(path := Path(directory, "run.qnet"), {"id": "a"})
    ...     read_first_record(path)
    {'id': 'a'}
    """
    return next(iter(RecordReader(path)), None)


@dataclass
class RecordReader:
    """Iterates over a file's valid records. `is_damaged` then tells whether invalid bytes follow them."""

    path: Path
    is_damaged: bool = False

    def __iter__(self) -> Iterator[Record]:
        self.is_damaged = True
        try:
            with self.path.open("rb") as file:
                yield from self._read_records(file, self.path.stat().st_size)
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            return
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None

    def _read_records(self, file: BinaryIO, file_size: int) -> Iterator[Record]:
        if file_size < _FILE_HEADER.size:
            return
        magic, version = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
        if magic != _MAGIC or version == 0:
            return
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, which is newer than this qnet's {FORMAT_VERSION}; "
                "upgrade qnet or, if the file is damaged, restore or delete it"
            )
        while (remaining := file_size - file.tell() - _RECORD_HEADER.size) >= 0:
            length, checksum = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
            if not 0 < length <= remaining or zlib.crc32(body := file.read(length)) != checksum:
                return
            yield unpack_value(body)
        self.is_damaged = file.tell() < file_size
