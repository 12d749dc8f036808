"""Lists the files that qnet wrote in a run directory. No other file is ever replaced or deleted."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from qnet.core.checksums import compute_checksum
from qnet.core.errors import InputError
from qnet.files.in_memory import STORED_NAME_PATTERN
from qnet.storage import layout
from qnet.storage.records import Record, read_first_record


@dataclass
class Inventory:
    """An entry is recorded before its file is written, so a crash cannot leave an unrecorded file."""

    checksums: dict[str, str | None] = field(default_factory=dict)  # by relative path; None if unknown
    attempts: list[int] = field(default_factory=list)  # each owns the rank files that have its number
    cases: dict[str, str] = field(default_factory=dict)  # case names, by subdirectory

    def list_names(self) -> list[str]:
        """The recorded relative paths and, unless nothing at all is recorded, the inventory's own."""
        return [*self.checksums, layout.INVENTORY] if self.checksums or self.attempts or self.cases else []


def is_inner_path(name: str) -> bool:
    """Whether a stored path stays inside its directory."""
    return bool(Path(name).parts) and not Path(name).is_absolute() and ".." not in Path(name).parts


def read_inventory(directory: Path) -> Inventory | None:
    """None if the file is missing or damaged."""
    record = read_first_record(directory / layout.INVENTORY)
    if record is None or not all(map(is_inner_path, [*record["checksums"], *record["cases"]])):
        return None
    return Inventory(**record)


def infer_inventory(directory: Path) -> Inventory:
    """Rebuild an inventory from the directory's valid records. This is the migration from format 1."""
    manifest, rank_files = _read_manifest(directory), list(layout.find_rank_files(directory))
    if not manifest and not any(read_first_record(path) for path, _ in rank_files if path.suffix == ".qnet"):
        return _infer_sweep_inventory(directory)
    experiment_checksum = compute_checksum(manifest["yaml"].encode()) if manifest else None
    attempts = sorted({attempt for _, attempt in rank_files})
    inventory = Inventory({layout.MANIFEST: None, layout.EXPERIMENT: experiment_checksum}, attempts)
    for match in STORED_NAME_PATTERN.finditer(manifest["yaml"] if manifest else ""):
        is_absolute = match.string[match.start() - 1] == "/"
        if not is_absolute or f"{directory.resolve()}/{match[0]}" in match.string:
            inventory.checksums[match[0]] = match["checksum"]
    optional_names = [*map(layout.get_scores_name, inventory.attempts)]
    optional_names += [layout.DIVERGENCE] * (directory.parent / layout.CASES).is_file()
    inventory.checksums |= {name: None for name in optional_names if (directory / name).is_file()}
    return inventory


def encode_cases(cases: dict[str, str]) -> bytes:
    """The content of cases.json."""
    return json.dumps(cases, indent=1).encode()


def _read_manifest(directory: Path) -> Record | None:
    with suppress(InputError):  # the manifest's own reader reports this
        return read_first_record(directory / layout.MANIFEST)
    return None


def _infer_sweep_inventory(directory: Path) -> Inventory:
    """cases.json is qnet's if a manifest confirms one of its entries. The manifests then correct it."""
    try:
        listed = json.loads((directory / layout.CASES).read_bytes())
    except OSError, ValueError, RecursionError:
        return Inventory()
    if not isinstance(listed, dict) or not all(isinstance(name, str) for name in listed.values()):
        return Inventory()
    manifest_names = {
        path.name: manifest["name"]
        for path in sorted(directory.iterdir())
        if ".dropped-" not in path.name and (manifest := _read_manifest(path))
    }
    if not manifest_names.items() & listed.items():
        return Inventory()
    moved = {name: path for path, name in manifest_names.items() if path not in listed}
    cases: dict[str, str] = {}
    for subdirectory, name in listed.items():
        if subdirectory in manifest_names:
            cases[subdirectory] = manifest_names[subdirectory]
        elif name in moved:
            cases[moved[name]] = name
        elif is_inner_path(subdirectory):  # a case that has not started
            cases[subdirectory] = name
    return Inventory({layout.CASES: compute_checksum(encode_cases(cases))}, cases=cases)
