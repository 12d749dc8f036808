"""The `qnet check` command, which validates an experiment and prints its plan."""

from pathlib import Path
from typing import Annotated

from typer import Option

from qnet.cli.options import ExperimentFile, Overrides


def check_experiment(
    file: ExperimentFile,
    ranks: Annotated[int, Option("-n", "--ranks", min=1, help="The number of ranks to plan for.")] = 1,
    overrides: Overrides = None,
) -> None:
    """Validate an experiment and show its plan, without running it."""
    from qnet.experiment.cases import expand_cases, parse_overrides
    from qnet.experiment.document import Document
    from qnet.experiment.outline import format_outline
    from qnet.experiment.plan import build_plan
    from qnet.experiment.resources import check_disk_space, compute_draw_bytes

    document = Document.from_file(file)
    cases = expand_cases(document, parse_overrides(overrides or []))
    outlines, draw_bytes = [], 0
    for case in cases:
        plan = build_plan(document, case)
        outlines.append(format_outline(case.name or document.name, plan, ranks))
        draw_bytes += compute_draw_bytes(plan)
    check_disk_space(draw_bytes, Path())
    print("\n\n".join(outlines))
