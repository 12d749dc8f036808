"""Stochastic gradient descent, optionally with momentum."""

from typing import Annotated

from pydantic import Field

from qnet.core.kinds import NonNegative
from qnet.core.tracing import Tracer, Vector
from qnet.optimizers.base import Optimizer

DecayRate = Annotated[NonNegative, Field(lt=1)]


class Sgd(Optimizer):
    """m = βm + g;  d = m, or g + βm with `nesterov`. These are PyTorch's conventions."""

    kind: str = "sgd"
    momentum: DecayRate = 0.0
    """β."""
    nesterov: bool = False

    @property
    def gradient_gain(self) -> float:  # type: ignore[override]
        return 1 / (1 - self.momentum)

    def compute_direction(self, agent: Tracer, gradient: Vector) -> Vector:
        if not self.momentum:
            return gradient
        m = agent.declare_state("momentum")
        m[:] = self.momentum * m + gradient
        return gradient + self.momentum * m if self.nesterov else m


class Momentum(Sgd):
    """`sgd` with β = 0.9 by default."""

    kind: str = "momentum"
    momentum: DecayRate = 0.9
