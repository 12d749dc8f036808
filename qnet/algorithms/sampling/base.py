"""The base classes of samplers: their keys, their checks, and bounds on the curvature for default steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from qnet.algorithms.base import Algorithm, PlanningContext, Resolution
from qnet.algorithms.sampling.gradients import Potential
from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, Count, NonNegativeInt, Positive
from qnet.optimizers.base import Optimizer
from qnet.problems.base import Holders
from qnet.problems.data.problem import DataProblem
from qnet.problems.minibatch import compute_batch_sizes
from qnet.quantizers.base import Quantizer
from qnet.quantizers.none import Unquantized

# The default step × curvature. It widens a Gaussian's variance by 1 / (1 − RELATIVE_STEP / 2), or 2.6%.
RELATIVE_STEP = 0.05

Precision = Literal["float32", "float64"]
type Iteration = Callable[[int], None]
type DrawRecorder = Callable[[Floats], None]  # takes the rows of the first hosted agent, or of all


@dataclass(frozen=True)
class Curvature:
    """Bounds on the eigenvalues of the potential's Hessian."""

    total: float  # of U, with the prior
    local: float  # of any one agent's U_i
    batch_ratio: float  # the largest ratio of an agent's rows to its minibatch; 0 for exact gradients

    @classmethod
    def from_context(cls, context: PlanningContext, key: str = "step") -> Self:
        """For the default of `key`, which becomes required where the curvature is unknown."""
        problem, row_curvature = context.problem, context.theory.curvature
        assert isinstance(problem, DataProblem)
        row_counts = problem.count_rows(context.task)
        if row_counts is None or row_curvature is None:
            raise InputError(
                f"algorithm.{key} has no default here, since the curvature is unknown for a torch module "
                "and for data in one file for each agent; give it, starting near 0.01 / (rows of data)"
            )
        batch_sizes = compute_batch_sizes(problem.batch, row_counts)
        batch_ratio = np.max((batch_sizes < row_counts) * row_counts / np.maximum(batch_sizes, 1))
        total = row_curvature * float(row_counts.sum()) + problem.prior_precision
        if not total:
            raise InputError("problem: all features are 0, so there is no posterior; give prior_precision")
        return cls(total, row_curvature * float(row_counts.max()) or total, float(batch_ratio))


def choose_step(curvature: float, factor: float = 1.0) -> tuple[float, str]:
    """A default step with its reason. `curvature` includes an allowance for noise."""
    return (
        RELATIVE_STEP * factor / curvature,
        f"{RELATIVE_STEP * factor:.3g} / {curvature:.3g}, the curvature",
    )


class Sampler(Algorithm):
    """Draws from π ∝ exp(−U₀ − Σ U_i), where U₀ is the prior's and U_i sums the loss over agent i's rows."""

    samples = True
    supports_outages: ClassVar[bool] = False

    step: Auto[Positive] = AUTO
    """γ. By default small enough, by the problem's curvature, to widen the variance by a few percent."""
    burn_in: NonNegativeInt | None = None
    """Iterations before draws are kept. Left out, all are stored and the first half is not read."""
    thin: Count = 1
    """Iterations from one kept draw to the next."""

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        """The part of `resolve_defaults` that follows the checks of the problem and the network."""
        raise NotImplementedError

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        """Declare one rank's states and channels, and return a function that runs an iteration."""
        raise NotImplementedError

    def resolve_defaults(
        self, context: PlanningContext, quantizer: Quantizer | None, optimizer: Optimizer | None
    ) -> Resolution[Self]:
        if not isinstance(context.problem, DataProblem):
            raise InputError(
                f"problem: '{context.problem.kind}' has no posterior for '{self.kind}' to sample; "
                "use gaussian, least-squares, logistic, softmax or torch"
            )
        if optimizer:
            raise InputError(
                f"optimizer: '{self.kind}' is a sampler, with steps of its own; leave optimizer out"
            )
        if not context.constraint.consensus or context.constraint.blocks:
            raise InputError(f"subspace: '{self.kind}' samples one vector for all agents; leave subspace out")
        if context.outages and not self.supports_outages:
            raise InputError(
                f"outages: '{self.kind}' does not take them; use langevin, "
                "or a qlsd kind with algorithm.participation"
            )
        return self.choose_defaults(context, quantizer)

    def count_draws(self, iterations: int) -> int:
        """The number of stored draws of each chain."""
        return max(iterations - (self.burn_in or 0), 0) // self.thin

    def is_draw(self, iteration: int) -> bool:
        """Whether the state at the end of this iteration is stored."""
        elapsed = iteration + 1 - (self.burn_in or 0)
        return elapsed > 0 and elapsed % self.thin == 0

    def compute_tolerance(self, dim: int) -> float:
        """The default quantization error of a chain's move: a small fraction of one step's noise."""
        return 0.3 * math.sqrt(2 * self.step * dim)


class Federated(Sampler):
    """A sampler on a star, whose centre is the server."""

    holders: ClassVar[Holders] = "clients"

    precision: Auto[Precision] = AUTO
    """The type of the floats that are not quantized, such as θ on its way to the clients."""

    def resolve_defaults(
        self, context: PlanningContext, quantizer: Quantizer | None, optimizer: Optimizer | None
    ) -> Resolution[Self]:
        if context.graph.find_star_centre() != 0:
            raise InputError(
                f"graph: '{self.kind}' needs a star, whose centre is the server; "
                "write graph: {kind: star, agents: CLIENTS + 1}, or use langevin on this graph"
            )
        resolution = super().resolve_defaults(context, quantizer, optimizer)
        precision: tuple[str, str] = resolution.algorithm.choose_precision(context), "suits the step"
        if isinstance(resolution.quantizer, Unquantized):
            precision = resolution.quantizer.precision or context.task.dtype, "as the quantizer's"
        return resolution.fill_algorithm(precision=precision)

    @property
    def float_quantizer(self) -> Unquantized:
        return Unquantized(precision=self.precision)

    def choose_precision(self, context: PlanningContext) -> Precision:
        """float32, unless rounding θ to it would be significant beside the noise of one step."""
        magnitude = 0.0 if context.theory.optimum is None else np.abs(context.theory.optimum).max()
        return "float32" if magnitude * np.finfo(np.float32).eps < 0.01 * math.sqrt(self.step) else "float64"
