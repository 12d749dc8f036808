"""Count sketches: linear maps of all estimates to a few numbers, which roughly preserve distances.

A component's bucket and sign depend on its agent and repeat and not on its rank, so the ranks' sketches add
up to that of the whole network. With at most `BUCKET_COUNT` components in all, distances are exact.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np

from qnet.comm.world import World
from qnet.core.arrays import Floats, Ints, Keys, compute_offsets
from qnet.core.jit import bind_kernel, kernel
from qnet.core.randomness import fold_key
from qnet.core.rows import Rows
from qnet.storage.records import RecordReader
from qnet.storage.run_directory import RunDirectory

BUCKET_COUNT = 64  # one hash gives a sign for each


def bind_sketch(rows: Rows, estimate: Floats, dims: Ints, repeat_count: int) -> Callable[[], Floats]:
    """Return a function that sketches `estimate`. `dims` and `repeat_count` are the whole run's."""
    positions = compute_offsets(dims)[rows.agents, None] * repeat_count + np.outer(rows.dims, rows.repeats)
    sums, first_buckets = np.zeros(2 * BUCKET_COUNT), positions.ravel() % BUCKET_COUNT
    write_sums = bind_kernel(
        _write_sums, estimate, rows.starts, first_buckets, rows.derive_keys("sketch"), sums
    )

    def compute_sketch() -> Floats:
        write_sums()
        return sums[:BUCKET_COUNT] + sums[BUCKET_COUNT:]

    return compute_sketch


def gather_stored_sketches(
    world: World, directory: RunDirectory, manages_directory: bool, iterations: Collection[int]
) -> dict[int, Floats]:
    """The sketches of earlier attempts at `iterations`, summed over the ranks' ledgers on all hosts."""

    def read_sketches() -> list[list]:
        entries = []
        for path in directory.list_ledgers():
            records = iter(RecordReader(path))
            if header := next(records, None):
                entries += [
                    [
                        header["attempt"],
                        header["ranks"],
                        record["iteration"],
                        header["rank"],
                        record["values"],
                    ]
                    for record in records
                    if record["record"] == "sketch" and record["iteration"] in iterations
                ]
        return entries

    parts: dict[tuple[int, int, int], dict[int, Floats]] = defaultdict(dict)
    for entries in world.allgather_values(world.run_collectively(read_sketches, only=manages_directory)):
        for attempt, rank_count, iteration, rank, values in entries or ():
            parts[attempt, rank_count, iteration][rank] = values
    return {  # the latest attempt in which all ranks reached an iteration takes precedence
        iteration: np.sum(list(by_rank.values()), axis=0)
        for (_, rank_count, iteration), by_rank in sorted(parts.items())
        if len(by_rank) == rank_count
    }


@kernel
def _write_sums(w: Floats, starts: Ints, first_buckets: Ints, keys: Keys, sums: Floats) -> None:
    for bucket in range(len(sums)):
        sums[bucket] = 0.0
    for row in range(len(keys)):
        buckets, end = sums[first_buckets[row] :], starts[row + 1]
        for start in range(starts[row], end, BUCKET_COUNT):
            signs, values = fold_key(keys[row], start - starts[row]), w[start:end]
            for j in range(min(BUCKET_COUNT, end - start)):
                buckets[j] += values[j] if (signs >> np.uint64(j)) & np.uint64(1) else -values[j]
