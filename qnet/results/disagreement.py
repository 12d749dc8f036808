"""Measures the distance of a run's final estimates from its subspace, without loading them all at once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from qnet.results.ledgers import RankLedger
from qnet.storage.records import Record

_MAX_CHUNK_VALUES = 2**20


def measure_disagreement(manifest: Record, ledgers: Sequence[RankLedger]) -> float:
    """‖w − UUᵀw‖ over all repeats and the agents of `ledgers`, accurate to about 10⁻⁷ ‖w‖."""
    basis, dims = _load_basis(manifest["basis"]), manifest["dims"]
    groups: dict[int, list[tuple[Any, Floats]]] = defaultdict(list)  # by first repeat
    for ledger in ledgers:
        indices, values = _arrange_estimates(ledger, dims, basis.shape[0] > len(dims), manifest["buffer_dim"])
        groups[int(ledger.header["repeats"][0])].append((basis[indices], values))
    squared_distance = 0.0
    for parts in groups.values():
        # These are 1 unless agents are lost, which only consensus survives, with its one column.
        squared_norms = sum((rows * rows).sum(axis=0) for rows, _ in parts)
        width = max(1, _MAX_CHUNK_VALUES // sum(len(values) for _, values in parts))
        for first in range(0, parts[0][1].shape[1], width):
            chunks = [(rows, np.asarray(values[:, first : first + width], float)) for rows, values in parts]
            coefficients = sum(rows.T @ chunk for rows, chunk in chunks)
            squared_distance += sum(np.sum(chunk**2) for _, chunk in chunks)
            squared_distance -= np.sum(np.sum(coefficients**2, axis=1) / squared_norms)
    return math.sqrt(max(squared_distance, 0.0))


def _load_basis(stored: Floats | list) -> Any:
    if isinstance(stored, np.ndarray):
        return stored
    from scipy.sparse import csr_array

    return csr_array(tuple(stored[:3]), tuple(stored[3]))


def _arrange_estimates(
    ledger: RankLedger, dims: Ints, has_blocks: bool, buffer_dim: int
) -> tuple[Ints, Floats]:
    """The indices of this rank's rows of U, and its estimates as a matrix with the same rows."""
    agents, repeat_count, values = (
        ledger.header["agents"],
        len(ledger.header["repeats"]),
        ledger.read_estimates(),
    )
    if buffer_dim:  # each agent's buffers follow its own rows, and need not agree
        values = np.array(values)
        values.reshape(len(agents) * repeat_count, -1)[:, -buffer_dim:] = 0
    if not has_blocks:
        return agents, values.reshape(len(agents), -1)
    indices = concatenate_ranges(compute_offsets(dims)[agents], dims[agents])
    if repeat_count == 1:
        return indices, values[:, None]
    by_agent = np.split(values, compute_offsets(dims[agents] * repeat_count)[1:-1])
    return indices, np.concatenate([part.reshape(repeat_count, -1).T for part in by_agent])
