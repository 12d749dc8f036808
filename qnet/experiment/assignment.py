"""The part of a plan that one rank receives."""

from dataclasses import dataclass
from typing import Any

from qnet.comm.routing import Routing, Weights
from qnet.core.arrays import Floats, Ints, Ragged
from qnet.core.rows import Rows
from qnet.problems.base import Task


@dataclass(frozen=True)
class Assignment(Routing):
    scheme: dict[str, Any]  # the resolved sections, except the problem
    task: Task
    optimum: Floats | None  # of the hosted agents
    # For preconditioning under a block A: the connected component of A that each hosted component is in.
    component_groups: Ints | None
    component_group_count: int

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Assignment:
        """From the serializable form that `partition_plan` builds."""
        owned = {name: Ragged(**parts) for name, parts in fields.pop("owned").items()}
        rows = Rows(**fields.pop("rows"))
        task = Task(rows.dims, owned, fields.pop("shared"), rows.dtype)
        return cls(rows=rows, task=task, weights=Weights(**fields.pop("weights")), **fields)
