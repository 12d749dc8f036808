"""The problem interface. A `Problem` prepares one `Task`; each rank builds `Costs` from its part of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ModelWrapValidatorHandler, model_validator

from qnet.core.arrays import Bools, Floats, Ints, Ragged
from qnet.core.errors import InputError
from qnet.core.kinds import Kind
from qnet.core.rows import Rows
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph
from qnet.problems.coordinates import ComponentGroups, CoordinateChange

if TYPE_CHECKING:
    from qnet.problems.drift import Drift

# The agents with data: all; all except agent 0, the server; or only agent 0, for centralized baselines.
Holders = Literal["all", "clients", "pooled"]
GradientFn = Callable[[int], None]  # takes the iteration, and writes into the arrays that it is bound to
# The source of a gradient's noise: none, sampling from finitely many rows, or a stream that never repeats.
GradientNoise = Literal["none", "finite", "stream"]
Preconditioner = Literal["none", "scalar", "diagonal", "full"]
MAX_VALUES = 10**10  # limit on the sum of all agents' dimensions


@dataclass(frozen=True)
class ProblemContext:
    """The properties of the network that a problem depends on."""

    graph: Graph
    holders: Holders = "all"
    dims: Ints | None = None  # each agent's dimension, if the subspace determines it

    @property
    def holds_data(self) -> Bools:
        """A mask of the agents that may have data."""
        is_first = np.arange(self.graph.agents) == 0
        return {"all": is_first | ~is_first, "clients": ~is_first, "pooled": is_first}[self.holders]

    def resolve_dims(self, requested: ArrayLike | None, key: str, default: int = 5) -> Ints:
        """Return each agent's dimension. `requested`, from `key`, is a scalar, a value per agent, or None."""
        agent_count = self.graph.agents
        if requested is None:
            requested = default if self.dims is None else self.dims
        if np.ndim(requested) and (count := np.size(requested)) != agent_count:
            raise InputError(f"{key} has {count} entries for {agent_count} agents; specify one per agent")
        dims = np.full(agent_count, requested, np.int64)
        if self.dims is not None and (dims != self.dims).any():
            k = np.argmax(dims != self.dims)
            raise InputError(
                f"{key} gives agent {self.graph.labels[k]} dimension {dims[k]}, but the subspace gives it "
                f"{self.dims[k]}; set both to the same value"
            )
        if (total := dims.sum(dtype=float)) > MAX_VALUES:
            raise InputError(
                f"{key} exceeds the limit of {MAX_VALUES:,} components over all agents: each copy would need "
                f"{8 * total / 2**30:,.0f} GiB of memory; reduce the dimension"
            )
        return dims


@dataclass(frozen=True)
class Task:
    """A prepared problem. It is serialized for other ranks, so it contains only arrays and builtin types."""

    dims: Ints
    owned: dict[str, Ragged] = field(default_factory=dict)  # one part per agent, sent to that agent's rank
    shared: dict[str, Any] = field(default_factory=dict)  # broadcast to every rank
    dtype: str = "float64"

    @property
    def segments(self) -> dict[str, list[int]]:
        """The name and shape of each tensor in an agent's vector, in order; empty if the problem has none."""
        return self.shared.get("segments", {})

    @property
    def buffer_dim(self) -> int:
        """The number of components, at the end of a vector, that are `Costs.buffers` and not parameters."""
        return self.shared.get("buffer_dim", 0)

    def select_agents(self, agents: Ints) -> Task:
        """Return the part of the task for a rank that hosts `agents`."""
        owned = {name: parts.take(agents) for name, parts in self.owned.items()}
        return replace(self, dims=self.dims[agents], owned=owned)


@dataclass(frozen=True)
class Theory:
    """Analytical properties of a problem, computed before the run. None means unknown."""

    optimum: Floats | None = None  # w°: the constrained optimum, as the agents' vectors concatenated
    msd_per_step: float | None = None  # the uncompressed MSD divided by μ, as μ → 0; None without noise
    curvature: float | None = None  # the largest eigenvalue of any agent's Hessian, or an upper bound
    convexity: float | None = None  # the smallest eigenvalue of UᵀHU
    # An L with E[Ĥ²] ≤ L·H for a minibatch's Hessian Ĥ. With a step above 2/L, gradient noise may diverge.
    sample_curvature: float | None = None
    lag_per_inverse_step: float = 0.0  # μ times the MSD that a drifting optimum adds, as μ → 0


