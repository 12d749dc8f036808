"""The directory of a run or a sweep. On hosts without a shared file system, each has its own."""

import json
import os
from collections.abc import Buffer, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from qnet.core.checksums import compute_checksum
from qnet.core.errors import InputError
from qnet.files.in_memory import STORED_NAME_PATTERN
from qnet.storage import filesystem, layout
from qnet.storage.filesystem import TEMPORARY_FILE_GLOB, find_file_fault, translate_write_errors
from qnet.storage.inventory import Inventory, infer_inventory, read_inventory
from qnet.storage.migration import migrate_manifest
from qnet.storage.records import Record, encode_record, read_first_record, write_first_record
from qnet.storage.reports import list_report_files


@dataclass(frozen=True)
class RunDirectory:
    """One process at a time changes the inventory; each rank writes its own rank files."""

    path: Path

    def get_subdirectory(self, name: str) -> RunDirectory:
        """The directory itself if `name` is empty, as it is for an experiment without cases."""
        return RunDirectory(self.path / name)

    def get_ledger_path(self, attempt: int, rank: int) -> Path:
        return self.path / layout.get_ledger_name(attempt, rank)

    def read_inventory(self) -> Inventory:
        return read_inventory(self.path) or infer_inventory(self.path)

    def read_manifest(self) -> Record | None:
        """None if no run has started here. Raises InputError if a run's manifest is missing or damaged."""
        path = self.path / layout.MANIFEST
        manifest = read_first_record(path)
        if manifest is None and self.contains_run():
            raise InputError(
                f"{path} is {'damaged' if path.exists() else 'missing'}, and its run cannot be read or "
                f"resumed without it; restore it, delete {self.path}, or run again with --overwrite"
            )
        return manifest and migrate_manifest(manifest)

    def read_scores(self, attempt: int) -> dict[str, float]:
        """Empty if there are none, or if they are damaged."""
        name, checksums = layout.get_scores_name(attempt), self.read_inventory().checksums
        if name in checksums and not find_file_fault(self.path / name, checksums[name]):
            with suppress(ValueError):  # format 1 has no checksum
                return json.loads((self.path / name).read_bytes())
        return {}

    def read_divergence(self) -> str | None:
        """The message of a case that has diverged."""
        path, checksums = self.path / layout.DIVERGENCE, self.read_inventory().checksums
        if layout.DIVERGENCE not in checksums or not path.is_file():
            return None
        fault = find_file_fault(path, checksums[layout.DIVERGENCE])
        return f"it diverged, and {fault}" if fault else path.read_text("utf-8", "replace")

    def list_cases(self) -> dict[str, RunDirectory]:
        """The directories of a sweep's cases, by case name; none for a single run."""
        return {name: self.get_subdirectory(path) for path, name in self.read_inventory().cases.items()}

    def list_rank_files(self) -> list[Path]:
        attempts = self.read_inventory().attempts
        return [path for path, attempt in layout.find_rank_files(self.path) if attempt in attempts]

    def list_ledgers(self) -> list[Path]:
        return [path for path in self.list_rank_files() if path.suffix == ".qnet"]

    def list_owned_files(self) -> list[Path]:
        """Every existing file that qnet has recorded here, with those of the cases and the reports."""
        inventory = self.read_inventory()
        paths = [self.path / name for name in inventory.list_names()]
        paths += self.list_rank_files() + list_report_files(self.path / layout.REPORT)
        paths += [*self._list_temporary_files(), *(self.path / layout.REPORT).glob(TEMPORARY_FILE_GLOB)]
        for case in map(self.get_subdirectory, inventory.cases):
            paths += [] if case.path.is_symlink() else case.list_owned_files()  # the user has moved it
        return [path for path in paths if path.is_file(follow_symlinks=False)]

    def contains_run(self) -> bool:
        has_manifest = layout.MANIFEST in self.read_inventory().checksums
        return (has_manifest and (self.path / layout.MANIFEST).exists()) or bool(self.list_ledgers())

    def contains_results(self) -> bool:
        return self.contains_run() or bool(self.read_inventory().cases)

    def find_faults(self) -> list[str]:
        """A message for each recorded file that is missing or damaged.

        Rank files, and the content of `given-*` inputs, are verified separately.
        """
        faults, inventory_path = [], self.path / layout.INVENTORY
        if inventory_path.exists() and read_inventory(self.path) is None:
            faults.append(f"{inventory_path} is damaged")
        for name, checksum in self.read_inventory().checksums.items():
            path = self.path / name
            if name != layout.DIVERGENCE or path.exists():  # users delete it to retry a case
                fault = find_file_fault(path, None if STORED_NAME_PATTERN.fullmatch(name) else checksum)
                faults += [fault] if fault else []
        return faults

    def choose_next_attempt(self) -> int:
        existing = (attempt for _, attempt in layout.find_rank_files(self.path))
        return 1 + max([*self.read_inventory().attempts, *existing], default=-1)

    def write_files(self, contents: Mapping[str, Buffer | Path], inventory: Inventory | None = None) -> None:
        """Record and then store these files, by relative path. `inventory` replaces the stored one."""
        stored = self.read_inventory()
        owned_paths = {self.path / name for name in stored.list_names()}
        check_unobstructed([self.path / name for name in [*contents, layout.INVENTORY]], owned_paths)
        inventory = inventory or stored
        for name, content in contents.items():
            inventory.checksums[name] = None if name == layout.MANIFEST else compute_checksum(content)
        with translate_write_errors(self.path / layout.INVENTORY):
            write_first_record(self.path / layout.INVENTORY, vars(inventory))
        for name, content in contents.items():
            with translate_write_errors(self.path / name):
                filesystem.store_file(self.path / name, content)

    def begin_attempt(self, attempt: int, manifest: Record) -> None:
        """Record `attempt` and store its manifest. Earlier scores and divergence no longer apply."""
        inventory = self.read_inventory()
        scores_names = map(layout.get_scores_name, inventory.attempts)
        outdated = inventory.checksums.keys() & {layout.DIVERGENCE, *scores_names}
        self.delete_temporary_files()
        with translate_write_errors(self.path):
            filesystem.delete_files([self.path / name for name in outdated], self.path)
        for name in outdated:
            del inventory.checksums[name]
        inventory.attempts.append(attempt)
        self.write_manifest(manifest, inventory)

    def write_manifest(self, manifest: Record, inventory: Inventory | None = None) -> None:
        contents = {
            layout.MANIFEST: encode_record(manifest, is_first=True),
            layout.EXPERIMENT: manifest["yaml"].encode(),
        }
        self.write_files(contents, inventory)

    def write_scores(self, attempt: int, scores: dict[str, float]) -> None:
        self.write_files({layout.get_scores_name(attempt): json.dumps(scores).encode()})

    def write_divergence(self, message: str) -> None:
        self.write_files({layout.DIVERGENCE: message.encode()})

    def delete_temporary_files(self) -> None:
        """Delete the temporary files of killed jobs. No rank may be writing."""
        with translate_write_errors(self.path):
            filesystem.delete_files(self._list_temporary_files(), self.path)

    def _list_temporary_files(self) -> list[Path]:
        parents = (".", f"{layout.LEDGERS}/attempt-*", f"{layout.CHECKPOINTS}/iteration-*")
        return [path for parent in parents for path in self.path.glob(f"{parent}/{TEMPORARY_FILE_GLOB}")]


def check_unobstructed(paths: Iterable[Path], owned_paths: set[Path]) -> None:
    """Raise InputError unless each path is free or an owned regular file, and its parents are directories."""
    for path in paths:
        existing = next(ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor))
        if existing == path:
            is_obstacle = path not in owned_paths or not path.is_file(follow_symlinks=False)
        else:
            is_obstacle = not existing.is_dir()
        if is_obstacle:
            raise InputError(
                f"{existing} would be overwritten, and qnet has no record of writing it; "
                "move it, or choose another --out"
            )


def create_default_directory(name: str) -> Path:
    """The first of runs/NAME, runs/NAME-2, … that does not exist. Concurrent jobs get different ones."""
    filesystem.create_directory(Path("runs"))
    for number in count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
