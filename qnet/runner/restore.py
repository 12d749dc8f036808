"""Finds the checkpoint to resume from, and distributes its states to any number of ranks."""

import logging
from collections import defaultdict
from functools import partial

from qnet.comm.world import World
from qnet.engine import ExchangeEngine
from qnet.storage.checkpoints import Checkpoint, list_checkpoints
from qnet.storage.run_directory import RunDirectory
from qnet.storage.states import select_agent_arrays


def find_latest_checkpoint(
    world: World, directory: RunDirectory, manages_directory: bool
) -> tuple[Checkpoint, list[int]] | None:
    """The newest checkpoint that is intact across all hosts, and for each of its files a rank that has it."""
    local = list_checkpoints(directory) if manages_directory else {}
    readers: dict[Checkpoint, dict[int, int]] = defaultdict(dict)
    local_entries = [[*vars(checkpoint).values(), ranks] for checkpoint, ranks in local.items()]
    for reader, entries in enumerate(world.allgather_values(local_entries)):
        for *fields, writers in entries:
            for writer in writers:
                readers[Checkpoint(*fields)].setdefault(writer, reader)

    def find_faults(checkpoint: Checkpoint) -> list[str]:
        local_writers = [writer for writer, reader in readers[checkpoint].items() if reader == world.rank]
        return [fault for writer in local_writers if (fault := checkpoint.find_fault(directory, writer))]

    for checkpoint in sorted(readers, reverse=True):
        writers = range(checkpoint.rank_count)
        missing = (rank for rank in writers if rank not in readers[checkpoint])
        faults = [f"{checkpoint.get_path(directory, rank)} is missing" for rank in missing]
        if not faults:
            gathered = world.allgather_values(world.run_collectively(partial(find_faults, checkpoint)))
            faults = [fault for of_rank in gathered for fault in of_rank]
        if not faults:
            return checkpoint, [readers[checkpoint][writer] for writer in writers]
        _log_warning(world, f"skipping the checkpoint of iteration {checkpoint.iteration}: {faults[0]}")
    _log_warning(world, f"{directory.path} has no intact checkpoint; starting from iteration 0")
    return None


def restore_states(
    world: World, directory: RunDirectory, checkpoint: Checkpoint, readers: list[int], engine: ExchangeEngine
) -> None:
    """Give every rank the rows that it holds. They pass over MPI, so hosts need not share files."""
    agents_by_rank = world.allgather_values(engine.context.states.list_agents())

    def split_file(writer: int) -> list[dict]:
        arrays = checkpoint.read_arrays(directory, writer)
        return [select_agent_arrays(arrays, agents) for agents in agents_by_rank]

    for writer, reader in enumerate(readers):
        engine.load_state(world.scatter_values(split_file(writer) if reader == world.rank else None, reader))


def _log_warning(world: World, message: str) -> None:
    if world.rank == 0:
        logging.getLogger(__name__).warning(message)