class Costs:
    """The costs J_k of the rows that one rank hosts. Vectors are flat arrays with the layout `rows`.

    Costs are stateless: minibatches and noise are keyed by the iteration, so two gradients computed in
    the same iteration use the same sample.
    """

    rows: Rows
    sizes: Ints  # each hosted agent's example count, if the problem `has_rows`
    has_common_start: bool = True  # whether all agents of a repeat have the same, hence known, initial point
    # Rows × `Task.buffer_dim`: statistics that a gradient reads, and their values after it. They are apart
    # from w, whose last components are unused until `insert_buffers`.
    buffers: Floats = np.empty((0, 0))
    next_buffers: Floats
    drift: Drift | None = None  # the displacement of a moving optimum, which the driver advances

    def bind_gradient(
        self, w: Floats, out: Floats, *, full: bool = False, active: Bools | None = None
    ) -> GradientFn:
        """Return a function of the iteration that writes each row's gradient at `w` into `out`.

        `full` selects the exact gradient instead of a minibatch's. Rows for which `active` is False at
        call time are skipped. The gradient of an agent without data is zero.
        """
        return self._bind_gradient(w, out, full, np.ones(len(self.rows), bool) if active is None else active)

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        """Implement `bind_gradient` for this problem."""
        raise NotImplementedError

    def write_initial_point(self, w: Floats) -> None:
        """Write the initial point into the zero-filled `w`."""

    def insert_buffers(self, w: Floats) -> Floats:
        """Return `w`, or a copy whose rows end in their `buffers`."""
        return w

    def compute_metrics(self, w: Floats) -> dict[str, Floats]:
        """Return the per-row metrics that the run records periodically, such as test accuracy."""
        return {}


class DataCosts(Costs):
    """Costs that are a mean loss over examples, so that U_k = sizes[k] · J_k is a sampler's potential."""

    batches: Ints  # each agent's minibatch size (with replacement); `sizes` if the gradient is exact
    unlabelled: Floats  # classifiers only: inputs reserved for distillation, possibly empty

    def compute_losses(self, w: Floats) -> Floats:
        """Return each row's J_k over all of its agent's examples."""
        raise NotImplementedError

    def compute_metrics(self, w: Floats) -> dict[str, Floats]:
        has_data = self.rows.expand_to_rows(self.sizes) > 0  # NaN excludes the other agents from means
        return {"local_loss": np.where(has_data, self.compute_losses(w), np.nan)}

    def predict_probabilities(self, w: Floats, x: Floats) -> Floats:
        """Classifiers only: return the class probabilities (inputs × classes) of `x` under one vector `w`."""
        raise NotImplementedError

    def compute_soft_gradient(self, w: Floats, x: Floats, probabilities: Floats) -> Floats:
        """Classifiers only: return the gradient at one vector `w` of the mean soft-label cross-entropy."""
        raise NotImplementedError


