"""The names of the files in a run directory."""

import re
from collections.abc import Iterator
from pathlib import Path

INVENTORY = "inventory.qnet"
MANIFEST = "run.qnet"
EXPERIMENT = "experiment.yaml"
CASES = "cases.json"
DIVERGENCE = "diverged.txt"
LEDGERS = "ledgers"
CHECKPOINTS = "checkpoints"
REPORT = "report"
SCORES = "scores.json"
RESERVED_NAMES = (INVENTORY, MANIFEST, EXPERIMENT, CASES, DIVERGENCE, LEDGERS, CHECKPOINTS, REPORT)

_RANK_FILE = re.compile(
    rf"{LEDGERS}/attempt-(\d{{4,}})/rank-\d{{5,}}\.(?:qnet|npy)"
    rf"|{CHECKPOINTS}/iteration-\d+\.attempt-(\d+)\.ranks-\d+/rank-\d+\.npz",
    re.ASCII,
)


def get_ledger_name(attempt: int, rank: int) -> str:
    """Every start or resume is an attempt, with ledgers of its own: none is ever reopened."""
    return f"{LEDGERS}/attempt-{attempt:04d}/rank-{rank:05d}.qnet"


def get_scores_name(attempt: int) -> str:
    return f"{LEDGERS}/attempt-{attempt:04d}/{SCORES}"


def find_rank_files(directory: Path) -> Iterator[tuple[Path, int]]:
    """Each file with the name of a ledger, of estimates or of a checkpoint, and its attempt."""
    for subdirectory in (LEDGERS, CHECKPOINTS):
        for path in sorted((directory / subdirectory).glob("*/rank-*")):
            if match := _RANK_FILE.fullmatch(path.relative_to(directory).as_posix()):
                yield path, int(match[1] or match[2])
