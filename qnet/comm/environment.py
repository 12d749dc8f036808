"""Reads the launcher's environment variables, without loading MPI."""

import os

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID")


def get_launcher_size() -> int:
    """The number of ranks that the launcher started."""
    return max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)


def is_launched() -> bool:
    return any(name in os.environ for name in _RANK_VARIABLES) or get_launcher_size() > 1


def is_printing_rank() -> bool:
    """Whether this process is rank 0, which prints messages that all ranks share."""
    numbers = (os.environ[name] for name in (*_RANK_VARIABLES, "SLURM_PROCID") if name in os.environ)
    return not is_launched() or next(numbers, "0") == "0"