class Problem(Kind):
    """The `problem` section of an experiment.

    >>> pair = Graph(["a", "b"], links=np.array([[0, 1], [1, 0]]), link_weights=np.ones(2))
    >>> problem = Problem.model_validate({"kind": "average", "values": [[1, 2], [3, 4]]})
    >>> task = problem.prepare_task(ProblemContext(pair))
    >>> costs = problem.build_costs(task, Rows(np.arange(2), np.arange(1), task.dims))
    >>> costs.bind_gradient(np.zeros(4), gradient := np.empty(4))(0)
    >>> gradient
    array([-1., -2., -3., -4.])
    """

    family: ClassVar[str] = "problem"
    builtin: ClassVar[dict[str, str]] = {
        "average": "qnet.problems.average:Average",
        "custom": "qnet.problems.custom:Custom",
        "gaussian": "qnet.problems.gaussian:Gaussian",
        "least-squares": "qnet.problems.linear.kinds:LeastSquares",
        "logistic": "qnet.problems.linear.kinds:Logistic",
        "regression": "qnet.problems.regression:Regression",
        "softmax": "qnet.problems.linear.kinds:Softmax",
        "torch": "qnet.problems.neural.kind:Torch",
    }

    has_gradient: ClassVar[bool] = True  # false if the caller takes the local steps
    has_rows: ClassVar[bool] = False  # whether each cost is a mean over the agent's rows
    preconditions_any_optimizer: ClassVar[bool] = False  # by default; otherwise only those like SGD
    preconditioners: ClassVar[tuple[Preconditioner, ...]] = ("none", "scalar")  # those that apply

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str | None:
        return "custom" if "factory" in keys or "gradient" in keys else None

    @model_validator(mode="wrap")
    @classmethod
    def _accept_factory(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Accept `module:factory`, or a Python object, as shorthand for `{factory: value}`."""
        is_factory = ":" in value if isinstance(value, str) else callable(value) or hasattr(value, "gradient")
        return validate({"factory": value} if is_factory and not isinstance(value, Problem) else value)

    def prepare_task(self, context: ProblemContext) -> Task:
        """Read, validate and split the data. Runs once, on one rank."""
        raise NotImplementedError

    def reject_unused_files(self, context: ProblemContext, named_files: list[str]) -> None:
        """Raise InputError for a data file that no agent would read, unless it is in `named_files`."""

    def complete_task(self, task: Task, constraint: Constraint) -> Task:
        """Add the parts of the task that depend on the subspace."""
        return task

    def fill_inferred_keys(self, task: Task) -> Self:
        """Return a copy with the keys that `prepare_task` inferred from the data, for the run to store."""
        return self

    def build_costs(self, task: Task, rows: Rows) -> Costs:
        """Build the costs of one rank's `rows` from that rank's part of the task."""
        raise NotImplementedError

    def compute_private_checksums(self, task: Task) -> Ints:
        """Return, for each agent of `task`, a checksum of the files that only its rank opens."""
        return np.zeros(len(task.dims), np.int64)

    def compute_theory(self, task: Task, constraint: Constraint) -> Theory:
        """Compute the properties of the full task that have a closed form or are cheap to compute."""
        return Theory()

    @property
    def is_weighted_by_rows(self) -> bool:
        """Whether each J_k is weighted by the agent's row count, divided by the mean count."""
        return False

    def get_gradient_noise(self, task: Task) -> GradientNoise:
        return "none"

    def probe_gradient_noise(self, task: Task) -> GradientNoise:
        """Like `get_gradient_noise`, but it may call the user's gradient."""
        return self.get_gradient_noise(task)

    def suggest_settling_remedy(self) -> str | None:
        """Advice for a run whose estimates are still moving at its end."""
        return None

    def describe_stall(self, task: Task, preconditioner: Preconditioner | None) -> str | None:
        """Why gradient descent would stop short of the optimum while moving too little to show that."""
        return None

    def list_preconditioners(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, ...]:
        return self.preconditioners

    def choose_preconditioner(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, str]:
        """The default, with its reason. Without one, `Theory.curvature` must follow from the keys alone."""
        return "none", "the curvature is known"

    def is_ill_conditioned(self, preconditioner: Preconditioner) -> bool:
        """Whether the Hessian at the optimum may stay far from the identity under `preconditioner`."""
        return False

    def build_coordinates(self, costs: Costs, kind: str, groups: ComponentGroups | None) -> CoordinateChange:
        """For the preconditioners `diagonal` and `full`. `groups` is None unless A has blocks."""
        raise NotImplementedError

    def estimate_work(self, task: Task) -> float:
        """The approximate nanoseconds that one gradient of every agent takes."""
        return 5.0 * task.dims.sum()

    @property
    def has_scores(self) -> bool:
        return type(self).compute_scores is not Problem.compute_scores

    def compute_scores(self, task: Task, estimates: Floats) -> dict[str, float]:
        """Compute metrics that need the full task from the final `estimates` (repeats × agents × dim)."""
        return {}
