"""Runs an experiment from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qnet.comm.startup import join_world
from qnet.core.errors import RunError
from qnet.core.global_generators import preserve_generators
from qnet.experiment.cases import Case
from qnet.experiment.document import Document, Source
from qnet.runner.job import run_job
from qnet.runner.preflight import Job
from qnet.storage.run_directory import RunDirectory


@preserve_generators()
def run(
    experiment: Source,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    groups: int = 1,
    progress: bool = False,
) -> Any:
    """Run a YAML file, or a dict of the same keys, in this process or on the ranks of a launcher.

    Returns a `Result`, or for cases and sweeps a dict of them by name. Under a launcher every
    rank must make this call, and each gets what its own host's directory holds. `overrides` maps
    dotted keys to values, as `--set` does. Without `out`, results go to a new directory in `runs/`.

    >>> problem = {"kind": "average", "values": [[1], [3]]}
    >>> run({"graph": {"kind": "path", "agents": 2}, "problem": problem}).estimates.round(1).tolist()
    [[[2.0], [2.0]]]
    """
    from qnet.results.loading import load_results

    job = Job(experiment, out, overrides or {}, resume, overwrite, groups, progress)
    outcome = run_job(join_world(), job, store_scores)
    if outcome.status == "interrupted":
        raise RunError(
            f"the run was interrupted; continue with out='{outcome.output_directory}', resume=True"
        )
    outcome.raise_if_diverged()
    return load_results([outcome.output_directory], is_fresh=True)


def store_scores(directory: RunDirectory, document: Document, case: Case) -> None:
    """Imports `qnet.results` only on the rank that scores."""
    from qnet.results import scoring

    scoring.store_scores(directory, document, case)
