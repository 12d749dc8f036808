"""`problem: custom`, a user-defined cost: any Python object with a `gradient` function."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from qnet.core.arrays import Bools, Floats, Ragged
from qnet.core.errors import InputError
from qnet.core.global_generators import DrawDetector, has_drawn_since, preserve_generators, seed_generators
from qnet.core.kinds import Count
from qnet.core.memory import check_memory
from qnet.core.randomness import STRIDE, derive_keys
from qnet.core.rows import Rows
from qnet.network.constraint import Constraint
from qnet.problems.base import (
    Costs,
    GradientFn,
    GradientNoise,
    Preconditioner,
    Problem,
    ProblemContext,
    Task,
    Theory,
)
from qnet.problems.gradient_snapshot import SNAPSHOT_ITERATIONS, GradientSnapshot
from qnet.problems.texts import pack_texts, unpack_texts
from qnet.problems.user_code import KeywordCaller, Options, Reference, call_factory, load_reference


class Custom(Problem):
    """The cost object has `gradient`, and optionally `dim`, `loss`, `initial`, `optimum` and `curvature`.

    Its functions receive arguments by parameter name: `gradient` any of w, agent, label, rng, iteration
    and full; `loss` any of w, agent and label; `initial` any of agent, label and rng.
    """

    kind: str = "custom"
    factory: Reference = None
    """`module:name` of the cost object, or of a function or class that creates it and may take `agents`."""
    options: Options = Field(default_factory=dict)
    """Keyword arguments for the factory."""
    gradient: Reference = None
    """`module:name` of a gradient function, instead of a factory."""
    dim: Count | list[Count] | None = None
    """The dimension, or one per agent. Required unless the cost object or the subspace defines it."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.factory is None) == (self.gradient is None):
            raise ValueError("specify either 'factory' or 'gradient', as module:name")
        if self.options and self.factory is None:
            raise ValueError("'options' requires 'factory'; remove 'options' or specify a factory")
        return self

    def prepare_task(self, context: ProblemContext) -> Task:
        agent_count = context.graph.agents
        cost = self._load_cost(agent_count)
        shared = {
            "agents": agent_count,
            "is_random": bool(_wrap_gradient(cost).names & {"rng", "iteration"}),
            "has_curvature": getattr(cost, "curvature", None) is not None,
        }
        dim = getattr(cost, "dim", None) if self.dim is None else self.dim
        if dim is None and context.dims is None:
            raise InputError("problem.dim is missing; set it, or add an attribute 'dim' to the cost object")
        is_integer = np.asarray(dim).dtype.kind in "iu"
        if dim is not None and (not is_integer or np.ndim(dim) > 1 or np.min(dim) < 1):
            raise InputError(f"problem: 'dim' is {dim!r}; expected a positive integer, or one per agent")
        labels = pack_texts([[label] for label in context.graph.labels])
        owned = {"labels": labels, "holds": Ragged(context.holds_data, np.arange(agent_count + 1))}
        return Task(context.resolve_dims(dim, "problem.dim"), owned, shared)

    def build_costs(self, task: Task, rows: Rows) -> Costs:
        return CustomCosts(self._load_cost(task.shared["agents"]), task, rows)

    def get_gradient_noise(self, task: Task) -> GradientNoise:
        return "stream" if task.shared["is_random"] else "none"

    def probe_gradient_noise(self, task: Task) -> GradientNoise:
        """One call of agent 0's gradient shows whether it draws from a global generator."""
        if task.shared["is_random"]:
            return "stream"
        check_memory(8 * 5 * int(task.dims[0]), "one agent", "reduce problem.dim")  # 5 copies
        first = np.zeros(1, np.int64)
        rows = Rows(first, first, task.dims[:1])
        costs = CustomCosts(self._load_cost(task.shared["agents"]), task.select_agents(first), rows)
        with preserve_generators(), suppress(Exception):  # the run reports errors, on the agent's own host
            costs.write_initial_point(w := rows.allocate_zeros())
            costs.bind_gradient(w, rows.allocate_zeros())(0)
        return "stream" if costs.uses_global_generators else "none"

    def suggest_settling_remedy(self) -> str:
        return (
            "If the components of w differ in scale, rescale them; if they oscillate, lower the step; "
            "if the gradient is random, draw from its argument rng"
        )

    def choose_preconditioner(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, str]:
        if task.shared["has_curvature"]:
            return super().choose_preconditioner(task, constraint)
        return "scalar", "the cost object has no 'curvature', so the agents measure it"

    def estimate_work(self, task: Task) -> float:
        return super().estimate_work(task) + 1e4 * len(task.dims)

    def compute_theory(self, task: Task, constraint: Constraint) -> Theory:
        cost = self._load_cost(task.shared["agents"])
        attributes = (getattr(cost, name, None) for name in ("optimum", "curvature"))
        with preserve_generators(derive_keys(0, "theory")[0]):
            optimum, curvature = (value() if callable(value) else value for value in attributes)
        if optimum is not None:
            parts = optimum if isinstance(optimum, list | tuple) else [optimum]
            optimum = np.concatenate([np.ravel(part) for part in parts], dtype=float)
            if (task.dims == len(optimum)).all():
                optimum = np.tile(optimum, len(task.dims))
            if len(optimum) != task.dims.sum():
                raise InputError(
                    f"problem: 'optimum' has {len(optimum)} values; expected one vector for all agents, "
                    f"or one per agent ({task.dims.sum()} values in total)"
                )
        return Theory(optimum, curvature=None if curvature is None else float(curvature))

    def _load_cost(self, agent_count: int) -> Any:
        """Return the cost object. `factory` may be that object, a gradient function or a real factory."""
        if self.factory is None:
            return SimpleNamespace(gradient=load_reference(self.gradient, "problem.gradient"))
        factory = load_reference(self.factory, "problem.factory")
        if hasattr(factory, "gradient") and not inspect.isclass(factory):
            if self.options:
                raise InputError("problem.options cannot apply: problem.factory is an instance; remove them")
            return factory
        if callable(factory) and "w" in inspect.signature(factory).parameters and "w" not in self.options:
            return SimpleNamespace(gradient=factory)
        with preserve_generators(derive_keys(0, "factory")[0]):
            return call_factory(factory, self.options, agents=agent_count)


