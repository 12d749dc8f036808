"""The `Source` interface of `problem.data` and `problem.test`, with its single-file and array kinds."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike, fspath
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Discriminator, ModelWrapValidatorHandler, Tag, model_validator

from qnet.core.arrays import Array
from qnet.core.kinds import Kind
from qnet.files.arrays import ArraySource, get_table_source, read_array, read_bare_numbers
from qnet.files.in_memory import InMemorySource
from qnet.files.table_source import FileOrFrame, TableLayout, TableSource
from qnet.problems.base import ProblemContext
from qnet.problems.data.examples import Examples, ReadOptions
from qnet.problems.data.readers import Format, build_examples, infer_format, read_data_file, read_idx

AGENT_PLACEHOLDER = "{agent}"


def _has_text(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, str) for item in value)


LabelSource = Annotated[
    Annotated[list[str], Tag("text")] | Annotated[ArraySource, Tag("array")],
    Discriminator(lambda value: "text" if _has_text(value) else "array"),
]


class Source(Kind):
    family: ClassVar[str] = "dataset"
    builtin: ClassVar[dict[str, str]] = {
        "arrays": "qnet.problems.data.sources:Arrays",
        "digits": "qnet.problems.data.datasets:Digits",
        "fashion-mnist": "qnet.problems.data.datasets:FashionMnist",
        "file": "qnet.problems.data.sources:File",
        "files": "qnet.problems.data.agent_files:AgentFiles",
        "gaussian-toy": "qnet.problems.data.datasets:GaussianToy",
        "logistic-toy": "qnet.problems.data.datasets:LogisticToy",
        "mnist": "qnet.problems.data.datasets:Mnist",
    }

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str | None:
        if "file" in keys:
            return "files" if AGENT_PLACEHOLDER in str(keys["file"]) else "file"
        return "arrays" if "x" in keys else None

    @model_validator(mode="wrap")
    @classmethod
    def _accept_shorthand(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Accept a DataFrame, an array or a path. A string without a dot, a slash or {agent} names a kind."""
        if hasattr(value, "iloc") or isinstance(value, InMemorySource):
            return validate({"file": value})
        if isinstance(value, np.ndarray):
            return validate({"x": value})
        is_path = isinstance(value, PathLike) or (isinstance(value, str) and set(value) & set("./{"))
        return validate({"file": fspath(value)} if is_path else value)

    def read_examples(self, options: ReadOptions, context: ProblemContext) -> Examples:
        """Read the training examples."""
        raise NotImplementedError

    def read_test_set(self, options: ReadOptions) -> Examples | None:
        """Read the data set's own test examples, if it has any."""
        return None


class File(Source, TableLayout):
    """One file with all rows."""

    kind: str = "file"
    file: FileOrFrame
    """CSV, TSV, Parquet, NPZ, IDX or LIBSVM."""
    format: Format | None = None
    """The file format. By default it is inferred from the file name."""

    def read_examples(self, options: ReadOptions, context: ProblemContext) -> Examples:
        return read_data_file(self.describe_table(self.file), self.format, options)


class Arrays(Source):
    """Separate arrays of features, targets and agents: each inline, or a table, a .npy or an IDX file."""

    kind: str = "arrays"
    x: ArraySource
    """The features, one row per example."""
    y: ArraySource | None = None
    """Each row's target."""
    agent: LabelSource | None = None
    """Each row's agent label."""

    def read_examples(self, options: ReadOptions, context: ProblemContext) -> Examples:
        features, origin = self._read_features(options), self.x if isinstance(self.x, str) else "problem.data"
        y = self._read_column("y", len(features), options) if options.target_type else None
        agent = features.agent if self.agent is None else self._read_column("agent", len(features), options)
        validated = build_examples(origin, options, features.x, y, agent)
        examples = replace(features, origin=origin, x=validated.x, y=validated.y, agent=validated.agent)
        return examples.drop_incomplete_rows() if options.drop_missing else examples

    def _read_features(self, options: ReadOptions) -> Examples:
        if (table := _get_table(self.x)) is None:
            return Examples("", np.atleast_1d(_read_source(self.x, "x", options)))
        if not (options.columns or options.categories) and (x := read_bare_numbers(table)) is not None:
            return Examples("", x)
        from qnet.problems.data.tables import read_table_examples

        # The length of a `y` that is not a table resolves whether the first row of `x` is a header.
        has_row_count = self.y is not None and _get_table(self.y) is None
        row_counts = np.shape(_read_source(self.y, "y", options))[:1] if has_row_count else ()
        options = replace(options, target_type=None, agents=options.agents if self.agent is None else None)
        if table.agent_column is not None:
            options = replace(options, agent_column=table.agent_column)
        return read_table_examples(table, options, row_counts)

    def _read_column(self, name: str, row_count: int, options: ReadOptions) -> Array | None:
        def read_column(table: TableSource) -> Array:
            from qnet.problems.data.tables import read_single_column

            return read_single_column(table, row_count, name, options)

        if (source := getattr(self, name)) is None or _has_text(source):
            return None if source is None else np.array(source)
        if (name == "agent" or options.target_type == "classes") and (table := _get_table(source)):
            return read_column(table)  # labels are read as text, even if all are numeric
        return _read_source(source, name, options, read_columns=read_column)


def _is_idx(source: object) -> bool:
    return isinstance(source, str) and infer_format(source) == "idx"


def _get_table(source: ArraySource) -> TableSource | None:
    return None if _is_idx(source) else get_table_source(source)


def _read_source(source: Any, name: str, options: ReadOptions, **keywords: Any) -> Array:
    if _is_idx(source):
        return read_idx(source)
    return read_array(source, f"problem.data.{name}", allow_missing=options.drop_missing, **keywords)
