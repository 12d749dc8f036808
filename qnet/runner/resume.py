"""Resuming a stored run: omitted keys take the stored values, and everything else must be unchanged."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qnet.core.errors import InputError, format_list
from qnet.core.kinds import Kind
from qnet.core.user_code import helper_digests
from qnet.experiment.cases import expand_section, get_family
from qnet.storage.cases import assign_subdirectories
from qnet.storage.inputs import localize_input_paths
from qnet.storage.records import Record
from qnet.storage.replacement import STAGING, find_current_directory
from qnet.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from qnet.experiment.plan import Plan


def read_stored_keys(path: Path, case_names: list[str]) -> list[dict[str, Record]]:
    """The resolved experiments by case name: of an unfinished --overwrite, and of the run at `path`."""
    experiments: list[dict[str, Record]] = []
    for root in (RunDirectory(path / STAGING), find_current_directory(path)):
        experiments.append({})
        with suppress(InputError):  # damage is reported later, under the directory's lock
            for name, subdirectory in assign_subdirectories(case_names, root.read_inventory().cases).items():
                directory = root.get_subdirectory(subdirectory)
                if manifest := directory.read_manifest():
                    keys = manifest["experiment"]
                    experiments[-1][name] = localize_input_paths(keys, directory.path.resolve())
    return experiments


def inherit_keys(keys: dict[str, Any], experiments: list[Record]) -> dict[str, Any]:
    """`keys`, completed from the one of the stored `experiments` that it contradicts least."""
    candidates = [_merge_keys(keys, stored, is_root=True) for stored in experiments]
    return min(candidates, key=itemgetter(1), default=(keys, 0))[0]


def _merge_keys(keys: Mapping[str, Any], stored: Record, is_root: bool = False) -> tuple[dict[str, Any], int]:
    """`keys` over `stored`, and the number of values in which they differ."""
    explicit = {key: value for key, value in keys.items() if value is not None}
    merged, conflict_count = stored | explicit, 0
    for key in explicit.keys() & stored.keys():
        name = "quantizer" if key == "then" else key
        section, stored_value = expand_section(name, explicit[key]), stored[key]
        # A mapping without a kind, such as problem.options, is one value.
        is_section = isinstance(stored_value, dict) and (is_root or "kind" in stored_value)
        if is_section and isinstance(section, Mapping) and _has_same_kind(name, section, stored_value):
            if name == "algorithm" and section.get("kind") == "auto":  # it stands for the stored kind
                section = {**section, "kind": None}
            merged[key], count = _merge_keys(section, stored_value)
            conflict_count += count
        else:
            conflict_count += section != stored_value if np.isscalar(section) else is_section
    return merged, conflict_count


def _has_same_kind(name: str, section: Mapping[str, Any], stored: Record) -> bool:
    """A section without `kind` has the stored one, unless its other keys imply a kind."""
    family = get_family(name) or Kind
    if section.get("kind") is None and family.infer_kind(section) == family.infer_kind({}):
        return True
    if family.get_kind_name(section) == "auto":
        return True
    # The path of a user's class may be spelled differently; its source is compared later.
    return family.get_kind_name(section).rpartition(":")[2] == stored.get("kind", "").rpartition(":")[2]


def describe_identity(plan: Plan) -> Record:
    """The fields of a manifest that a resume compares."""
    return {"identity": plan.compute_identity(), "imports": dict(helper_digests), "dims": plan.task.dims}


def check_identity(current: Record, manifest: Record, directory: RunDirectory) -> None:
    """Raise InputError if the identity `current` differs from that of the stored `manifest`."""
    old, new = manifest["identity"], current["identity"]
    changes = [
        f"{key} was " + ("edited" if "#" in old.get(key, "") else f"{old.get(key)}, is {new.get(key)}")
        for key in old | new  # "#" marks the checksum of a file or of a long value
        if old.get(key) != new.get(key)
    ]
    # Modules that a script imported itself are not listed, so only those in both lists can be compared.
    changes += [
        f"module {name} was edited"
        for name, digest in current["imports"].items()
        if manifest.get("imports", {}).get(name) not in (None, digest)
    ]
    if not changes and not np.array_equal(manifest["dims"], current["dims"]):
        changes.append("the agents' dimensions differ")
    if changes:
        raise _build_refusal(directory, format_list(changes, 3))


def check_resumable(directory: RunDirectory, identities: Mapping[str, Record]) -> bool:
    """Check every stored case against its identity, by case name. Returns whether any has started."""
    cases = directory.list_cases()
    if directory.contains_results() and bool(cases) == ("" in identities):
        raise _build_refusal(directory, "one has cases or a sweep, and the other has none")
    has_started = False
    for name, case in (cases or {"": directory}).items():
        if name in identities and (manifest := case.read_manifest()):
            check_identity(identities[name], manifest, case)
            has_started = True
    return has_started


def build_resume_plan(plan: Plan, manifest: Record) -> Plan:
    """The plan with exactly the A that the run started with, and the reasons for its defaults."""
    from scipy.sparse import csr_array

    weights = csr_array(tuple(manifest["weights"]), plan.constraint.weights.shape)
    constraint = replace(plan.constraint, weights=weights, routes=np.asarray(manifest["routes"]))
    return replace(plan, constraint=constraint, reasons=manifest["reasons"])


def _build_refusal(directory: RunDirectory, changes: str) -> InputError:
    return InputError(
        f"cannot resume {directory.path}: the experiment has changed ({changes}); "
        "undo that, or start afresh with another --out"
    )
