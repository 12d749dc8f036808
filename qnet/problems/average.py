"""`problem: average`, in which each agent has a fixed vector or a stream of readings."""

from typing import Self

import numpy as np
from pydantic import model_validator

from qnet.core.arrays import Bools, Floats, Ints, Ragged, compute_offsets
from qnet.core.jit import bind_kernel, kernel
from qnet.core.kinds import Count
from qnet.core.memory import check_memory
from qnet.core.rows import Rows
from qnet.files.arrays import ArraySource, get_table_source
from qnet.network.constraint import Constraint
from qnet.problems.base import Costs, GradientFn, GradientNoise, Preconditioner, ProblemContext, Task, Theory
from qnet.problems.coordinates import ComponentGroups, MagnitudeScaling
from qnet.problems.data.problem import DataReadingProblem, Weighting
from qnet.problems.isotropic import Projection, compute_agent_means, read_agent_vectors

_PLANNING_COPIES = 3  # measured peak memory of planning, in copies of all agents' vectors
_MAX_UNSCALED_RATIO = 1e4  # between the magnitudes of two components of `values` that share a spacing


class Average(DataReadingProblem):
    """J_k = ½‖w − y_k‖². With `data`, y_k cycles through the agent's rows, one per iteration."""

    preconditioners = ("none", "scalar", "diagonal")

    kind: str = "average"
    dim: Count | list[Count] | None = None
    """The dimension of y_k ~ N(0, I), or one per agent. The default is the subspace's, or 5."""
    values: ArraySource | None = None
    """y_k, one row per agent."""
    weighting: Weighting = "agents"
    """`agents` averages the agents' mean rows. `rows` averages all rows of `data`."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.data is not None and (self.values is not None or self.dim is not None):
            raise ValueError("'data' cannot be combined with 'values' or 'dim'; remove one of them")
        for key in ("columns", "features", "scale", "split", "rows", "drop_missing"):
            if self.data is None and (self.scale != 1 if key == "scale" else getattr(self, key)):
                raise ValueError(f"'{key}' applies only to 'data', which is missing; remove '{key}'")
        has_table = self.data or (self.values and get_table_source(self.values))
        if self.agent_column is not None and not has_table:
            raise ValueError("'agent_column' applies only to a table in 'data' or 'values'; remove it")
        return self

    def prepare_task(self, context: ProblemContext) -> Task:
        if self.data is not None:
            return super().prepare_task(context)
        if self.values is not None:
            source: ArraySource = self.values
            if self.agent_column is not None and (table := get_table_source(source)):
                source = table.fill_defaults(agent_column=self.agent_column)
            values = read_agent_vectors(source, self.dim, context, "problem.values")
        else:
            dims = context.resolve_dims(self.dim, "problem.dim")
            check_memory(8 * _PLANNING_COPIES * int(dims.sum()), "planning for problem.dim", "reduce it")
            rng = np.random.default_rng(self.seed)
            values = Ragged(rng.standard_normal(dims.sum()), compute_offsets(dims))
        counts = Ragged(context.holds_data.astype(np.int64), np.arange(context.graph.agents + 1))
        return Task(values.sizes, {"values": values, "counts": counts})

    def build_costs(self, task: Task, rows: Rows) -> Costs:
        return _AverageCosts(rows, self.load_agent_data(task))

    def get_gradient_noise(self, task: Task) -> GradientNoise:
        return "none" if self.data is None else "finite"

    def choose_preconditioner(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, str]:
        if self.data is not None:
            return "diagonal", "the columns may have different units"
        if self.values is not None:  # these are part of the experiment, which every rank reads
            magnitudes = np.abs(task.owned["values"].values)
            if not constraint.blocks:
                magnitudes = magnitudes.reshape(len(task.dims), -1).max(axis=0)
            if magnitudes.max() > _MAX_UNSCALED_RATIO * magnitudes[magnitudes > 0].min(initial=np.inf):
                return "diagonal", "the components of problem.values differ greatly in magnitude"
        return super().choose_preconditioner(task, constraint)

    def build_coordinates(self, costs: Costs, kind: str, groups: ComponentGroups | None) -> MagnitudeScaling:
        assert isinstance(costs, _AverageCosts)
        return MagnitudeScaling(costs.rows, costs.data, groups)

    def compute_theory(self, task: Task, constraint: Constraint) -> Theory:
        if "files" in task.owned:
            return Theory(curvature=1.0)
        means, _, counts = _get_readings(task.owned, task.dims, as_mean=True)
        weights = self.compute_agent_weights(task.owned["x"].sizes if "x" in task.owned else counts)
        projection = Projection(constraint, task.dims, weights)
        optimum = None if projection.convexity is None else projection.compute_optimum(means)
        return Theory(optimum, None, float(weights.max()) or 1.0, projection.convexity)


def _get_readings(data: dict[str, Ragged], dims: Ints, as_mean: bool) -> tuple[Floats, Ints, Ints]:
    """Return (values, offsets, counts): agent k has counts[k] contiguous vectors from values[offsets[k]]."""
    if (x := data.get("x")) is None:
        return data["values"].values, data["values"].starts[:-1], data["counts"].values
    if as_mean:
        return compute_agent_means(x).ravel(), compute_offsets(dims)[:-1], np.minimum(x.sizes, 1)
    return x.values.ravel(), x.starts[:-1] * dims, x.sizes


class _AverageCosts(Costs):
    def __init__(self, rows: Rows, data: dict[str, Ragged]) -> None:
        self.rows, self.data = rows, data
        self.sizes = _get_readings(data, rows.dims, as_mean=False)[2]

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        values, offsets, counts = _get_readings(self.data, self.rows.dims, as_mean=full)
        columns = map(self.rows.expand_to_rows, (self.rows.dims, offsets, counts))
        layout = np.column_stack([self.rows.starts[:-1], *columns]).astype(np.uint64)
        return bind_kernel(_write_gradients, w, out, values, layout, active, call_types=(int,))


@kernel
def _write_gradients(w: Floats, out: Floats, y: Floats, layout: Ints, active: Bools, iteration: int) -> None:
    for row in range(len(active)):
        if not active[row]:
            continue
        start, dim, offset, count = layout[row, 0], layout[row, 1], layout[row, 2], layout[row, 3]
        if count > 1:
            offset += np.uint64(iteration) % count * dim
        for j in range(dim):
            out[start + j] = w[start + j] - y[offset + j] if count else 0.0
