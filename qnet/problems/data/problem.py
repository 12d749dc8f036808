"""Base classes of problems that read data: their keys, and the pipeline from a source to agents' rows."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from qnet.core.arrays import Array, Floats, Ints, Ragged, compute_offsets
from qnet.core.errors import InputError
from qnet.core.kinds import Count, NonNegative, NonNegativeInt, Positive
from qnet.files.table_source import AgentColumn
from qnet.problems.base import GradientNoise, Problem, ProblemContext, Task
from qnet.problems.data.agent_files import AgentFiles
from qnet.problems.data.examples import Examples, ReadOptions, shuffle_within_groups
from qnet.problems.data.sources import Source
from qnet.problems.data.splits import Split, partition_rows
from qnet.problems.minibatch import compute_batch_sizes
from qnet.problems.texts import pack_texts, unpack_texts


def _parse_names(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    names = [str(name) for name in (value if isinstance(value, list | tuple) else [value])]
    if len(set(names)) < len(names):
        raise ValueError("the list contains a duplicate name; list each name once")
    return names


def _parse_batch(value: Any) -> int | float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not 0 < value < 2**62:
        raise ValueError("expected a positive number of rows, or a fraction below 1; omit it to use all rows")
    if value > 1 and not float(value).is_integer():
        raise ValueError(f"a number of rows must be an integer, not {value}")
    return float(value) if value < 1 else int(value)


Names = Annotated[list[str], Field(min_length=1), BeforeValidator(_parse_names)]
Weighting = Literal["rows", "agents"]
_ASSUMED_ROW_COUNT = 1000  # in an agent's own file, for an estimate of time


class DataReadingProblem(Problem):
    """Its `Task.owned` has the examples `x` (and `y`), or the `files` that `load_agent_data` reads later."""

    has_rows = True
    dtype: ClassVar[str] = "float64"
    single_file_keys: ClassVar[tuple[str, ...]] = ("split", "rows")  # invalid with one file per agent

    data: Source | None = None
    """A file, a path that contains {agent}, `{x: …, y: …}`, or a name such as `digits`."""
    columns: Names | None = None
    """A table's feature columns. The default is all except the agent column and the target."""
    agent_column: AgentColumn | None = None
    """The column with each row's agent label, or false. By default `agent`, `station` or a similar one."""
    drop_missing: bool | None = None
    """Whether rows with a missing value are dropped. By default they are an error."""
    features: Count | None = None
    """The number of features, if it cannot be inferred from agent 0's file."""
    scale: Positive = 1.0
    """Multiplies every feature."""
    split: Split | None = None
    """Assigns rows to agents: `agent` (the default with an agent column), `iid`, `label` or `dirichlet`."""
    rows: Count | None = None
    """The maximum number of training rows. The sample is stratified by agent and class."""
    seed: NonNegativeInt = 0
    """The seed of the problem's own randomness, such as the split, independent of `run.seed`."""
    weighting: Weighting = "rows"
    """`rows` minimises the cost of the pooled data. With `agents`, each agent counts equally."""

    @model_validator(mode="after")
    def _validate_single_file_keys(self) -> Self:
        for key in self.single_file_keys:
            if getattr(self, key) and isinstance(self.data, AgentFiles):
                raise ValueError(f"'{key}' requires all rows in one file, not one file per agent; remove it")
        return self

    def prepare_task(self, context: ProblemContext) -> Task:
        """Prepare a problem without targets, whose dimension is the number of features."""
        examples = self._read_examples(context)
        shared = self._describe_schema(examples)
        owned = self._distribute_examples(self._split_stratified(examples)[0], shared, context)
        return Task(context.resolve_dims(shared["features"], "problem.data"), owned, shared)

    @property
    def is_weighted_by_rows(self) -> bool:
        return self.weighting == "rows" and self.data is not None

    def compute_agent_weights(self, sizes: Ints) -> Floats:
        """Return the weight of each J_k, given all agents' row counts. Agents without rows have weight 0."""
        weights = sizes if self.is_weighted_by_rows else np.minimum(sizes, 1)
        return weights * np.count_nonzero(sizes) / max(int(weights.sum()), 1)

    def load_agent_data(self, task: Task) -> dict[str, Ragged]:
        """Return `x` (and `y`) of the task's agents. With one file per agent, this reads their files."""
        if not isinstance(self.data, AgentFiles):
            return task.owned
        options, empty = self._build_schema_options(task.shared), np.empty((0, task.shared["features"]))
        parts, sizes = [self._build_arrays(Examples("", empty), task.shared)], []
        for paths in unpack_texts(task.owned["files"]):
            contents = [self.data.read_file(path, options) for path in paths]
            parts += [self._build_arrays(examples, task.shared) for examples in contents]
            sizes.append(sum(map(len, contents)))
        starts = compute_offsets(sizes)
        return {name: Ragged(np.concatenate([part[name] for part in parts]), starts) for name in parts[0]}

    def reject_unused_files(self, context: ProblemContext, named_files: list[str]) -> None:
        if isinstance(self.data, AgentFiles):
            self.data.reject_unused(context, named_files, self._build_read_options())

    def fill_inferred_keys(self, task: Task) -> Self:
        name = task.shared.get("agent_column")
        return self if name is None or name.lower() == "agent" else self.fill_defaults(agent_column=name)

    def compute_private_checksums(self, task: Task) -> Ints:
        if not isinstance(self.data, AgentFiles):
            return super().compute_private_checksums(task)
        files = unpack_texts(task.owned["files"])
        return np.array([sum(zlib.crc32(Path(p).read_bytes()) for p in paths) for paths in files], np.int64)

    def _build_read_options(self) -> ReadOptions:
        options = ReadOptions(columns=self.columns, features=self.features, agent_column=self.agent_column)
        return replace(options, drop_missing=bool(self.drop_missing))

    def _build_schema_options(self, schema: dict[str, Any]) -> ReadOptions:
        """Build the options for reading a further file, which must match the first file's `schema`."""
        return replace(
            self._build_read_options(),
            is_first_file=False,
            features=schema["features"],
            expected_columns=schema["columns"],
            categories=schema["categories"],
            agent_column=schema["agent_column"] if self.agent_column is None else self.agent_column,
        )

    def _describe_schema(self, examples: Examples) -> dict[str, Any]:
        """Return the entries of `Task.shared` that describe the first file, which all others must match."""
        if not examples.x.shape[1]:
            if isinstance(self.data, AgentFiles) and not len(examples):
                remedy = "set problem.columns (for tables) or problem.features"
                raise InputError(f"{examples.origin}: agent 0 has no file to infer features from; {remedy}")
            raise InputError(f"{examples.origin}: there is no feature column; add one")
        return {
            "features": self.features or examples.x.shape[1],
            "columns": examples.columns,
            "categories": examples.categories,
            "agent_column": examples.agent_column,
            "dropped_row_count": examples.dropped_row_count,
        }

    def _read_examples(self, context: ProblemContext) -> Examples:
        assert self.data is not None
        infers_agents, labels = self.split is None or self.split.kind == "agent", context.graph.labels
        options = replace(self._build_read_options(), agents=labels, infers_agents=infers_agents)
        examples = self.data.read_examples(options, context)
        if isinstance(self.data, AgentFiles):
            return examples
        if not len(examples):
            detail = " without a missing value" if examples.dropped_row_count else ""
            raise InputError(f"{examples.origin} has no rows{detail}")
        if self.agent_column and examples.agent is None:
            raise InputError(f"problem.agent_column: {examples.origin} has no named columns; remove the key")
        return examples

    def _split_stratified(self, examples: Examples, *sizes: int) -> list[Examples]:
        """Return the training set, then one disjoint subset per size, all stratified by agent and class."""
        if not any(sizes) and self.rows is None:
            return [examples] + [examples.select_rows(np.arange(0))] * len(sizes)
        rng, strata = np.random.default_rng([self.seed, 2]), np.zeros(len(examples), np.int64)
        for labels in (examples.agent, examples.y):
            if labels is not None and (labels is examples.agent or labels.dtype.kind != "f"):
                distinct, codes = np.unique(labels, return_inverse=True)
                strata = np.unique(strata * len(distinct) + codes, return_inverse=True)[1]
        positions = shuffle_within_groups(strata, rng) + rng.random(len(strata))
        quantiles = positions / np.bincount(strata)[strata]
        *subsets, train = np.split(np.argsort(quantiles), np.cumsum(sizes, dtype=np.int64))
        return [examples.select_rows(np.sort(indices)) for indices in (train[: self.rows], *subsets)]

    def _distribute_examples(
        self, examples: Examples, shared: dict[str, Any], context: ProblemContext
    ) -> dict[str, Ragged]:
        """Build `Task.owned`: each agent's examples, or the paths of its files."""
        if isinstance(self.data, AgentFiles):
            return {"files": pack_texts(self.data.list_paths(context))}
        indices = partition_rows(examples, self.split, context, self.seed)
        arrays = self._build_arrays(examples.select_rows(indices.values), shared)
        return {name: Ragged(values, indices.starts) for name, values in arrays.items()}

    def _build_arrays(self, examples: Examples, shared: dict[str, Any]) -> dict[str, Array]:
        return {"x": self._build_inputs(examples, shared["features"])}

    def _build_inputs(self, examples: Examples, feature_count: int, intercept: bool = False) -> Floats:
        """Return the scaled features as `dtype`, followed by a column of ones if `intercept` is set."""
        if examples.x.shape[1] != feature_count:
            cause = f"{examples.origin} has {examples.x.shape[1]} features where {feature_count} are expected"
            raise InputError(f"{cause}; use the same number in all files and in problem.features")
        x = np.ones((len(examples), feature_count + intercept), self.dtype)
        np.multiply(examples.x, self.scale * examples.scale, out=x[:, :feature_count], dtype=x.dtype)
        return x


class DataProblem(DataReadingProblem):
    """A problem whose costs are `DataCosts`, which the samplers require."""

    data: Source
    """A file, a path that contains {agent}, `{x: …, y: …}`, or a name such as `digits`."""
    batch: Annotated[int | float, BeforeValidator(_parse_batch)] | None = None
    """The minibatch size, sampled with replacement; below 1, a fraction of the agent's rows. Default: all."""
    prior_precision: NonNegative = 0.0
    """For samplers only: the prior is N(0, I / prior_precision), or flat if this is 0."""

    def get_gradient_noise(self, task: Task) -> GradientNoise:
        return "finite" if self.batch else "none"

    def estimate_work(self, task: Task) -> float:
        sizes = self.count_rows(task)
        sizes = np.full(len(task.dims), _ASSUMED_ROW_COUNT) if sizes is None else sizes
        return float(compute_batch_sizes(self.batch, sizes) @ (task.dims / 2 + 20)) * (3 if self.batch else 1)

    def count_rows(self, task: Task) -> Ints | None:
        """Return each agent's row count; None with one file per agent, which only its rank reads."""
        return task.owned["x"].sizes if "x" in task.owned else None
