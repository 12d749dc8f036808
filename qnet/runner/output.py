"""A job's output directory, as all ranks see it: which rank manages it, its lock, and `--overwrite`."""

import os
import socket
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from qnet.comm.world import World
from qnet.core.errors import InputError
from qnet.experiment.cases import Case
from qnet.files.in_memory import find_in_memory_sources
from qnet.runner.output_checks import (
    check_case_directories,
    check_outputs,
    check_related_locks,
    find_resumable_directory,
)
from qnet.runner.preflight import Job, Planner
from qnet.storage.cases import assign_subdirectories, record_cases
from qnet.storage.filesystem import create_directory
from qnet.storage.inputs import list_inputs, store_inputs
from qnet.storage.lock import DirectoryLock
from qnet.storage.replacement import STAGING, begin_replacement, commit_replacement, finish_commit
from qnet.storage.run_directory import RunDirectory, create_default_directory

_FAILURE_MARKER = ".qnet-failed"


@dataclass(frozen=True)
class Output:
    target: RunDirectory  # the directory that the user named
    working: RunDirectory  # where this job writes: `target`, or its staging directory
    is_staged: bool
    subdirectories: dict[str, str]  # by case name
    owner_ranks: list[int]  # for each rank, the rank that holds the lock of its directory
    lock: DirectoryLock

    @property
    def failure_marker(self) -> Path:
        return self.target.path.absolute() / _FAILURE_MARKER

    def get_case_directory(self, case: Case) -> RunDirectory:
        return self.working.get_subdirectory(self.subdirectories[case.name])

    def commit_results(self, world: World, failed_ranks: Collection[int] = ()) -> None:
        """Replace any old results. Every live rank calls this once the run has finished."""
        live_ranks = (rank for rank in range(world.size) if rank not in failed_ranks)
        first = next(rank for rank in live_ranks if self.owner_ranks[rank] == self.owner_ranks[world.rank])

        def commit_locally() -> None:
            if world.rank == first and self.is_staged:
                self.lock.check_held()
                commit_replacement(RunDirectory(self.working.path.parent))

        if failed_ranks:  # collectives are no longer possible
            commit_locally()
        else:
            world.run_collectively(commit_locally)


@contextmanager
def open_output(world: World, job: Job, cases: list[Case], planner: Planner) -> Iterator[Output]:
    """Lock the job's directory and prepare it. No existing result changes if the job is refused."""
    target = RunDirectory(Path(job.out or _choose_default_path(world, job)))
    owner_ranks = _find_owner_ranks(world, target.path)
    is_owner, lock = owner_ranks[world.rank] == world.rank, DirectoryLock(target.path)
    identities, input_paths = world.broadcast_value([planner.identities, planner.input_paths])
    with ExitStack() as stack:

        def choose_working_directory() -> tuple[bool, dict[str, str]]:
            """Whether the job writes to the staging directory, and the cases that are recorded there."""
            with _translate_directory_errors(target.path):
                stack.enter_context(lock.hold_lock(follows_running_job=job.resume))
                (target.path / _FAILURE_MARKER).unlink(missing_ok=True)
            check_related_locks(target)
            finish_commit(target)
            if job.resume:
                working = find_resumable_directory(target, identities)
            elif not target.contains_results():
                working = target
            elif job.overwrite:
                return True, {}
            else:
                raise InputError(
                    f"{target.path} already holds results; "
                    "choose another --out, or give --resume or --overwrite"
                )
            return working != target, working.read_inventory().cases

        choices = world.allgather_values(world.run_collectively(choose_working_directory, only=is_owner))
        recorded = {path: name for _, listed in filter(None, choices) for path, name in listed.items()}
        subdirectories = assign_subdirectories((case.name for case in cases), recorded)
        is_staged, _ = choices[owner_ranks[world.rank]]
        working = target.get_subdirectory(STAGING) if is_staged else target
        # Absolute, since users' code may change the current directory.
        working_directory = RunDirectory(working.path.absolute())
        output = Output(target, working_directory, is_staged, subdirectories, owner_ranks, lock)

        def prepare_directory() -> None:
            in_memory_sources = find_in_memory_sources([case.keys for case in cases])
            inputs = {
                case.name: list_inputs(values, input_paths[case.name])
                for case, values in zip(cases, in_memory_sources, strict=True)
            }
            check_case_directories(target, subdirectories, identities, replaces_results=is_staged)
            check_outputs(target, subdirectories, inputs, replaces_results=is_staged)
            if job.overwrite and is_staged:
                begin_replacement(target, {path for paths in input_paths.values() for path in paths})
            if cases[0].name:
                record_cases(working, subdirectories)
            store_inputs({output.get_case_directory(case): inputs[case.name] for case in cases})

        world.run_collectively(prepare_directory, only=is_owner)
        try:
            yield output
        except Exception as error:
            if is_staged and working.path.exists():
                error.add_note(
                    f"{target.path} keeps its old results; the unfinished run is in {working.path}"
                )
            raise


@contextmanager
def _translate_directory_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}; choose another --out") from None


def _choose_default_path(world: World, job: Job) -> str:
    def create_default() -> str:
        with _translate_directory_errors(Path("runs")):
            name = "experiment" if isinstance(job.source, Mapping) else Path(job.source).stem
            return str(create_default_directory(name))

    return world.broadcast_value(world.run_collectively(create_default, only=world.rank == 0))


def _find_owner_ranks(world: World, path: Path) -> list[int]:
    """Create each rank's directory, and elect one rank among those that share it.

    Names cannot tell whether two hosts share a directory, so each host tries to create one probe file.
    """
    first_ranks = world.find_first_ranks([socket.gethostname(), str(path.resolve())])
    is_first, location_count = first_ranks[world.rank] == world.rank, len(set(first_ranks))
    probe = path / world.broadcast_value(f".qnet-probe-{os.urandom(8).hex()}")

    def create_probe() -> None:
        with _translate_directory_errors(path):
            create_directory(path)
            if location_count > 1:
                with suppress(FileExistsError), probe.open("x") as file:
                    file.write(str(world.rank))

    world.run_collectively(create_probe, only=is_first)
    if location_count == 1:
        return [0] * world.size
    winners = world.allgather_values(int(probe.read_text()) if is_first else None)
    if winners[world.rank] == world.rank:
        probe.unlink()
    return [winners[rank] for rank in first_ranks]
