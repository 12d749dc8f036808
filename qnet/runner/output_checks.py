"""Checks a job's output directory, under the lock, before the job changes anything."""

import logging
from collections.abc import Collection

from qnet.core.errors import InputError
from qnet.runner.resume import check_identity, check_resumable
from qnet.storage import layout
from qnet.storage.inputs import Inputs
from qnet.storage.lock import build_conflict_error, is_locked
from qnet.storage.records import Record
from qnet.storage.replacement import STAGING
from qnet.storage.run_directory import RunDirectory, check_unobstructed


def check_related_locks(target: RunDirectory) -> None:
    """A sweep and a job in one of its cases' directories exclude each other."""
    sweep = RunDirectory(target.path.resolve().parent)
    related = [directory.path for directory in target.list_cases().values()]
    for path in filter(is_locked, [*related, sweep.path]):
        if path != sweep.path or target.path.resolve().name in sweep.read_inventory().cases:
            raise build_conflict_error(path)


def find_resumable_directory(target: RunDirectory, identities: dict[str, Record]) -> RunDirectory:
    """An unfinished replacement if it belongs to this experiment, and otherwise `target`."""
    staging, refusal = target.get_subdirectory(STAGING), None
    try:
        if check_resumable(staging, identities):
            _check_no_case_omitted(staging, identities)
            logging.getLogger(__name__).warning(
                "resuming the unfinished --overwrite in %s; delete it to keep the old results", staging.path
            )
            return staging
    except InputError as error:
        refusal = error
    try:
        check_resumable(target, identities)
    except InputError as error:
        raise refusal or error from None
    return target


def _check_no_case_omitted(staging: RunDirectory, case_names: Collection[str]) -> None:
    """Finishing only some cases of a replacement would delete the old results of the others."""
    for name, directory in staging.list_cases().items():
        if name not in case_names and directory.read_divergence() is None:
            raise InputError(
                f"cannot resume {staging.path} without its case '{name}'; "
                "restore the case, or give --overwrite"
            )


def check_case_directories(
    target: RunDirectory,
    subdirectories: dict[str, str],
    identities: dict[str, Record],
    replaces_results: bool,
) -> None:
    """Refuse to write over a run that is not part of this sweep. A resume may adopt one that matches."""
    recorded = target.read_inventory().cases
    for name, subdirectory in subdirectories.items():
        directory = target.get_subdirectory(subdirectory)
        if not name or not directory.contains_results():
            continue
        if replaces_results and directory.path.is_symlink():
            raise InputError(
                f"{directory.path} is a symbolic link to results that --overwrite would replace; "
                "remove the link"
            )
        if subdirectory not in recorded:
            manifest = directory.read_manifest() if name in identities and not replaces_results else None
            if not manifest or manifest["name"] != name:
                raise InputError(
                    f"{directory.path} holds the results of another run; move it, or choose another --out"
                )
            check_identity(identities[name], manifest, directory)


def check_outputs(
    target: RunDirectory, subdirectories: dict[str, str], inputs: dict[str, Inputs], replaces_results: bool
) -> None:
    """Refuse, before anything runs, to write where the user has a file."""
    paths = [target.path / name for name in (layout.CASES, layout.INVENTORY) if "" not in subdirectories]
    owned_paths = set(target.list_owned_files())
    for case_name, subdirectory in subdirectories.items():
        directory = target.get_subdirectory(subdirectory)
        attempt = 0 if replaces_results else directory.choose_next_attempt()
        names = [layout.MANIFEST, layout.EXPERIMENT, layout.INVENTORY, layout.get_scores_name(attempt)]
        names += [f"{layout.CHECKPOINTS}/iteration-0.attempt-{attempt}.ranks-1"]  # stands for any checkpoint
        names += [layout.DIVERGENCE] * bool(case_name)
        if replaces_results:
            names += inputs[case_name]
        else:
            owned_paths.update(directory.list_owned_files())
        paths += [directory.path / name for name in names]
    check_unobstructed(paths, owned_paths)
