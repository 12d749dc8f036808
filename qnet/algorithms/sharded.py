"""Local steps, and a quantized average of the agents' changes that is reduced in shards along trees."""

from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np

from qnet.algorithms.agent import Agent
from qnet.algorithms.base import Defaults, PlanningContext, Resolution
from qnet.algorithms.gossip import Gossip
from qnet.algorithms.outer_rate import OuterRate
from qnet.comm.sharded_mean import ShardedMean
from qnet.core.arrays import compute_offsets
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, Count, Fraction, Positive
from qnet.optimizers.base import Optimizer
from qnet.problems.external import ExternalTensors
from qnet.quantizers.base import Quantizer
from qnet.quantizers.per_segment import PerSegment
from qnet.quantizers.relative import Relative
from qnet.quantizers.spaced import build_keyword_validator


class Sharded(Gossip):
    """x = w − φ;  φ += λ Q(Σ_k Q(x_k))/N;  w = φ + βx, where x then holds only what its agent did not send.

    An error memory outside w would wind up: the local steps would propose the unsent change again.
    """

    supports_directed_graphs = True
    survives_failures = False
    uses_shard_trees = True
    default_code = "adaptive"
    common_state = "phi"

    kind: str = "sharded"
    local_steps: Count = 6
    """H: gradient steps between rounds."""
    max_local_steps: Count | None = None
    """`DecentralizedOptimizer` raises H to this as the learning rate falls. Without it a given H is fixed."""
    outer_rate: Annotated[Positive | Literal["adaptive"], build_keyword_validator("adaptive")] = "adaptive"
    """λ. If `adaptive`, each tensor's rises from 1 over the first rounds, and falls where it overshoots."""
    max_outer_rate: Auto[Positive] = AUTO
    """The limit of an adaptive λ."""
    error_decay: Fraction = 0.95
    """β: the fraction of the unsent change that is kept for the next round."""
    threshold: Positive | None = None
    """Without a `quantizer`: an agent sends the components above this multiple of a tensor's mean |x|."""
    broadcast_threshold: Positive | None = None
    """Without a `quantizer`: that multiple for an owner's message to all agents."""

    def run_round(self, agent: Agent) -> None:
        w, phi, quantizer = agent.w, agent.declare_state("phi", start=agent.w), agent.context.quantizer
        if self.broadcast_threshold:
            quantizer = quantizer.model_copy(update={"then": Relative(threshold=self.broadcast_threshold)})
        mean = ShardedMean(agent.context, w.array, phi.array, quantizer)
        ends = compute_offsets(quantizer.split_dim(int(agent.context.rows.dims[0])))
        boundaries = [np.unique(ends.clip(shard.start, shard.stop)) for shard in mean.shards]
        limits = (1.0, self.max_outer_rate) if self.outer_rate == "adaptive" else (self.outer_rate,) * 2
        rate = OuterRate(agent.context, w.array, boundaries, *limits)

        w -= phi
        for step in (mean.gather_sums, rate.scale_shards, mean.broadcast_means, rate.unscale_shards):
            agent.call_function(step, outputs=[w, phi])
        w[:] = phi + self.error_decay * w

    def compute_effective_gap(self, context: PlanningContext) -> float:
        return 1.0

    def resolve_defaults(
        self, context: PlanningContext, quantizer: Quantizer | None, optimizer: Optimizer | None
    ) -> Resolution[Self]:
        self._check_applicable(context)
        has_thresholds, is_alone = self.threshold or self.broadcast_threshold, context.graph.agents == 1
        defaults: Defaults = {"max_outer_rate": (1.0, "there is nothing to average") if is_alone else 3.0}
        if has_thresholds or not (quantizer or is_alone):
            defaults |= {"threshold": 2.0, "broadcast_threshold": 2.0}
        if isinstance(context.problem, ExternalTensors) and "local_steps" not in self.model_fields_set:
            defaults["max_local_steps"] = 4 * self.local_steps
        chosen = Resolution(self, quantizer or Quantizer.model_validate("none")).fill_algorithm(**defaults)
        if threshold := chosen.algorithm.threshold:
            implied = PerSegment(then=Relative(threshold=threshold)).with_segments(context.task.segments)
            if quantizer and quantizer != implied:  # a stored run has both
                raise InputError("algorithm.threshold and broadcast_threshold replace `quantizer`; keep one")
            chosen = replace(chosen, quantizer=implied)
        resolution = Gossip.resolve_defaults(chosen.algorithm, context, chosen.quantizer, optimizer)
        return replace(resolution, reasons=chosen.reasons | resolution.reasons)

    def _check_applicable(self, context: PlanningContext) -> None:
        conflicts = {
            "a subspace other than consensus": not context.constraint.consensus or context.constraint.blocks,
            "outages": context.outages,
            "run.survive": context.must_survive,
            "algorithm.mixing": self.mixing not in (None, 1),
            "algorithm.links": self.links == "sparse",
            "algorithm.max_local_steps outside DecentralizedOptimizer": self.max_local_steps
            and not isinstance(context.problem, ExternalTensors),
        }
        for name in filter(conflicts.get, conflicts):
            raise InputError(f"algorithm: 'sharded' does not support {name}; leave that out, or use choco")
