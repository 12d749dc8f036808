"""The disk space that a plan needs."""

import os
import shutil
from pathlib import Path

import numpy as np

from qnet.algorithms.sampling.base import Sampler
from qnet.core.errors import InputError
from qnet.experiment.plan import Plan
from qnet.storage.layout import LEDGERS


def compute_draw_bytes(plan: Plan) -> int:
    """The size of the draws in a sampler's ledgers; 0 for a learning algorithm."""
    sampler, run = plan.experiment.algorithm, plan.experiment.run
    if not isinstance(sampler, Sampler):
        return 0
    value_count = int(plan.task.dims.sum() if sampler.holders == "all" else plan.task.dims[0])
    draw_bytes = value_count * np.dtype(plan.task.dtype).itemsize
    return sampler.count_draws(run.iterations) * run.repeats * draw_bytes


def check_disk_space(draw_bytes: int, output_directory: Path, resumes: bool = False) -> None:
    """Raise InputError if the draws cannot fit. Those of a run that `resumes` are partly stored already."""
    if not draw_bytes:
        return
    path = output_directory.absolute()
    existing = next(filter(os.path.exists, (path, *path.parents)))
    available = shutil.disk_usage(existing).free
    if draw_bytes > available and resumes:
        ledgers = path.glob(f"**/{LEDGERS}/attempt-*/rank-*.qnet", recurse_symlinks=True)
        available += sum(ledger.stat().st_size for ledger in ledgers)
    if draw_bytes > available:
        raise InputError(
            f"the draws would need {draw_bytes / 2**30:,.1f} GiB of disk space, and {existing} has "
            f"{available / 2**30:,.1f} GiB; raise algorithm.thin, or lower run.iterations or run.repeats"
        )
