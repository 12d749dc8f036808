"""Array types, and ragged arrays stored as one flat array with offsets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Keys = NDArray[np.uint64]


def compute_offsets(sizes: ArrayLike) -> Ints:
    """The offset of each part when parts of these sizes are concatenated, followed by the total."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def concatenate_ranges(begins: Ints, sizes: Ints) -> Ints:
    """The ranges ``begin .. begin + size``, concatenated."""
    starts = compute_offsets(sizes)
    return np.arange(starts[-1]) + np.repeat(begins - starts[:-1], sizes)


@dataclass(frozen=True)
class Ragged:
    """Parts of unequal length: part k is ``values[starts[k]:starts[k + 1]]``."""

    values: Array
    starts: Ints

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    def get_part(self, index: int) -> Array:
        return self.values[self.starts[index] : self.starts[index + 1]]

    def take(self, indices: Ints) -> Ragged:
        """The parts at `indices`, in this order. Consecutive ones are not copied."""
        sizes = self.sizes[indices]
        if len(indices) and (np.diff(indices) == 1).all():
            values = self.values[self.starts[indices[0]] : self.starts[indices[-1] + 1]]
        else:
            values = self.values[concatenate_ranges(self.starts[indices], sizes)]
        return Ragged(values, compute_offsets(sizes))
