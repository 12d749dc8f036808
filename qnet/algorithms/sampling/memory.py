"""The memory of each client's gradient, with which only the gradient's change has to be sent."""

from qnet.algorithms.rowwise import bind_axpby, bind_sum
from qnet.algorithms.sampling.star import Star, Uplink
from qnet.core.arrays import Floats


class Memory:
    """η_i, which client i and the server both hold, and to which both add `rate` times each message."""

    def __init__(self, star: Star, gradients: Floats, uplink: Uplink, rate: float) -> None:
        context, self._rate, total = star.context, rate, star.server.allocate_zeros()
        self.values = context.declare_state("memory", uplink.rows)
        client_gradients, active = star.split_rows(gradients)[1], star.split_rows(star.active)[1]
        self.subtract_values = bind_axpby(star.dim, client_gradients, 1, self.values, -1, active)
        self._sum_values = bind_sum(total, self.values, uplink.rows.agents)
        self._add_total = bind_axpby(star.dim, uplink.total, 1, total, 1)
        self._update_values = bind_axpby(star.dim, self.values, 1, uplink.received, rate)

        def clear_failed_clients() -> None:
            uplink.rows.view_3d(self.values)[~context.alive[uplink.rows.agents]] = 0

        context.failure_callbacks.append(clear_failed_clients)

    def add_and_update(self) -> None:
        """Add Σ η_i to the uplink's total, and then update each η_i from its message."""
        self._sum_values()
        self._add_total()
        if self._rate:
            self._update_values()
