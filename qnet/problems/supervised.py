"""Base classes of linear models and neural networks: targets, test sets, losses and accuracies."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from qnet.core.arrays import Array, Bools, Floats, Ints
from qnet.core.errors import InputError
from qnet.core.kinds import NonNegative, NonNegativeInt
from qnet.core.rows import Rows
from qnet.files.labels import find_classes, match_labels
from qnet.problems.base import DataCosts, GradientFn, ProblemContext, Task
from qnet.problems.data.agent_files import AgentFiles
from qnet.problems.data.examples import MAX_CLASSES, Examples, ReadOptions, infer_classes
from qnet.problems.data.problem import DataProblem, Names
from qnet.problems.data.sources import Source
from qnet.problems.minibatch import Batches, build_batch_layout, compute_batch_sizes

_MAX_SCORING_MULTIPLICATIONS = 3e10  # in `compute_scores`; one or two seconds
Classes = Annotated[
    Annotated[int, Field(ge=2, le=MAX_CLASSES), Tag("int")] | Annotated[Names, Tag("list")],
    Discriminator(lambda value: "int" if isinstance(value, int) else "list"),
]


class Model:
    """Evaluates parameter vectors `w` on examples (`x`, `y`). It stores neither."""

    dim: int
    buffer_dim = 0  # see `Task.buffer_dim`

    def write_initial_point(self, w: Floats, rows: Rows) -> None:
        """Write the initial point of `rows` into the zero-filled `w`."""

    def bind_gradient(self, w: Floats, out: Floats, data: Batches, ridge: float, full: bool) -> GradientFn:
        """Return a function of the iteration that writes the gradient at each w[i] into out[i]."""
        raise NotImplementedError

    def evaluate_spans(self, w: Floats, x: Floats, y: Array, spans: Ints) -> Floats:
        """Return each w[i]'s (mean loss, correct predictions) on the examples spans[i] = (offset, size)."""
        raise NotImplementedError

    def predict_probabilities(self, w: Floats, x: Floats) -> Floats:
        raise NotImplementedError

    def compute_soft_gradient(self, w: Floats, x: Floats, probabilities: Floats) -> Floats:
        raise NotImplementedError

    def compute_metrics(self, w: Floats, x: Floats, y: Array, prefix: str) -> dict[str, Floats]:
        """Return each vector's mean loss on all examples and, if `y` contains classes, its accuracy."""
        loss, correct_counts = self.evaluate_spans(w, x, y, np.tile([0, len(x)], (len(w), 1))).T
        accuracy = {f"{prefix}accuracy": correct_counts / len(x)} if y.dtype.kind == "i" else {}
        return {f"{prefix}loss": loss} | accuracy


