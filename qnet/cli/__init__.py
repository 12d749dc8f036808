"""The `qnet` command. Each module is one subcommand, and defers slow imports until it runs."""

import logging
import os
import sys
import time
from typing import Annotated

import typer

from qnet.cli import check, doctor, examples, inspect, new, report, run, schema, tune
from qnet.comm.environment import is_launched, is_printing_rank
from qnet.core.errors import InputError, RunError, format_error

app = typer.Typer(
    help="Learning and sampling over a network when bits are scarce.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("run")(run.run_experiment)
app.command("check")(check.check_experiment)
app.command("report")(report.report_results)
app.command("tune")(tune.tune_experiment)
app.command("inspect")(inspect.inspect_message)
app.command("new")(new.create_experiment)
app.command("examples")(examples.list_examples)
app.command("schema")(schema.print_schema)
app.command("doctor")(doctor.diagnose_mpi)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"qnet {version('qnet-mpi')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the options that precede the subcommand."""


def main() -> None:
    logging.basicConfig(format="qnet: %(message)s")
    if is_launched():
        # Otherwise every rank starts a thread for each core of its host.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        sys.exit(app(prog_name="qnet", standalone_mode=is_printing_rank()))
    except (InputError, RunError, typer.TyperException) as error:
        if is_printing_rank():
            print(f"qnet: {format_error(error)}", file=sys.stderr, flush=True)
        else:
            time.sleep(2)  # let the printing rank finish: a launcher kills all ranks when one exits
        sys.exit(1 if isinstance(error, RunError) else 2)
