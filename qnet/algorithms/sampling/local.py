"""The base of the federated baselines: θ goes down, clients take local steps, and their changes go up."""

from collections.abc import Callable
from typing import Self

import numpy as np

from qnet.algorithms.base import Defaults, PlanningContext, Resolution
from qnet.algorithms.sampling.base import Federated, Iteration
from qnet.algorithms.sampling.star import Star, Uplink
from qnet.core.arrays import Floats
from qnet.core.kinds import Count
from qnet.quantizers.base import Quantizer
from qnet.quantizers.none import Unquantized


class LocalSteps(Federated):
    """One iteration is one round. As published these methods send floats, which is the default here too."""

    local_steps: Count = 10
    """Gradient steps that a client takes in a round."""

    def list_defaults(self, context: PlanningContext) -> Defaults:
        raise NotImplementedError

    def choose_defaults(self, context: PlanningContext, quantizer: Quantizer | None) -> Resolution[Self]:
        resolution = Resolution(self, Unquantized()).fill_algorithm(**self.list_defaults(context))
        sampler = resolution.algorithm
        quantizer = quantizer or Unquantized(precision=self.precision or sampler.choose_precision(context))
        resolution = Resolution(sampler, quantizer, resolution.reasons)
        return resolution.fill_quantizer(sampler.compute_tolerance(context.dim), context.dim)

    def bind_round(
        self, star: Star, w: Floats, local: Floats, take_local_step: Callable[[int], None], restarts: bool
    ) -> tuple[Iteration, Uplink]:
        """Return a function that runs a round, and the uplink that then holds each client's Q(local − θ).

        θ is the server's row of `w`. With `restarts`, the clients' `local` points start each round at θ.
        """
        change, step_count = star.rows.allocate_zeros(), self.local_steps
        uplink, broadcast_theta = Uplink(star, change), star.bind_broadcast(w, self.float_quantizer)

        def run_round(round_index: int) -> None:
            broadcast_theta(round_index)
            if restarts:
                local[:] = w
            for step_index in range(round_index * step_count, (round_index + 1) * step_count):
                take_local_step(step_index)
            np.subtract(local, w, out=change)
            uplink.run_round(round_index)

        return run_round, uplink