def _wrap_gradient(cost: Any) -> KeywordCaller:
    if not callable(getattr(cost, "gradient", None)):
        raise InputError(f"problem: expected an object with a function 'gradient', not {type(cost).__name__}")
    return KeywordCaller(cost.gradient, ("w", "agent", "label", "rng", "iteration", "full"))


def _call_checked(function: KeywordCaller, arguments: dict[str, Any], dim: int, function_name: str) -> Floats:
    """Call the user's `function`, and check that it returns `dim` real numbers."""
    vector = np.asarray(value := function(arguments))
    if vector.dtype.kind not in "fiu" or vector.size != dim or (vector.ndim > 1 and dim not in vector.shape):
        actual = f"shape {vector.shape}" if vector.dtype.kind in "fiu" else type(value).__name__
        cause = f"'{function_name}' returned {actual} for agent {arguments['label']}"
        raise InputError(f"problem: {cause}; return real numbers of shape ({dim},)")
    return vector.ravel()


class _KeyedGenerator(np.random.Generator):
    def spawn(self, n_children: int) -> list[Any]:
        """Derive children from the current key. NumPy would use the initial seed and the spawn count."""
        return np.random.default_rng(self.integers(2**63, size=2)).spawn(n_children)


class CustomCosts(Costs):
    def __init__(self, cost: Any, task: Task, rows: Rows) -> None:
        self.rows, self._cost, self.gradient_snapshot = rows, cost, GradientSnapshot(rows)
        self._labels = [label for (label,) in unpack_texts(task.owned["labels"])]
        self._has_data = rows.expand_to_rows(task.owned["holds"].values)
        self._gradient, self._keys = _wrap_gradient(cost), rows.derive_keys("gradient")
        self._rng = _KeyedGenerator(np.random.Philox(0))
        self._rng_state: Any = self._rng.bit_generator.state
        self._global_keys: list[int] = rows.derive_keys("global generators").tolist()
        self.uses_global_generators = False
        self._detector: DrawDetector | None = None  # set while the gradient is called without seeding

    def _iterate_rows(self, w: Floats) -> Iterator[tuple[slice, dict[str, Any]]]:
        """Yield each row's slice of `w`, and its arguments for the user's functions."""
        rows, readonly = self.rows, w.view()
        readonly.flags.writeable = False
        for row, index in enumerate(rows.expand_to_rows(np.arange(len(rows.agents)))):
            span = slice(int(rows.starts[row]), int(rows.starts[row + 1]))
            yield span, {"w": readonly[span], "agent": int(rows.agents[index]), "label": self._labels[index]}

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        rows = [(out[span], {**arguments, "full": full}) for span, arguments in self._iterate_rows(w)]

        def write_rows(iteration: int) -> None:
            for row, (output, arguments) in enumerate(rows):
                if not active[row]:
                    continue
                if not self._has_data[row]:
                    output[:] = 0
                    continue
                gradient = self._compute_gradient(row, iteration, arguments)
                if iteration < SNAPSHOT_ITERATIONS:
                    self.gradient_snapshot.record_call(row, iteration, full, arguments["w"], gradient)
                output[:] = gradient

        def write_gradients(iteration: int) -> None:
            """Seeding takes longer than a small gradient, so it is skipped until the gradient draws."""
            if self._detector:
                if not self._detector.detect_draws(write_rows, iteration):
                    return
                self._detector, self.uses_global_generators = None, True
            write_rows(iteration)
            if not self.uses_global_generators:
                self._detector = DrawDetector()

        return write_gradients

    def find_changed_row(self) -> int | None:
        """Return a row whose gradient differs from its snapshot. Call after restoring the snapshot."""
        self._detector = None
        arguments = [row_arguments for _, row_arguments in self._iterate_rows(self.rows.allocate_zeros())]
        return self.gradient_snapshot.find_changed_row(
            lambda row, t, full, w: self._compute_gradient(row, t, arguments[row] | {"w": w, "full": full})
        )

    def _compute_gradient(self, row: int, iteration: int, arguments: dict[str, Any]) -> Floats:
        """Call the user's gradient with `arguments`, with generators keyed by `row` and `iteration`."""
        if "rng" in self._gradient.names:
            self._rng_state["state"]["key"][:] = self._keys[row], iteration
            self._rng.bit_generator.state = self._rng_state  # much cheaper than constructing a generator
            arguments["rng"] = self._rng
        arguments["iteration"] = iteration
        if self._detector:
            return _call_checked(self._gradient, arguments, len(arguments["w"]), "gradient")
        seed_generators(key := (self._global_keys[row] + iteration * int(STRIDE)) % 2**64)
        gradient = _call_checked(self._gradient, arguments, len(arguments["w"]), "gradient")
        self.uses_global_generators = self.uses_global_generators or has_drawn_since(key)
        return gradient

    @preserve_generators()
    def write_initial_point(self, w: Floats) -> None:
        if (initial := getattr(self._cost, "initial", None)) is None:
            return
        function = KeywordCaller(initial if callable(initial) else lambda: initial, ("agent", "label", "rng"))
        self.has_common_start = not function.names & {"agent", "label"}
        keys = np.tile(derive_keys(self.rows.seed, "initial", self.rows.repeats), len(self.rows.agents))
        global_keys = keys if self.has_common_start else self.rows.derive_keys("initial")
        for key, global_key, (span, arguments) in zip(keys, global_keys, self._iterate_rows(w), strict=True):
            arguments["rng"] = np.random.default_rng(key)
            seed_generators(int(global_key))
            w[span] = _call_checked(function, arguments, len(w[span]), "initial")

    def compute_metrics(self, w: Floats) -> dict[str, Floats]:
        if getattr(self._cost, "loss", None) is None:
            return {}
        function = KeywordCaller(self._cost.loss, ("w", "agent", "label"))
        losses, keys = np.full(len(self.rows), np.nan), self.rows.derive_keys("loss").tolist()
        with preserve_generators():
            for row, (_, arguments) in enumerate(self._iterate_rows(w)):
                if self._has_data[row]:
                    seed_generators(keys[row])
                    losses[row] = _call_checked(function, arguments, 1, "loss")[0]
        return {"local_loss": losses}
