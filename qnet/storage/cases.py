"""Assigns and records the subdirectories of a sweep's cases. A recorded case keeps its subdirectory."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import count

from qnet.storage import layout
from qnet.storage.filesystem import rename_durably, translate_write_errors
from qnet.storage.inventory import encode_cases
from qnet.storage.run_directory import RunDirectory

_MAX_NAME_LENGTH = 60


def assign_subdirectories(case_names: Iterable[str], recorded: Mapping[str, str]) -> dict[str, str]:
    """A subdirectory for each case name. `recorded` maps the subdirectories in use to their case names.

    >>> assign_subdirectories(["a b", "a/b"], recorded={"a_b": "a/b"})
    {'a b': 'a_b_2', 'a/b': 'a_b'}
    """
    assigned = {"": ""} | {name: subdirectory for subdirectory, name in recorded.items()}
    used = {name.lower() for name in (*recorded, *layout.RESERVED_NAMES)}  # some file systems ignore case
    suffixes = count(2)
    result = {}
    for name in case_names:
        if name not in assigned:
            stem = candidate = re.sub(r"[^\w.=+-]+", "_", name).strip("._")[:_MAX_NAME_LENGTH] or "case"
            while candidate.lower() in used:
                candidate = f"{stem}_{next(suffixes)}"
            used.add(candidate.lower())
            assigned[name] = candidate
        result[name] = assigned[name]
    return result


def record_cases(directory: RunDirectory, subdirectories: Mapping[str, str]) -> None:
    """Add a job's cases. Earlier ones stay listed, unless they diverged or never started."""
    directory.delete_temporary_files()
    inventory = directory.read_inventory()
    for subdirectory, name in list(inventory.cases.items()):
        if name not in subdirectories:
            case = directory.get_subdirectory(subdirectory)
            if case.read_divergence() is not None:
                dropped_path = case.path.with_name(f"{subdirectory}.dropped-{os.urandom(2).hex()}")
                with translate_write_errors(case.path):
                    rename_durably(case.path, dropped_path)
            if not case.path.exists():
                del inventory.cases[subdirectory]
    inventory.cases |= {subdirectory: name for name, subdirectory in subdirectories.items()}
    directory.write_files({layout.CASES: encode_cases(inventory.cases)}, inventory)
