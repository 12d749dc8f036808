"""The runs of one `qnet report`, with the statistics that depend on the command's options."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from qnet.core.errors import InputError, format_list
from qnet.results.accuracy import choose_default_targets, list_measures, parse_target
from qnet.results.formatting import Totals
from qnet.results.ledgers import get_worst_status
from qnet.results.loading import is_multi_run, list_absent_cases, load, load_runs
from qnet.results.result import Result
from qnet.results.summary import Note, collect_details, collect_notes, compute_totals
from qnet.storage.replacement import STAGING


class Comparison:
    """Loads the runs in `paths`. The other arguments are `--accuracy`, `--reference` and `--run-code`."""

    def __init__(
        self, paths: Sequence[Path], accuracies: Sequence[str], reference: Path | None, run_code: bool
    ) -> None:
        self.paths, self.runs, self.run_code = paths, load_runs(paths), run_code
        self.absent_cases = list_absent_cases(paths)
        self.measures = list_measures(self.runs.values())
        targets = dict.fromkeys(parse_target(text, self.measures) for text in accuracies)
        self.targets = list(targets) or choose_default_targets(self.runs.values())
        self.reference = self._load_reference(reference) if reference else None

    @property
    def status(self) -> str:
        statuses = [result.status for result in self.runs.values()]
        return get_worst_status([*statuses, "interrupted"] if self.absent_cases else statuses)

    @cached_property
    def totals(self) -> dict[str, Totals]:
        totals = {name: compute_totals(result) for name, result in self.runs.items()}
        for name, result in self.runs.items():
            totals[name]["to_accuracy"] = [target.compute_cost(result) for target in self.targets]
            if result.is_sampler:
                totals[name]["posterior"] = result.diagnostics(self.reference, run_code=self.run_code)
        return totals

    @property
    def notes(self) -> list[Note]:
        absent = f"cases not started, or whose directories were not given: {format_list(self.absent_cases)}"
        replacements = [
            ("note", f"these are the old results; an unfinished --overwrite run is in {path / STAGING}")
            for path in self.paths
            if (path / STAGING).is_dir()
        ]
        return [("fault", absent)] * bool(self.absent_cases) + replacements + collect_notes(self.totals)

    def build_summary(self) -> dict[str, Any]:
        """The object that `qnet report --json` prints."""
        runs = {name: self.totals[name] | collect_details(result) for name, result in self.runs.items()}
        if is_multi_run(self.paths, self.runs):
            return {"status": self.status, "absent_cases": self.absent_cases, "runs": runs}
        return next(iter(runs.values()))

    def _load_reference(self, path: Path) -> Result:
        reference = load(path)
        if not any(result.is_sampler for result in self.runs.values()):
            raise InputError("--reference compares draws, and none of these runs is a sampler's; omit it")
        if isinstance(reference, dict) or not reference.is_sampler:
            raise InputError(f"--reference {path}: expected the output directory of a single sampler run")
        # Reuse a run that is already loaded, so that its draws are read and scored only once.
        matches = (result for result in self.runs.values() if result.path.samefile(reference.path))
        return next(matches, reference)
