"""In-memory examples (rows of data), the options for reading them, and inference of their classes."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from qnet.core.arrays import Array, Bools, Ints
from qnet.core.errors import InputError
from qnet.files.labels import check_spelling, parse_class

MAX_CLASSES = 10_000
MAX_CELLS = 10**9  # rows × features
DROP_REMEDY = ", or set problem.drop_missing: true"


@dataclass(frozen=True)
class ReadOptions:
    """The problem's settings for reading a data file. Fields without a comment are keys of `problem`."""

    target_type: Literal["numbers", "classes"] | None = None  # None if no target is read from this file
    target: str | None = None
    classes: tuple[str, ...] = ()
    columns: list[str] | None = None
    features: int | None = None
    expected_columns: list[str] | None = None  # the first file's features, which later files must match
    is_first_file: bool = True  # only the first file's categories are inferred
    has_target: bool = False  # whether the problem has a target, even if it is read from another file
    categories: dict[str, list[str]] = field(default_factory=dict)
    drop_missing: bool = False
    agent_column: str | Literal[False] | None = None
    agents: list[str] | None = None  # the graph's labels, if the file's rows are assigned to agents
    infers_agents: bool = False  # whether a column not named `agent` may be inferred as the agent column


@dataclass(frozen=True)
class Examples:
    origin: str  # the name of the file or data set, for error messages
    x: Array  # rows × features, in the stored dtype
    y: Array | None = None  # targets, as numbers or text
    agent: Array | None = None  # each row's agent label
    columns: list[str] | None = None  # feature names, if any
    scale: float = 1.0  # converts the stored `x` to feature values
    is_encoded: bool = False  # whether `y` is in the model's form: floats, or class indices
    agent_column: str | None = None
    categories: dict[str, list[str]] = field(default_factory=dict)  # of the text columns among `columns`
    row_indices: Ints | None = None  # each row's index in the source, if rows were selected
    dropped_row_count: int = 0  # rows dropped because of missing values

    def __len__(self) -> int:
        return len(self.x)

    def select_rows(self, indices: Ints) -> Examples:
        y, agent = (None if values is None else values[indices] for values in (self.y, self.agent))
        row_indices = indices if self.row_indices is None else self.row_indices[indices]
        return replace(self, x=self.x[indices], y=y, agent=agent, row_indices=row_indices)

    def drop_incomplete_rows(self) -> Examples:
        is_incomplete = is_missing(self.x).any(axis=1)
        for values in (self.y, self.agent):
            is_incomplete |= values is not None and is_missing(values)
        complete = self.select_rows(np.flatnonzero(~is_incomplete))
        return replace(complete, dropped_row_count=len(self) - len(complete))


def is_missing(values: Array) -> Bools:
    return values == "" if values.dtype.kind == "U" else np.isnan(values)


def check_size(row_count: int, feature_count: int, origin: str) -> None:
    if row_count * feature_count > MAX_CELLS:
        raise InputError(
            f"{origin}: {row_count:,} rows of {feature_count:,} features exceed the limit of {MAX_CELLS:,} "
            "values; reduce the data, or use one file per agent"
        )


def infer_classes(examples: Examples) -> list[str]:
    """Return the distinct labels in `examples.y`: sorted numbers, then sorted text.

    >>> infer_classes(Examples("pets.csv", np.zeros((4, 1)), np.array(["dog", "10", "2.0", "cat"])))
    ['2', '10', 'cat', 'dog']
    """
    labels = set() if examples.y is None else set(map(parse_class, np.unique(examples.y)))
    numbers = sorted(label for label in labels if isinstance(label, float))
    if len(labels) > MAX_CLASSES or not all(number.is_integer() for number in numbers):
        raise InputError(
            f"{examples.origin}: cannot infer classes from a target with non-integer values or over "
            f"{MAX_CLASSES:,} labels; check problem.target, set problem.classes, or use least-squares"
        )
    words = sorted(label for label in labels if isinstance(label, str))
    check_spelling(words, examples.origin, "class", "problem.classes")
    return [str(int(number)) for number in numbers] + words


def shuffle_within_groups(groups: Ints, rng: np.random.Generator) -> Ints:
    """Return each row's index in a random permutation of the rows with the same value in `groups`."""
    order = rng.permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    indices = np.empty_like(order)
    indices[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return indices
