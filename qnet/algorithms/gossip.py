"""The base class of learning algorithms: local steps, followed by a round of messages with the neighbours."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Algorithm, Defaults, PlanningContext, Resolution
from qnet.core.errors import EquationError, InputError, format_list
from qnet.core.kinds import AUTO, Auto, Count, Fraction, NonNegativeInt, Positive
from qnet.core.tracing import Vector
from qnet.optimizers.base import Optimizer
from qnet.optimizers.schedules import Schedule
from qnet.problems.base import Preconditioner, Theory
from qnet.quantizers.base import Quantizer

_MAX_DEFAULT_STEP = 0.01
MAX_DELAY_ROUNDS = 16
_DELAYED_MIXING = 0.7  # with a delay, the gradient's and the combination's gains add, and must stay below 2
BIAS_CORRECTING = "error-feedback, choco, exact-diffusion, beer, push-sum"


class Gossip(Algorithm):
    """Each iteration runs `transform_gradient`, the optimizer and `apply_update`; each round `run_round`."""

    supports_directed_graphs: ClassVar[bool] = False
    survives_failures: ClassVar[bool] = True
    learns_through_quantizer: ClassVar[bool] = False  # whether a gradient reaches w only through Q
    needs_linear_optimizer: ClassVar[bool] = False
    is_unbiased: ClassVar[bool] = False  # whether it reaches the optimum with a constant step
    common_state: ClassVar[str | None] = None  # a state that is equal at all agents, and is reported for w
    # With a delay, a round runs on a copy of w, and its change is added to w later.
    max_delay_rounds: ClassVar[int] = 0

    step: Auto[Positive] = AUTO
    """μ. By default chosen from the graph or, for a named `kind`, 0.01 or less."""
    mixing: Auto[Fraction] = AUTO
    """γ, the paper's 1 − ζ: how far an agent moves towards its neighbours in a round."""
    local_steps: Count = 1
    """Gradient steps between messages."""
    delay_rounds: Annotated[NonNegativeInt, Field(le=MAX_DELAY_ROUNDS)] | None = None
    """Rounds by which the use of a message follows its sending. Local steps continue while it travels."""
    links: Literal["all", "sparse"] | None = None
    """With `sparse`, A is designed again on the subset of the links that mixes with the fewest messages."""
    output_averaging: Fraction | None = None
    """The reported estimate is a moving average of w, in which the latest round has this weight."""
    schedule: Schedule | None = None
    """How the step changes over the run. It may be given under `optimizer` instead."""
    preconditioner: Preconditioner | None = None
    """Rescales w so that the pooled curvature is about 1. By default there is none if `step` is given."""
    max_step_curvature: Auto[Positive] = AUTO
    """With a preconditioner: a bound on step × each agent's curvature, met by scaling all gradients."""
    variance_reduction: bool | None = None
    """Corrects minibatch gradients with an exact one in each pass over an agent's rows (SVRG)."""

    def transform_gradient(self, agent: Agent, gradient: Vector) -> Vector:
        """The optimizer's input, given the gradient at `agent.w`."""
        return gradient

    def apply_update(self, agent: Agent, update: Vector) -> None:
        """Take one local step. For plain SGD, `update` is −μg."""
        agent.w += update

    def run_round(self, agent: Agent) -> None:
        """The equations of one round. `agent.w` holds ψ, and must be left holding the next estimate."""
        raise EquationError("run_round(self, agent) is not defined; see docs/extending.md")

    @property
    def is_preconditioned(self) -> bool:
        return self.preconditioner not in (None, "none")

    @property
    def step_multiplier(self) -> float:
        """The factor by which the algorithm scales each local step."""
        return 1.0

    @property
    def learning_fraction(self) -> float:
        """The fraction of the step μ that reaches the estimate."""
        return 1.0

    @property
    def stable_mixing_fraction(self) -> float:
        """The fraction of the default `mixing` that stays stable when rounds act with a lag."""
        return _DELAYED_MIXING * math.sin(math.pi / (4 * self.delay_rounds - 2)) if self.delay_rounds else 1.0

    def compute_amplification(self, context: PlanningContext) -> float:
        """The largest ratio between the move of an agent's estimate and its local step."""
        return 1.0

    def compute_effective_gap(self, context: PlanningContext) -> float:
        """The rate at which a round reduces the slowest mode of disagreement."""
        return self.mixing * (1 - context.constraint.rho)

    def compute_relative_step(self, gap: float) -> float:
        """The step × curvature at which learning keeps pace with mixing at the rate `gap`."""
        return gap / 2

    def compute_graph_limit(self, context: PlanningContext) -> float:
        """A stable step × mean curvature, where the eigenvalues of A set a limit."""
        return math.inf

    def compute_step_limit(self, context: PlanningContext) -> float:
        """Half the step × curvature at which the recursion diverges."""
        return 1 / max(self.local_steps, self.compute_amplification(context))

    def defaults(self, step: float, quantizer: Quantizer, context: PlanningContext) -> Defaults:
        """Values for the omitted keys. Raises InputError if the algorithm does not apply."""
        return {}

    def resolve_defaults(
        self, context: PlanningContext, quantizer: Quantizer | None, optimizer: Optimizer | None
    ) -> Resolution[Self]:
        gain = optimizer.gradient_gain if optimizer else 1.0
        if context.graph.directed and not self.supports_directed_graphs:
            raise InputError(
                f"algorithm: '{self.kind}' needs links in both directions; use push-sum, or leave it out"
            )
        if optimizer and gain is None and self.needs_linear_optimizer:
            raise InputError(
                f"optimizer: '{optimizer.kind}' rescales each agent's gradient, so '{self.kind}' would miss "
                "the optimum; use sgd or momentum, or the algorithm beer"
            )
        self._check_message_keys(context)
        if optimizer and optimizer.schedule and self.schedule:
            raise InputError("algorithm.schedule and optimizer.schedule are both given; keep one")
        quantizer = quantizer or Quantizer.model_validate({})
        resolution = Resolution(self, quantizer, optimizer=optimizer or Optimizer.model_validate({}))
        quantizer = quantizer.with_adaptive_spacing()
        resolution = resolution.replace_quantizer(quantizer, "follows the size of the messages, in any units")
        if not self.step and gain and "full" in context.problem.preconditioners:  # a linear model
            preconditioner = context.problem.choose_preconditioner(context.task, context.constraint)
            resolution = resolution.fill_algorithm(preconditioner=preconditioner)
        resolution = resolution.fill_algorithm(**resolution.algorithm._choose_step(quantizer, context, gain))
        resolution.algorithm._check_conditioning(context)
        step = resolution.algorithm.step * (gain or 1.0)  # at which plain SGD would move as far
        resolution = resolution.fill_quantizer(step, context.dim)
        resolution = resolution.fill_algorithm(
            **{"mixing": 1.0} | self.defaults(step, resolution.quantizer, context)
        )
        if self.mixing or (fraction := self.stable_mixing_fraction) == 1:
            return resolution
        algorithm = resolution.algorithm.model_copy(update={"mixing": fraction * resolution.algorithm.mixing})
        reason = f"{resolution.reasons['algorithm.mixing']}; × {fraction:.3g} for the delay or the momentum"
        return replace(
            resolution, algorithm=algorithm, reasons=resolution.reasons | {"algorithm.mixing": reason}
        )

    def _check_message_keys(self, context: PlanningContext) -> None:
        if (delay := self.delay_rounds or 0) > self.max_delay_rounds:
            raise InputError(
                f"algorithm.delay_rounds: '{self.kind}' allows at most {self.max_delay_rounds}, not {delay}; "
                "use exact-diffusion, choco or diffusion"
            )
        if delay and (context.outages or context.must_survive):
            raise InputError("algorithm.delay_rounds cannot be combined with outages or run.survive")
        if self.output_averaging and not context.problem.has_gradient:
            raise InputError("algorithm.output_averaging: the caller holds w; average it in your own loop")

    def _choose_step(self, quantizer: Quantizer, context: PlanningContext, gain: float | None) -> Defaults:
        if self.step and (self.max_step_curvature or not self.is_preconditioned):
            return {}
        theory = Theory(curvature=1.0) if self.is_preconditioned else context.theory
        delta = quantizer.resolved(_MAX_DEFAULT_STEP, context.dim).estimate_contraction(context.dim)
        delta = delta if self.learns_through_quantizer else 1.0
        # A round's steps must not move w further than the quantizer can follow.
        fraction = delta / self.local_steps if delta <= 0.5 else 1.0
        limit = min(0.5 * fraction / (theory.curvature or 1.0), delta / (theory.sample_curvature or delta))
        limit /= self.compute_amplification(context)
        limit = min(limit, self.compute_graph_limit(context) / (theory.curvature or 1.0))
        reason = f"the smaller of {_MAX_DEFAULT_STEP} and the stability limit {limit:.3g}"
        reason += f", divided by {gain:.3g} for momentum" if gain and gain != 1 else ""
        defaults: Defaults = {"step": (min(_MAX_DEFAULT_STEP, limit) / (gain or 1.0), reason)}
        if gain is None:
            defaults["step"] = _MAX_DEFAULT_STEP, "the optimizer normalizes gradients"
        if self.is_preconditioned:
            defaults["max_step_curvature"] = limit / (gain or 1.0), f"stable for {self.kind}"
        return defaults

    def _check_conditioning(self, context: PlanningContext) -> None:
        problem, kind = context.problem, self.preconditioner
        if kind and kind not in (choices := problem.list_preconditioners(context.task, context.constraint)):
            remedy = f"choose from {format_list(choices)}"
            raise InputError(
                f"algorithm.preconditioner: '{kind}' does not apply to '{problem.kind}'; {remedy}"
            )
        if kind == "full" and context.constraint.blocks:
            raise InputError("algorithm.preconditioner: 'full' would change a block subspace; use diagonal")
        if self.variance_reduction and not problem.has_rows:
            raise InputError(
                f"algorithm.variance_reduction: '{problem.kind}' has no rows; use algorithm.schedule"
            )
