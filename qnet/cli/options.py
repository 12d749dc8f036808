"""Arguments and checks that several subcommands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qnet.core.errors import InputError

ExperimentFile = Annotated[Path, Argument(metavar="FILE", help="An experiment, in YAML.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key, as in algorithm.step=0.005. Repeatable."),
]


def check_rank_count(requested: int | None, launched: int) -> None:
    if requested and requested != launched:
        raise InputError(f"-n {requested} under a launcher that started {launched} ranks; leave out -n")
