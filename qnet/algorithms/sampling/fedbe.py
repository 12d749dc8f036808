"""FedBE: an ensemble drawn around the clients' models, and distilled into the next global one."""

from typing import Literal

import numpy as np

from qnet.algorithms.base import Defaults, PlanningContext
from qnet.algorithms.rowwise import bind_axpby
from qnet.algorithms.sampling.base import DrawRecorder, Iteration
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.local import LocalSteps
from qnet.algorithms.sampling.monitor import bind_monitor
from qnet.algorithms.sampling.star import Star, Uplink
from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.core.kinds import AUTO, Auto, Count, NonNegativeInt, Positive
from qnet.core.randomness import derive_keys
from qnet.problems.base import DataCosts

_DISTILLING_BATCH = 128


class FedBe(LocalSteps):
    """Clients descend from θ; the server draws `models` models from theirs, and distils them into θ.

    A kept round yields all of its models as draws. They are an ensemble, not a posterior's draws,
    and the prior plays no part.
    """

    kind: str = "fedbe"
    step: Auto[Positive] = AUTO
    """The step of descent on a mean loss, for clients and server. By default 0.5 / curvature, or 0.05."""
    ensemble: Literal["gauss", "dirichlet"] = "gauss"
    """Draw from a diagonal Gaussian fitted to the clients' models, or mix them in Dirichlet proportions."""
    models: Count = 10
    """Models drawn in a round."""
    concentration: Positive = 0.5
    """The Dirichlet's parameter."""
    distil_steps: Auto[NonNegativeInt] = AUTO
    """The server's steps in a round. By default 20, or none without `problem.unlabelled`."""

    def list_defaults(self, context: PlanningContext) -> Defaults:
        can_distil = context.task.shared.get("unlabelled") is not None and context.task.shared["classes"]
        if self.distil_steps and not can_distil:
            raise InputError(
                "algorithm.distil_steps needs a classifier and inputs on the server; set problem.unlabelled"
            )
        step = 0.5 / (context.theory.curvature or 10), "0.5 / curvature, or 0.05 where that is unknown"
        return {"step": step, "distil_steps": 20 if can_distil else 0}

    def count_draws(self, iterations: int) -> int:
        return self.models * super().count_draws(iterations)

    def bind_iteration(self, potential: Potential, record_draw: DrawRecorder) -> Iteration:
        star, w, rows = Star(potential.context), potential.w, potential.context.rows
        local, gradient = rows.allocate_zeros(), rows.allocate_zeros()
        compute_gradient = potential.costs.bind_gradient(local, gradient, active=star.active)
        take_step = bind_axpby(star.dim, local, 1, gradient, -self.step, star.active)

        def take_local_step(step_index: int) -> None:
            compute_gradient(step_index)
            take_step()

        run_round, uplink = self.bind_round(star, w, local, take_local_step, restarts=True)
        count_uplink = Uplink(star, potential.row_counts.astype(w.dtype), self.float_quantizer)
        counts_state = star.context.declare_state("sizes", star.server.with_dims(star.client_count))
        row_counts = counts_state.reshape(-1, star.client_count)
        theta = star.split_rows(w)[0].reshape(-1, star.dim)
        monitor_chain = bind_monitor(self, potential, star.server, None)

        def run_iteration(round_index: int) -> None:
            if round_index == 0:
                count_uplink.run_round(0)
            run_round(round_index)
            if not len(theta):
                return
            if round_index == 0:
                row_counts[:] = count_uplink.sort_received()[:, :, 0].T
            clients, ensemble = theta + uplink.sort_received(), np.zeros((self.models, *theta.shape), w.dtype)
            for chain, key in enumerate(derive_keys(rows.seed, "ensemble", rows.repeats, round_index)):
                rng, weights = np.random.default_rng(key), row_counts[chain] / row_counts[chain].sum()
                theta[chain] = _average_models(weights, clients[:, chain])
                ensemble[:, chain] = self._draw_models(clients[:, chain], weights, theta[chain], rng)
                if self.distil_steps:
                    self._distil_models(potential.costs, ensemble[:, chain], theta[chain], rng)
            monitor_chain(round_index)
            for model in ensemble if self.is_draw(round_index) else ():
                record_draw(model.ravel())

        return run_iteration

    def _draw_models(
        self, clients: Floats, weights: Floats, mean: Floats, rng: np.random.Generator
    ) -> Floats:
        if self.ensemble == "gauss":
            deviation = np.sqrt(_average_models(weights, np.square(clients - mean)))
            return mean + deviation * rng.standard_normal((self.models, len(mean)))
        nonempty = np.flatnonzero(weights)
        mixtures = weights[nonempty] * rng.dirichlet(np.full(len(nonempty), self.concentration), self.models)
        return np.stack([_average_models(row / row.sum(), clients[nonempty]) for row in mixtures])

    def _distil_models(
        self, costs: DataCosts, models: Floats, student: Floats, rng: np.random.Generator
    ) -> None:
        inputs = costs.unlabelled
        soft_labels = np.mean([costs.predict_probabilities(model, inputs) for model in models], axis=0)
        for batch in rng.integers(len(inputs), size=(self.distil_steps, _DISTILLING_BATCH)):
            student -= self.step * costs.compute_soft_gradient(student, inputs[batch], soft_labels[batch])


def _average_models(weights: Floats, models: Floats) -> Floats:
    return (weights[:, None] * models).sum(axis=0)
