"""Checkpoint files: one NumPy archive of states for each rank, with its checksum in that rank's ledger."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qnet.core.arrays import Array
from qnet.core.checksums import compute_checksum
from qnet.storage import layout
from qnet.storage.filesystem import delete_files, find_file_fault, translate_write_errors, write_atomically
from qnet.storage.ledger import marks_checkpoint
from qnet.storage.records import FORMAT_VERSION, RecordReader
from qnet.storage.run_directory import RunDirectory


@dataclass(frozen=True, order=True)
class Checkpoint:
    """The states of all ranks of one attempt after `iteration` iterations."""

    iteration: int
    attempt: int
    rank_count: int

    def get_path(self, directory: RunDirectory, rank: int) -> Path:
        name = f"iteration-{self.iteration}.attempt-{self.attempt}.ranks-{self.rank_count}"
        return directory.path / layout.CHECKPOINTS / name / f"rank-{rank}.npz"

    def write_arrays(self, directory: RunDirectory, rank: int, arrays: Mapping[str, Array]) -> str:
        """Returns the file's checksum. The checkpoint is valid only once the ledger has recorded it."""
        path = self.get_path(directory, rank)
        with translate_write_errors(path):
            with write_atomically(path) as file:
                np.savez(file, allow_pickle=False, format=FORMAT_VERSION, **arrays)
            return compute_checksum(path)

    def read_arrays(self, directory: RunDirectory, rank: int) -> dict[str, Array]:
        with np.load(self.get_path(directory, rank), allow_pickle=False) as archive:
            return dict(archive)

    def find_fault(self, directory: RunDirectory, rank: int) -> str | None:
        """A message unless the rank's file is intact and its ledger is complete up to `iteration`."""
        ledger_path, path = directory.get_ledger_path(self.attempt, rank), self.get_path(directory, rank)
        for record in RecordReader(ledger_path):
            if marks_checkpoint(record, self.iteration):
                return find_archive_fault(path, record.get("checkpoint_checksum"))
        return f"{ledger_path} is missing, or ends before {path}"


def find_archive_fault(path: Path, checksum: str | None) -> str | None:
    """Without a `checksum`, which format 1 lacks, the archive's own checksums are verified."""
    if (fault := find_file_fault(path, checksum)) or checksum:
        return fault
    try:
        with zipfile.ZipFile(path) as archive:
            # A damaged length of a comment hides the members that follow it.
            is_intact = archive.testzip() is None and not any(member.comment for member in archive.infolist())
    except Exception:  # a damaged archive raises many types
        is_intact = False
    return None if is_intact else f"{path} is damaged"


def list_checkpoints(directory: RunDirectory) -> dict[Checkpoint, list[int]]:
    """For each checkpoint, the ranks whose files are in `directory`."""
    ranks = defaultdict(list)
    for path in directory.list_rank_files():
        if path.suffix == ".npz":
            *numbers, rank = map(int, re.findall(r"\d+", f"{path.parent.name}/{path.name}"))
            ranks[Checkpoint(*numbers)].append(rank)
    return dict(ranks)


def delete_checkpoints_before(directory: RunDirectory, iteration: int) -> None:
    paths = [
        checkpoint.get_path(directory, rank)
        for checkpoint, ranks in list_checkpoints(directory).items()
        for rank in ranks
        if checkpoint.iteration < iteration
    ]
    with translate_write_errors(directory.path / layout.CHECKPOINTS):
        delete_files(paths, directory.path)