class Supervised(DataProblem):
    """J_k = the mean loss over agent k's rows + (ridge/2)‖w‖²."""

    single_file_keys: ClassVar[tuple[str, ...]] = ("split", "rows", "holdout", "unlabelled")

    target: str | None = None
    """A table's target column. The default is the one named y, label, target or class."""
    classes: Classes | None = None
    """The class labels in order, or a count n for labels 0 to n − 1. By default those in `data`, sorted."""
    categories: dict[str, list[str]] | None = None
    """Each text column's values, for one-hot encoding. By default, or if [], those in `data`."""
    ridge: NonNegative = 0.0
    """Adds (ridge/2)‖w‖² to the cost of each agent that has rows."""
    test: Source | None = None
    """The test set, in any form that `data` accepts except one file per agent."""
    holdout: Annotated[NonNegative, Field(lt=1)] | None = None
    """The fraction of `data` to use as the test set instead. 0 also disables a data set's own test set."""
    unlabelled: NonNegativeInt = 0
    """The number of rows of `data` reserved as unlabelled inputs, for distillation on a server."""

    @model_validator(mode="after")
    def _validate_test_and_classes(self) -> Self:
        if self.test is not None and self.holdout:
            raise ValueError("specify 'test' or 'holdout', not both")
        if isinstance(self.test, AgentFiles):
            raise ValueError("'test' must be one file for all agents; remove {agent} from its path")
        if not self.is_classifier and self.classes is not None:
            raise ValueError("'classes' does not apply to a squared loss; remove it")
        if self.is_classifier and self.classes is None and isinstance(self.data, AgentFiles):
            remedy = "specify 'classes' as a list, or as a count n for the labels 0 to n − 1"
            raise ValueError(f"with one file per agent, no rank reads all labels; {remedy}")
        return self

    @property
    def is_classifier(self) -> bool:
        raise NotImplementedError

    def build_model(self, shared: dict[str, Any]) -> Model:
        raise NotImplementedError

    def prepare_task(self, context: ProblemContext) -> Task:
        examples = self._read_examples(context)
        test = self._read_test_set(examples, context)
        shared = self._describe_schema(examples if examples.x.shape[1] or test is None else test)
        shared["classes"] = self._resolve_classes(examples) if self.is_classifier else None
        shared["pooled"] = context.holders == "pooled"
        holdout_count = max(1, round(self.holdout * len(examples))) if self.holdout else 0
        if 0 < (count := len(examples)) <= holdout_count + self.unlabelled:
            raise InputError(f"problem.holdout and problem.unlabelled reserve all {count} rows; reduce them")
        examples = self._encode_targets(examples, shared)
        train, holdout, unlabelled = self._split_stratified(examples, holdout_count, self.unlabelled)
        if test is not None or holdout_count:
            arrays = self._build_arrays(holdout if test is None else test, shared)
            shared |= {"test_x": arrays["x"], "test_y": arrays["y"]}
        shared["unlabelled"] = self._build_arrays(unlabelled, shared)["x"] if self.unlabelled else None
        model = self.build_model(shared)
        dims = context.resolve_dims(model.dim, "problem.data")
        task = Task(dims, self._distribute_examples(train, shared, context), shared, self.dtype)
        return self._complete_task(task, model, context)

    def build_costs(self, task: Task, rows: Rows) -> DataCosts:
        return ModelCosts(self, task, rows)

    def compute_scores(self, task: Task, estimates: Floats) -> dict[str, float]:
        model, shared = self.build_model(task.shared), task.shared
        vectors = np.reshape(estimates[:, 0] if shared["pooled"] else estimates, (-1, model.dim))
        datasets = {"": (task.owned["x"].values, task.owned["y"].values)} if "x" in task.owned else {}
        if "test_x" in shared:
            datasets["test_"] = shared["test_x"], shared["test_y"]
        cost_per_vector = sum(len(x) for x, _ in datasets.values()) * (model.dim + 500)
        max_vectors, scores = max(10, int(_MAX_SCORING_MULTIPLICATIONS / max(cost_per_vector, 1))), {}
        if datasets and len(vectors) > max_vectors:
            vectors = vectors[np.random.default_rng(0).choice(len(vectors), max_vectors, replace=False)]
            scores["scored_estimates"] = float(max_vectors)
        vectors = np.ascontiguousarray(vectors, task.dtype)
        for prefix, (x, y) in datasets.items():
            for name, values in model.compute_metrics(vectors, x, y, prefix).items():
                scores[name] = float(values.mean())
        if "loss" in scores:
            scores["loss"] += float(_compute_penalties(self.ridge, model, vectors).mean())
        return scores

    def get_test_labels(self, task: Task) -> Ints | None:
        """Return each test example's index in `task.shared["classes"]`; None without classes or test set."""
        return task.shared.get("test_y") if self.is_classifier else None

    def predict_probabilities(self, task: Task, draws: Floats) -> Floats:
        """Return class probabilities (test examples × classes), averaged over `draws` (… × dim)."""
        if self.get_test_labels(task) is None:
            raise InputError("predictions need classes and a test set; set problem.test or problem.holdout")
        model, x, total = self.build_model(task.shared), task.shared["test_x"], np.zeros(())
        indices = list(np.ndindex(draws.shape[:-1]))
        for index in indices:  # one draw at a time, because `draws` may be memory-mapped
            total = total + model.predict_probabilities(np.array(draws[index], task.dtype), x)
        return total / len(indices)

    def _complete_task(self, task: Task, model: Any, context: ProblemContext) -> Task:
        """Validate `task` against the result of `build_model`, and add what the ranks need to know of it."""
        return task

    def _build_read_options(self) -> ReadOptions:
        classes = tuple(self.classes) if isinstance(self.classes, list) else ()
        target_type: Any = "classes" if self.is_classifier else "numbers"
        options = replace(super()._build_read_options(), target_type=target_type, target=self.target)
        return replace(options, has_target=True, classes=classes, categories=self.categories or {})

    def _read_test_set(self, train: Examples, context: ProblemContext) -> Examples | None:
        options = self._build_read_options()
        if train.x.shape[1]:
            schema = self._describe_schema(train) | {"features": train.x.shape[1]}
            options = self._build_schema_options(schema)
        if self.test is None:
            return self.data.read_test_set(options) if self.holdout is None else None
        if not len(test := self.test.read_examples(options, context)):
            raise InputError(f"problem.test: {test.origin} has no rows")
        return test

    def _resolve_classes(self, examples: Examples) -> list[str]:
        listed = list(map(str, range(self.classes))) if isinstance(self.classes, int) else self.classes
        names, origin = listed or infer_classes(examples), examples.origin
        if len(names) < 2:
            raise InputError(f"{origin} has only the class '{names[0]}'; list all classes in problem.classes")
        return names

    def _encode_targets(self, examples: Examples, shared: dict[str, Any]) -> Examples:
        """Convert the targets to floats or, for a classifier, to indices into `shared["classes"]`."""
        if examples.is_encoded:
            return examples
        y = np.empty(0) if examples.y is None else examples.y
        if not self.is_classifier:
            return replace(examples, y=y.astype(self.dtype), is_encoded=True)
        classes, description = shared["classes"], "classes" if self.classes else "classes in problem.data"
        remedy = "use the same labels in all files, or list all classes in problem.classes"
        y = match_labels(y, classes, examples.origin, remedy, description, find_classes, examples.row_indices)
        return replace(examples, y=y, is_encoded=True)

    def _build_arrays(self, examples: Examples, shared: dict[str, Any]) -> dict[str, Any]:
        return super()._build_arrays(examples, shared) | {"y": self._encode_targets(examples, shared).y}


