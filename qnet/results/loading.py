"""Loads the runs and sweeps in output directories as `Result` objects."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from qnet.core.errors import InputError, format_list
from qnet.results.result import Result
from qnet.storage import layout
from qnet.storage.inputs import find_damaged_inputs
from qnet.storage.records import Record
from qnet.storage.replacement import find_current_directory
from qnet.storage.run_directory import RunDirectory

logger = logging.getLogger(__name__)
_MAX_PRELOAD_BYTES = 2**26  # of estimates and draws, which stay available if their directory is overwritten


def load(*paths: str | Path) -> Result | dict[str, Result]:
    """The result in a directory, or in each host's directory; for a sweep or several runs, a dict by name.

    >>> import qnet, tempfile
    >>> experiment = {"graph": {"kind": "ring", "agents": 3}, "problem": {"kind": "regression", "dim": 2}}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     qnet.run(experiment, out).status, qnet.load(out).estimates.shape
    ('complete', (1, 3, 2))
    """
    results = load_results(paths)
    if absent_cases := list_absent_cases(paths):
        logger.warning("cases not started, deleted or on other hosts: %s", format_list(absent_cases))
    return results


def load_results(paths: Sequence[str | Path], is_fresh: bool = False) -> Result | dict[str, Result]:
    """`load_runs`, with estimates and draws preloaded, and a single run returned without a dict."""
    runs, remaining_bytes = load_runs(paths, is_fresh), _MAX_PRELOAD_BYTES
    for result in runs.values():
        remaining_bytes = result.preload_arrays(remaining_bytes)
    return runs if is_multi_run(paths, runs) else next(iter(runs.values()))


def load_runs(paths: Iterable[str | Path], is_fresh: bool = False) -> dict[str, Result]:
    """Every run and every case of a sweep, by name. Different hosts' directories of one run are merged.

    `is_fresh` means that this job has just written them, so large files need no verification.
    """
    runs_by_id: dict[str, tuple[list[RunDirectory], Record]] = {}
    shared_faults: dict[str, list[str]] = defaultdict(list)  # in files that cases share, by run id
    intact_inputs: set[tuple[str, int, int]] = set()
    for root in map(find_current_directory, paths):
        cases = root.list_cases()
        faults = root.find_faults() if cases else []
        directories = cases.values() or [root]
        manifests = [(case, manifest) for case in directories if (manifest := case.read_manifest())]
        if not manifests:
            cause = _explain_absence(root)
            raise InputError(f"{root.path} holds no results ({cause}); give a run's --out directory")
        for directory, manifest in manifests:
            runs_by_id.setdefault(manifest["id"], ([], manifest))[0].append(directory)
            shared_faults[manifest["id"]] += faults
            if not is_fresh:
                shared_faults[manifest["id"]] += find_damaged_inputs(directory, intact_inputs)
    results = [Result(directories, manifest, is_fresh) for directories, manifest in runs_by_id.values()]
    name_counts = Counter(result.name for result in results)
    for result in results:
        if not result.running:
            result.storage_faults += shared_faults[result.manifest["id"]]
        if name_counts[result.name] > 1:
            result.name = str(result.path)
    return {result.name: result for result in results}


def _explain_absence(directory: RunDirectory) -> str:
    if directory.list_cases():
        return "no case has started"
    for name in (layout.MANIFEST, layout.CASES):
        if (directory.path / name).exists():
            return f"{directory.path / name} is damaged, or qnet did not write it"
    return f"neither {layout.MANIFEST} nor {layout.CASES} exists"


def list_absent_cases(paths: Iterable[str | Path]) -> list[str]:
    """The names of the sweeps' cases that have no run in any of `paths`."""
    cases = [case for path in paths for case in find_current_directory(path).list_cases().items()]
    started = {name for name, directory in cases if directory.contains_run()}
    return list(dict.fromkeys(name for name, _ in cases if name not in started))


def is_multi_run(paths: Iterable[str | Path], runs: dict[str, Result]) -> bool:
    """True for several runs, and for a sweep even if only one of its cases has started."""
    return len(runs) != 1 or any(find_current_directory(path).list_cases() for path in paths)
