"""A rank's ledger, an append-only file of records, and the file of final estimates beside it.

docs/architecture.md lists the records.
"""

import os
from pathlib import Path

import numpy as np

from qnet.core.arrays import Floats
from qnet.core.checksums import compute_checksum
from qnet.storage.filesystem import find_file_fault, translate_write_errors, write_atomically
from qnet.storage.records import Record, encode_record, write_first_record


def marks_checkpoint(record: Record, iteration: int | None) -> bool:
    """Whether this is the last record that the checkpoint at `iteration` includes."""
    return bool(record.get("durable")) and record["iteration"] == iteration


def get_estimates_path(ledger_path: Path) -> Path:
    return ledger_path.with_suffix(".npy")


def read_estimates(ledger_path: Path) -> Floats:
    """By agent and then repeat; memory-mapped, since they may not fit in memory."""
    return np.load(get_estimates_path(ledger_path), mmap_mode="c", allow_pickle=False)


def find_estimates_fault(ledger_path: Path, checksum: str | None, value_count: int) -> str | None:
    """Without a `checksum`, which format 1 lacks, only the type and the number of values are verified."""
    path = get_estimates_path(ledger_path)
    if fault := find_file_fault(path, checksum):
        return fault
    try:
        values = read_estimates(ledger_path)
        is_valid = values.shape == (value_count,) and values.dtype in (np.float32, np.float64)
    except Exception:  # a damaged header raises many types
        is_valid = False
    return None if is_valid else f"{path} is damaged"


def append_record(path: Path, record: Record) -> None:
    """Add a record to a ledger that has been closed."""
    with translate_write_errors(path), path.open("ab") as file:
        file.write(encode_record(record))


class LedgerWriter:
    def __init__(self, path: Path, header: Record) -> None:
        self.path = path
        with translate_write_errors(path):
            write_first_record(path, header)
            self._file = path.open("ab", buffering=0)
        self._accepts_records = True

    def append(self, record: Record, sync: bool = False) -> None:
        """Does nothing once closed, or after a partial write: no reader could reach the record."""
        if not self._accepts_records:
            return
        self._accepts_records, data = False, memoryview(encode_record(record))
        with translate_write_errors(self.path):
            while data:
                data = data[self._file.write(data) :]
            if sync:
                os.fsync(self._file.fileno())
        self._accepts_records = True

    def write_estimates(self, values: Floats) -> str:
        """Returns the file's checksum, for the `end` record."""
        path = get_estimates_path(self.path)
        with translate_write_errors(path):
            with write_atomically(path) as file:
                np.save(file, values, allow_pickle=False)
            return compute_checksum(path)

    def close(self) -> None:
        self._accepts_records = False
        self._file.close()
