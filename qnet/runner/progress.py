"""Displays a run's progress: a bar on a terminal, or otherwise a line every 30 seconds."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qnet.comm.environment import is_launched

TERMINAL_VARIABLE = "QNET_TERMINAL"  # a launcher hides from its ranks whether there is one
_LINE_SECONDS = 30


@contextmanager
def show_progress(name: str, start: int, stop: int, is_shown: bool) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the number of completed iterations, and the current `stop`."""
    if not is_shown:
        yield lambda iteration, stop: None
    elif os.environ.get(TERMINAL_VARIABLE) or (sys.stderr.isatty() and not is_launched()):
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        console = Console(stderr=True, force_terminal=True)
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
            task = bar.add_task(escape(name), total=stop, completed=start)
            yield lambda iteration, stop: bar.update(task, completed=iteration, total=stop)
    else:
        next_time = time.monotonic() + _LINE_SECONDS

        def print_progress(iteration: int, stop: int) -> None:
            nonlocal next_time
            if time.monotonic() > next_time:
                next_time += _LINE_SECONDS
                print(f"{name}: iteration {iteration:,} of {stop:,}", file=sys.stderr, flush=True)

        yield print_progress
