"""The interface of optimizers."""

from collections.abc import Mapping
from typing import Any, ClassVar

from qnet.core.errors import EquationError
from qnet.core.kinds import Kind
from qnet.core.tracing import Tracer, Vector
from qnet.optimizers.schedules import Schedule


class Optimizer(Kind):
    """Maps the gradient g to a direction d. The local step is ψ = w − μd, where μ is `algorithm.step`."""

    family: ClassVar[str] = "optimizer"
    builtin: ClassVar[dict[str, str]] = {
        "adamw": "qnet.optimizers.adamw:AdamW",
        "momentum": "qnet.optimizers.sgd:Momentum",
        "sgd": "qnet.optimizers.sgd:Sgd",
    }

    # The c for which a constant gradient g gives d = cg, or None if d is not linear in the gradients.
    gradient_gain: ClassVar[float | None] = None

    schedule: Schedule | None = None
    """How the step changes over the run."""

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str:
        return "sgd"

    def compute_direction(self, agent: Tracer, gradient: Vector) -> Vector:
        """The equations of d. They are traced once and compiled, as an algorithm's are."""
        raise EquationError("compute_direction(self, agent, gradient) is not defined")
