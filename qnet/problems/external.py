"""The problems of a caller that takes the local steps itself. They have no gradient."""

import math
from typing import Any

from pydantic import Field

from qnet.core.arrays import Floats
from qnet.core.rows import Rows
from qnet.problems.base import Costs, Problem, ProblemContext, Task


class External(Problem):
    """All agents begin at rank 0's `start`."""

    has_gradient = False
    preconditioners = ("none",)

    kind: str = "external"
    start: Any = Field(exclude=True)

    def prepare_task(self, context: ProblemContext) -> Task:
        dims = context.resolve_dims(self.start.size, "the vector")
        return Task(dims, shared={"start": self.start}, dtype=self.start.dtype.name)

    def build_costs(self, task: Task, rows: Rows) -> Costs:
        return _StartPoint(rows, task)


class ExternalTensors(Problem):
    """The tensors of a model that each rank holds itself, so the plan has no start point."""

    has_gradient = False
    preconditioners = ("none",)

    kind: str = "external"
    segments: dict[str, list[int]] = Field(exclude=True)
    precision: str

    def prepare_task(self, context: ProblemContext) -> Task:
        dims = context.resolve_dims(sum(map(math.prod, self.segments.values())), "the model")
        return Task(dims, shared={"segments": self.segments}, dtype=self.precision)

    def build_costs(self, task: Task, rows: Rows) -> Costs:
        costs = Costs()
        costs.rows = rows
        return costs


class _StartPoint(Costs):
    def __init__(self, rows: Rows, task: Task) -> None:
        self.rows, self._task = rows, task

    def write_initial_point(self, w: Floats) -> None:
        self.rows.view_3d(w)[:] = self._task.shared.pop("start")  # releases this copy of the vector
