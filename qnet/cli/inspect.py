"""The `qnet inspect` command, which prints the decoding stages of a captured message."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qnet.core.errors import InputError, format_list


def inspect_message(
    paths: Annotated[list[Path], Argument(metavar="DIR...", help="One run, or its hosts' directories.")],
    agent: Annotated[str | None, Option(metavar="LABEL", help="The sender (default: first).")] = None,
    round_: Annotated[
        int | None, Option("--round", min=0, help="The round, from 0 (default: first captured).")
    ] = None,
    max_items: Annotated[int, Option("--most", min=1, help="Maximum items shown per stage.")] = 32,
    run_code: Annotated[bool, Option("--run-code", help="Import the run's own quantizer or code.")] = False,
) -> None:
    """Decode a captured message: its bytes, symbols, integers and values."""
    from qnet.results.captures import decode_captured, format_message
    from qnet.results.loading import load_runs

    runs = list(load_runs(paths).values())
    if len(runs) > 1:
        raise InputError(f"found {len(runs)} runs; give one of {format_list((run.path for run in runs), 4)}")
    messages = decode_captured(runs[0], agent, round_, run_code)
    print("\n\n".join(format_message(message, max_items) for message in messages))
