"""The `qnet tune` command, which searches for a cheaper scheme and writes the tuned experiment."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qnet.cli.options import ExperimentFile, Overrides


def tune_experiment(
    file: ExperimentFile,
    within: Annotated[str, Option(help="Tolerance: 0.5dB of steady error, or 2% of loss.")],
    out: Annotated[Path, Option(help="The YAML file to write. A plot goes beside it, as PNG.")],
    objective: Annotated[
        str, Option(metavar="payload|wire", help="The bytes to save; wire adds estimated headers.")
    ] = "payload",
    overrides: Overrides = None,
    trials: Annotated[int, Option(min=0, help="Trials that refine the best schemes.")] = 150,
    max_local_steps: Annotated[int | None, Option(min=1, help="Maximum steps per round.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out and its plot.")] = False,
) -> None:
    """Find the scheme with the fewest bytes that is nearly as accurate as an experiment."""
    from qnet.experiment.cases import parse_overrides
    from qnet.tuning import tuner, writing

    options: dict[str, Any] = {"objective": objective, "trials": trials, "max_local_steps": max_local_steps}
    options |= {"overrides": parse_overrides(overrides or []), "overwrite": overwrite}
    print_progress = partial(print, "tuning:", file=sys.stderr, flush=True)
    tuning = tuner.tune(file, within, out, progress=print_progress, **options)
    print(f"{tuning}\nWrote {out} and {writing.get_plot_path(out)}; run it with: qnet run {out}")
