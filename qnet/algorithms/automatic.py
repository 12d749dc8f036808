"""Chooses a recursion without bias, and its step, for an experiment that names no algorithm."""

import math
from dataclasses import replace
from typing import Any

from qnet.algorithms.base import Algorithm, Defaults, PlanningContext, Resolution
from qnet.algorithms.gossip import Gossip
from qnet.optimizers.base import Optimizer
from qnet.optimizers.schedules import Schedule
from qnet.optimizers.sgd import Sgd
from qnet.quantizers.base import Quantizer

_E_FOLDINGS = 18  # by which the error should fall in each half of the run: a factor of about 10⁸
_MOMENTUM = 0.9
_DECAY_GAIN = 2.0  # c in the step c / (convexity · iteration); it costs c²/(2c − 1) of the optimal MSD
_ASSUMED_CONDITION_NUMBER = 10  # where the convexity is unknown
_DECAY_PERIODS = 100  # time scales of the schedule in a run
_MIN_DECAYING_ITERATIONS = 10_000
# Of the best step in theory, which omits the agents' disagreement. It costs at most 1 dB.
_TRACKING_FACTOR = 0.5


class Automatic(Gossip):
    """Resolves to `exact-diffusion` where that applies, and otherwise to the closest alternative."""

    kind: str = "auto"

    def resolve_defaults(
        self, context: PlanningContext, quantizer: Quantizer | None, optimizer: Optimizer | None
    ) -> Resolution[Any]:
        kind, reason = _choose_kind(context, optimizer)
        algorithm: Any = Algorithm.model_validate(self.dump_config() | {"kind": kind})
        quantizer = quantizer or Quantizer.model_validate({})
        chosen = Resolution(algorithm, quantizer, {"algorithm.kind": reason}, optimizer)
        if not self.step and context.problem.has_gradient and (not optimizer or optimizer.gradient_gain):
            chosen = _choose_step(_choose_conditioning(chosen, context), context)
        elif not self.step and context.problem.preconditions_any_optimizer:
            chosen = _choose_conditioning(chosen, context)
        resolution = chosen.algorithm.resolve_defaults(context, quantizer, chosen.optimizer)
        return replace(resolution, reasons=chosen.reasons | resolution.reasons, iterations=chosen.iterations)


def _choose_kind(context: PlanningContext, optimizer: Optimizer | None) -> tuple[str, str]:
    if not context.problem.has_gradient:
        return "push-sum" if context.graph.directed else "diffusion", "assumes nothing of the caller's steps"
    if context.graph.directed:
        return "push-diging", "has no bias on a directed graph"
    if context.must_survive:
        return "choco", "stays correct when agents fail, as run.survive requires"
    if optimizer and not optimizer.gradient_gain:
        return "beer", "has no bias with an optimizer that rescales gradients"
    if not context.constraint.symmetric:
        return "beer", "has no bias with an A that is not symmetric"
    return "exact-diffusion", "has no bias when the agents' data differ"


def _choose_conditioning(chosen: Resolution[Any], context: PlanningContext) -> Resolution[Any]:
    problem, task = context.problem, context.task
    defaults: Defaults = {"preconditioner": problem.choose_preconditioner(task, context.constraint)}
    if problem.get_gradient_noise(task) == "finite":
        defaults["variance_reduction"] = True, "removes the noise of sampling rows"
    return chosen.fill_algorithm(**defaults)


def _choose_step(chosen: Resolution[Any], context: PlanningContext) -> Resolution[Any]:
    """Choose the step, its decay or momentum, and the run's length. None depends on the agents' rows."""
    algorithm, optimizer, theory = chosen.algorithm, chosen.optimizer, context.theory
    # The gains depend on the quantizer, but not on the step.
    gains = algorithm.fill_defaults(step=1.0).resolve_defaults(context, chosen.quantizer, optimizer).algorithm
    gap, limit = gains.compute_effective_gap(context), gains.compute_step_limit(context)
    relative_step = min(limit, gains.compute_relative_step(gap) / algorithm.local_steps)
    relative_step = min(relative_step, gains.compute_graph_limit(context))
    curvature, gain = 1.0, (optimizer and optimizer.gradient_gain) or 1.0
    if algorithm.is_preconditioned:
        chosen = chosen.fill_algorithm(max_step_curvature=(limit / gain, f"stable for {algorithm.kind}"))
    elif theory.curvature:
        curvature = theory.curvature
        if theory.sample_curvature:
            relative_step = min(relative_step, limit * curvature / theory.sample_curvature / 2)
    reason = f"step × curvature = {relative_step:.3g} is stable, and suits the spectral gap {gap:.3g}"
    if is_tracking := bool(theory.lag_per_inverse_step):
        balanced_step = math.sqrt(theory.lag_per_inverse_step / (theory.msd_per_step or 1e-300))
        if _TRACKING_FACTOR * balanced_step * curvature < relative_step:
            relative_step = _TRACKING_FACTOR * balanced_step * curvature
            reason = "balances gradient noise against lag behind the drift"
    chosen = chosen.fill_algorithm(step=(relative_step / curvature / gain, reason))
    rate = relative_step / 2  # at which the error falls, if the Hessians are about equal

    noise = context.problem.probe_gradient_noise(context.task)
    is_noisy = noise != "none" and not algorithm.variance_reduction
    has_schedule = algorithm.schedule or (optimizer and optimizer.schedule)
    if (is_noisy or not algorithm.is_unbiased) and not (has_schedule or is_tracking):
        convexity = curvature / _ASSUMED_CONDITION_NUMBER
        if noise == "stream" and theory.convexity and not algorithm.is_preconditioned:
            convexity = theory.convexity
        every = math.ceil(_DECAY_GAIN * curvature / convexity / relative_step)
        schedule = Schedule(every=every, delay=_E_FOLDINGS * every)
        reason = f"a decaying step removes the {'gradient noise' if is_noisy else 'bias'}"
        count = max(_DECAY_PERIODS * every, _MIN_DECAYING_ITERATIONS, math.ceil(_E_FOLDINGS / gap))
        iterations = count, "the decaying step outlasts the transient, and averages the noise"
        return replace(chosen.fill_algorithm(schedule=(schedule, reason)), iterations=iterations)
    allows_momentum = noise == "none" and not optimizer and algorithm.kind == "exact-diffusion"
    if allows_momentum and context.problem.is_ill_conditioned(algorithm.preconditioner):
        reasons = chosen.reasons | {"optimizer.momentum": "the preconditioner leaves the curvature uneven"}
        chosen = replace(chosen, optimizer=Sgd(momentum=_MOMENTUM, nesterov=True), reasons=reasons)
        rate = min(rate, (1 - _MOMENTUM) / 2, gap / algorithm.local_steps)
    reason = f"the error falls by about {rate:.3g} of itself an iteration"
    return replace(chosen, iterations=(math.ceil(2 * _E_FOLDINGS / rate), reason))