def _compute_penalties(ridge: float, model: Model, vectors: Floats) -> Floats:
    """Return (ridge/2)‖w‖² for the parameters w in each row of `vectors`.

    Summing in chunks of columns avoids a copy of a large model, and makes each sum independent of other rows.
    """
    squared_norms, vectors = np.zeros(len(vectors)), vectors[:, : model.dim - model.buffer_dim]
    for j in range(0, vectors.shape[1] if ridge else 0, 4096):
        squared_norms += np.square(vectors[:, j : j + 4096], dtype=float).sum(axis=1)
    return ridge / 2 * squared_norms


class ModelCosts(DataCosts):
    def __init__(self, problem: Supervised, task: Task, rows: Rows) -> None:
        self._model, data = problem.build_model(task.shared), problem.load_agent_data(task)
        self.rows, self.ridge, self.shared = rows, float(problem.ridge), task.shared
        self.x, self.y, self.sizes = data["x"].values, data["y"].values, data["x"].sizes
        self.batches, self.starts = compute_batch_sizes(problem.batch, self.sizes), data["x"].starts
        self.unlabelled = self.x[:0] if task.shared["unlabelled"] is None else task.shared["unlabelled"]
        self._spans = build_batch_layout(rows, self.starts, self.sizes)[:, :2]

    def view_2d(self, flat: Floats) -> Floats:
        return flat.reshape(len(self.rows), self._model.dim)

    def write_initial_point(self, w: Floats) -> None:
        self._model.write_initial_point(w, self.rows)

    def _build_batches(self, full: bool, active: Bools) -> Batches:
        layout = build_batch_layout(self.rows, self.starts, self.sizes if full else self.batches)
        return self.x, self.y, layout, self.rows.derive_keys("batch"), active

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        data = self._build_batches(full, active)
        return self._model.bind_gradient(self.view_2d(w), self.view_2d(out), data, self.ridge, full)

    def compute_losses(self, w: Floats) -> Floats:
        means = self._model.evaluate_spans(self.view_2d(w), self.x, self.y, self._spans)[:, 0]
        return means + _compute_penalties(self.ridge, self._model, self.view_2d(w)) * (self._spans[:, 1] > 0)

    def compute_metrics(self, w: Floats) -> dict[str, Floats]:
        metrics = super().compute_metrics(w)
        if (test_x := self.shared.get("test_x")) is not None:
            metrics |= self._model.compute_metrics(self.view_2d(w), test_x, self.shared["test_y"], "test_")
        return metrics

    def predict_probabilities(self, w: Floats, x: Floats) -> Floats:
        return self._model.predict_probabilities(w, x)

    def compute_soft_gradient(self, w: Floats, x: Floats, probabilities: Floats) -> Floats:
        return self._model.compute_soft_gradient(w, x, probabilities)
