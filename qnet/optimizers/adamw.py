"""Adam with decoupled weight decay (Loshchilov and Hutter)."""

import numpy as np

from qnet.core.kinds import NonNegative, Positive
from qnet.core.tracing import Tracer, Vector
from qnet.optimizers.base import Optimizer
from qnet.optimizers.sgd import DecayRate


class AdamW(Optimizer):
    """m = β₁m + (1 − β₁)g;  v = β₂v + (1 − β₂)g²;  d = m̂ / (√v̂ + ε) + λw, with bias-corrected m̂ and v̂."""

    kind: str = "adamw"
    betas: tuple[DecayRate, DecayRate] = (0.9, 0.999)
    """β₁ and β₂."""
    eps: Positive = 1e-8
    """ε."""
    weight_decay: NonNegative = 0.0
    """λ. The default is 0, since any other value moves the optimum."""

    def compute_direction(self, agent: Tracer, gradient: Vector) -> Vector:
        beta1, beta2 = self.betas
        m, v = agent.declare_state("first moment"), agent.declare_state("second moment")
        m[:] = beta1 * m + (1 - beta1) * gradient
        v[:] = beta2 * v + (1 - beta2) * gradient * gradient
        m_hat = m * agent.declare_coefficient(lambda iteration: 1 / (1 - beta1 ** (iteration + 1)))
        v_hat = v * agent.declare_coefficient(lambda iteration: 1 / (1 - beta2 ** (iteration + 1)))
        return m_hat / (np.sqrt(v_hat) + self.eps) + self.weight_decay * agent.w
