"""FSGLD: one chain that visits a client at a time, corrected by surrogates of the others' likelihoods."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.sampling.base import Curvature, DrawRecorder, Iteration, choose_step
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.local import LocalSteps
from qnet.algorithms.sampling.monitor import bind_monitor
from qnet.algorithms.sampling.star import Star, Uplink
from qnet.algorithms.sampling.steps import bind_langevin_step
from qnet.core.arrays import Floats
from qnet.core.kinds import Count
from qnet.core.randomness import derive_keys, draw_uniforms

_FIRST_FIT_BATCH = 2**40  # the index of the first minibatch for fitting, beyond those of any run


class Fsgld(LocalSteps):
    """A client c, drawn uniformly from the K, takes Langevin steps on ∇U₀ + K(∇U_c − ∇Ũ_c) + Σ ∇Ũ_i.

    Each ∇Ũ_i(θ) = slope_i · θ + offset_i, component by component, is fitted once.
    """

    kind: str = "fsgld"
    fit_steps: Annotated[Count, Field(ge=4)] = 2000
    """Langevin steps that each client takes alone. Its surrogate is fitted to the second half."""

    def list_defaults(self, context: PlanningContext) -> Defaults:
        if self.step:
            return {}
        curvature = Curvature.from_context(context)
        max_curvature = max(curvature.total, (context.graph.agents - 1) * curvature.local)
        return {"step": choose_step(max_curvature * (1 + curvature.batch_ratio))}

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        star, w, rows = Star(potential.context), potential.w, potential.context.rows
        local, drift, client_count = rows.allocate_zeros(), rows.allocate_zeros(), star.client_count
        # Client c adds Σ ∇Ũ_i − K∇Ũ_c to K∇U_c. These are that term's slope and offset.
        slope, offset = star.context.declare_state("slope"), star.context.declare_state("offset")
        estimate_gradient = potential.bind_gradient(local, drift, star.active)
        take_step = bind_langevin_step(star.dim, rows, local, drift, self.step, potential.prior, star.active)
        points, drifts, slopes, offsets = (x.reshape(-1, star.dim) for x in (local, drift, slope, offset))

        def take_local_step(step_index: int) -> None:
            estimate_gradient(step_index)
            active = np.flatnonzero(star.active)
            drifts[active] = client_count * drifts[active] + slopes[active] * points[active] + offsets[active]
            take_step(step_index)

        run_round, uplink = self.bind_round(star, w, local, take_local_step, restarts=True)
        fit_surrogates, sum_over_clients = self._bind_fit(star, potential), self._bind_allreduce(star)
        theta, visit_keys = star.split_rows(w)[0], derive_keys(rows.seed, "visit", rows.repeats)
        monitor_chain = bind_monitor(self, potential, star.server, record_draw)

        def run_iteration(round_index: int) -> None:
            if round_index == 0:
                for index, (state, fitted) in enumerate(zip((slope, offset), fit_surrogates(), strict=True)):
                    state[:] = sum_over_clients(index, fitted) - client_count * fitted
            visited = (draw_uniforms(visit_keys, round_index) * client_count).astype(int)
            star.set_participants(np.arange(client_count)[:, None] == visited)
            run_round(round_index)
            theta[:] += uplink.total
            monitor_chain(round_index)

        return run_iteration

    def _bind_fit(self, star: Star, potential: Potential) -> Callable[[], tuple[Floats, Floats]]:
        """Return a function that regresses each client's gradient on θ, along a chain on its U_i + U₀/K."""
        rows, step, sample_count = star.rows, self.step * star.client_count, self.fit_steps // 2
        point, gradient = rows.allocate_zeros(), rows.allocate_zeros()
        prior = potential.prior / star.client_count
        estimate_gradient = potential.bind_gradient(point, gradient, star.active)
        take_step = bind_langevin_step(star.dim, rows, point, gradient, step, prior, star.active, "fit")

        def fit_surrogates() -> tuple[Floats, Floats]:
            point[:] = potential.w
            for index in range(self.fit_steps - sample_count):
                estimate_gradient(_FIRST_FIT_BATCH + index)
                take_step(index)
            origin, sums = point.astype(float), np.zeros((4, rows.size))
            for index in range(self.fit_steps - sample_count, self.fit_steps):
                estimate_gradient(_FIRST_FIT_BATCH + index)
                shift = point - origin
                sums += shift, gradient, shift * shift, shift * gradient
                take_step(index)
            x, g, xx, xg = sums / sample_count
            slope = np.clip(np.nan_to_num((xg - x * g) / (xx - x * x)), 0, 1 / step)
            return slope, g - slope * (origin + x)

        return fit_surrogates

    def _bind_allreduce(self, star: Star) -> Callable[[int, Floats], Floats]:
        """Return a function of a round and the clients' vectors that gives each their sum, via the server."""
        vectors, quantizer = star.rows.allocate_zeros(), self.float_quantizer
        uplink, broadcast_sum = Uplink(star, vectors, quantizer), star.bind_broadcast(vectors, quantizer)

        def sum_over_clients(round_index: int, values: Floats) -> Floats:
            vectors[:] = values
            uplink.run_round(round_index)
            star.split_rows(vectors)[0][:] = uplink.total
            broadcast_sum(round_index)
            return vectors

        return sum_over_clients
