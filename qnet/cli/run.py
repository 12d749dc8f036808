"""The `qnet run` command, which runs an experiment and prints its summary."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from qnet.cli.options import ExperimentFile, Overrides, check_rank_count
from qnet.comm.environment import is_launched

_EXIT_INTERRUPTED = 75  # EX_TEMPFAIL: try again later


def run_experiment(
    file: ExperimentFile,
    out: Annotated[Path | None, Option(help="Output directory (default: a new one in runs/).")] = None,
    ranks: Annotated[int | None, Option("-n", "--ranks", min=1, help="Local ranks to start.")] = None,
    overrides: Overrides = None,
    resume: Annotated[bool, Option("--resume", help="Resume from a checkpoint in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the results in --out.")] = False,
    groups: Annotated[int, Option(min=1, help="Rank groups that run cases or repeats in parallel.")] = 1,
    quiet: Annotated[bool, Option("--quiet", help="Print only errors.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Also log the chosen defaults.")] = False,
) -> None:
    """Run an experiment: in this process, on -n local ranks, or under mpirun or srun."""
    from qnet.api import store_scores
    from qnet.comm.startup import join_world
    from qnet.experiment.cases import parse_overrides
    from qnet.runner.job import run_job
    from qnet.runner.preflight import Job

    logging.getLogger("qnet").setLevel(logging.INFO if verbose else logging.NOTSET)
    job = Job(file, out, parse_overrides(overrides or []), resume, overwrite, groups, not quiet)
    if ranks and ranks > 1 and not is_launched():
        from qnet.runner.launcher import launch_ranks

        raise Exit(launch_ranks(ranks, job, sys.argv[1:]))
    world = join_world()
    check_rank_count(ranks, world.size)
    outcome = run_job(world, job, store_scores)
    if outcome.is_reporter and outcome.status == "interrupted":
        print(f"qnet: interrupted; continue with --out {outcome.output_directory} --resume", file=sys.stderr)
    elif outcome.is_reporter:
        if not quiet:
            from qnet.results.terminal import print_job_results

            print_job_results(outcome.output_directory, outcome.status)
        outcome.raise_if_diverged()
    raise Exit(_EXIT_INTERRUPTED if outcome.status == "interrupted" else 0)
