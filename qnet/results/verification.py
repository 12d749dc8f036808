"""Finds the stored files of a run that are missing or damaged. Every message names a file."""

from collections.abc import Iterator, Sequence

from qnet.core.arrays import Ints
from qnet.core.errors import format_list
from qnet.results.ledgers import AttemptLedgers
from qnet.storage.checkpoints import Checkpoint, find_archive_fault
from qnet.storage.ledger import find_estimates_fault
from qnet.storage.run_directory import RunDirectory


def verify_estimates(attempts: list[AttemptLedgers], dims: Ints, is_fresh: bool) -> list[str]:
    """Set `has_estimates` on the last attempt's ledgers, and return the faults."""
    faults = []
    for ledger in attempts[-1].ranks if attempts else ():
        if ledger.end and ledger.end["status"] != "failed":
            header, checksum = ledger.header, None if is_fresh else ledger.end.get("estimates_checksum")
            value_count = int(dims[header["agents"]].sum()) * len(header["repeats"])
            fault = find_estimates_fault(ledger.path, checksum, value_count)
            ledger.has_estimates = fault is None
            if fault:
                faults.append(f"{fault}, so rank {header['rank']}'s estimates are unknown; resume the run")
    return faults


def find_storage_faults(
    directories: Sequence[RunDirectory], attempts: list[AttemptLedgers], is_fresh: bool
) -> list[str]:
    """Valid only while no job is writing the run. `is_fresh` skips the checkpoints."""
    faults = list(_find_ledger_faults(directories, attempts))
    faults += [fault for directory in directories for fault in directory.find_faults()]
    return faults if is_fresh else [*faults, *_find_checkpoint_faults(attempts)]


def _find_ledger_faults(directories: Sequence[RunDirectory], attempts: list[AttemptLedgers]) -> Iterator[str]:
    def describe_ledger(attempt: int, rank: int) -> str:
        paths = [directory.get_ledger_path(attempt, rank) for directory in directories]
        return next((f"{path} is damaged" for path in paths if path.exists()), f"{paths[0]} is missing")

    if missing := [(attempt.number, rank) for attempt in attempts for rank in attempt.missing_ranks]:
        yield (
            f"no ledger of rank {format_list(sorted({rank for _, rank in missing}), 20)}, so their agents "
            f"are excluded ({describe_ledger(*missing[0])}); give the directory of every host"
        )
    if attempts and (earlier := attempts[0].ranks[0].header["follows"]) is not None:
        yield f"{describe_ledger(earlier, 0)}, so the results exclude the iterations before a resume"
    recorded = [number for directory in directories for number in directory.read_inventory().attempts]
    latest = max(recorded, default=0)
    if not attempts or latest > attempts[-1].number:
        yield f"{describe_ledger(latest, 0)}, so the results exclude the latest attempt"
    if torn := [ledger.path for attempt in attempts for ledger in attempt.ranks if ledger.is_torn]:
        yield f"torn ledger, read up to its last complete record: {format_list(torn, 3)}"
    survivors = attempts[-1].surviving_ranks if attempts else []
    if unfinished := [ledger.path for ledger in survivors if not ledger.end and not ledger.is_torn]:
        yield f"no end record, so a rank was killed or its ledger truncated: {format_list(unfinished, 3)}"


def _find_checkpoint_faults(attempts: list[AttemptLedgers]) -> Iterator[str]:
    """A missing checkpoint is not a fault: old ones are deleted, and no result depends on any."""
    for ledger in (ledger for attempt in attempts for ledger in attempt.ranks):
        directory, header = RunDirectory(ledger.path.parents[2]), ledger.header
        for iteration, checksum in ledger.checkpoint_checksums.items():
            checkpoint = Checkpoint(iteration, header["attempt"], header["ranks"])
            path = checkpoint.get_path(directory, header["rank"])
            if path.exists() and (fault := find_archive_fault(path, checksum)):
                yield f"{fault}; no result depends on this checkpoint, so it can be deleted"
