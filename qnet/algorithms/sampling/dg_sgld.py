"""DG-SGLD: a Gibbs sampler in which each client has a copy z_i of θ, coupled to it by a quadratic penalty."""

import math

from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.rowwise import bind_axpby
from qnet.algorithms.sampling.base import RELATIVE_STEP, Curvature, DrawRecorder, Iteration, choose_step
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.local import LocalSteps
from qnet.algorithms.sampling.monitor import bind_monitor
from qnet.algorithms.sampling.star import Star
from qnet.algorithms.sampling.steps import bind_langevin_step, bind_normals
from qnet.core.kinds import AUTO, Auto, Positive


class DgSgld(LocalSteps):
    """z_i ← z_i − γ(∇U_i(z_i) + (z_i − θ)/ρ) + √(2γ)Z; the server draws θ given all z_i and the prior."""

    kind: str = "dg-sgld"
    rho: Auto[Positive] = AUTO
    """ρ: each client's likelihood is convolved with N(0, ρI). By default that widens it by 5% at most."""

    def list_defaults(self, context: PlanningContext) -> Defaults:
        rho = self.rho or RELATIVE_STEP / Curvature.from_context(context, "rho").local
        defaults = {"rho": (rho, "widens a client's likelihood by 5% at most")}
        if self.step is None:
            curvature = Curvature.from_context(context)
            defaults["step"] = choose_step(1 / rho + curvature.local * (1 + curvature.batch_ratio), 2)
        return defaults

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        star, w, coupling = Star(potential.context), potential.w, 1 / self.rho
        z, drift = star.context.declare_state("z"), star.rows.allocate_zeros()
        z[:] = w
        estimate_gradient = potential.bind_gradient(z, drift, star.active)
        add_coupling = bind_axpby(star.dim, drift, 1, w, -coupling, star.active)
        take_step = bind_langevin_step(star.dim, star.rows, z, drift, self.step, coupling, star.active)

        def take_local_step(step_index: int) -> None:
            estimate_gradient(step_index)
            add_coupling()
            take_step(step_index)

        run_round, uplink = self.bind_round(star, w, z, take_local_step, restarts=False)
        theta, draw_noise = star.split_rows(w)[0], bind_normals(star.dim, star.server, "gibbs")
        precision = star.client_count * coupling + potential.prior
        monitor_chain = bind_monitor(self, potential, star.server, record_draw)

        def run_iteration(round_index: int) -> None:
            run_round(round_index)
            mean = (star.client_count * theta + uplink.total) * (coupling / precision)
            theta[:] = mean + draw_noise(round_index).ravel() / math.sqrt(precision)
            monitor_chain(round_index)

        return run_iteration
