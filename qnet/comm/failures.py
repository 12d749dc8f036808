"""Aborts a job when only some ranks fail, since the others would wait for them indefinitely."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qnet.comm.world import SharedError, World
from qnet.core.errors import InputError, RunError, format_error


@contextmanager
def escalate_errors(subset: World, world: World) -> Iterator[None]:
    """Turn an error that only `subset` shares into one that aborts all of `world`."""
    try:
        yield
    except (InputError, SharedError) as error:
        if subset is world:
            raise
        raise RunError(str(error)) from None


@contextmanager
def abort_on_failure(world: World) -> Iterator[list[Path]]:
    """Abort the job if this rank alone fails.

    If several fail at once, only the first to create the marker files in the yielded list logs its error.
    """
    markers: list[Path] = []
    try:
        yield markers
    except BaseException as error:
        # These errors come from collective steps, so all ranks are raising them.
        if world.size == 1 or isinstance(error, InputError | SharedError):
            raise
        if isinstance(error, RunError):
            abort_job(world, markers, format_error(error))
        else:
            abort_job(world, markers, f"rank {world.rank} failed:\n{traceback.format_exc().rstrip()}")
        raise


def abort_job(world: World, markers: list[Path], message: str) -> None:
    """End every rank. `message` is logged unless another rank has already created the `markers`."""
    if all(map(_create_exclusively, markers)):
        logging.getLogger(__name__).error(message)
        time.sleep(0.5)  # MPICH's launcher drops unforwarded output when a rank aborts
    else:
        time.sleep(3)  # the first rank needs time to log its message and abort
    world.abort_ranks(1)


def _create_exclusively(marker: Path) -> bool:
    try:
        marker.touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True
