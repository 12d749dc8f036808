"""Reduces the variance of minibatch gradients with a reference point, as in SVRG."""

from collections.abc import Callable

import numpy as np

from qnet.algorithms.rowwise import bind_axpby
from qnet.comm.context import ChannelContext
from qnet.core.arrays import Bools, Floats

Estimator = Callable[[int], None]  # takes the minibatch's index, and writes into a bound array


class ControlVariate:
    """A reference point ζ for each hosted row, with the exact gradient there.

    `w` is the current point, and `bind_gradient` has the signature of `Costs.bind_gradient`.
    """

    def __init__(self, context: ChannelContext, w: Floats, bind_gradient: Callable[..., Estimator]) -> None:
        self._context, self._bind_gradient = context, bind_gradient
        self._dim = int(context.routing.dims.max())
        self._point = context.declare_state("anchor")
        self._gradient = context.declare_state("anchor gradient")
        self._mask = np.zeros(len(context.rows), bool)
        self._copy_point = bind_axpby(self._dim, self._point, 0, w, 1, self._mask)
        self._compute_gradient = bind_gradient(self._point, self._gradient, active=self._mask, full=True)

    def move_point(self, mask: Bools) -> None:
        """Set ζ = w in the rows that `mask` selects."""
        self._mask[:] = mask
        self._copy_point()
        self._compute_gradient(0)

    def reduce_variance(self, estimate: Estimator, out: Floats, active: Bools | None = None) -> Estimator:
        """`estimate`, minus the same minibatch's gradient at ζ, plus the exact gradient there."""
        noise = np.zeros_like(out)
        estimate_at_reference = self._bind_gradient(self._point, noise, active=active)
        subtract_mean = bind_axpby(self._dim, noise, 1, self._gradient, -1, active)
        subtract_noise = bind_axpby(self._dim, out, 1, noise, -1, active)

        def estimate_gradient(batch_index: int) -> None:
            estimate(batch_index)
            estimate_at_reference(batch_index)
            subtract_mean()
            subtract_noise()

        return estimate_gradient

    def refresh_periodically(self, estimate: Estimator, period: int, active: Bools) -> Estimator:
        """`estimate`, after moving ζ in each row that is active for the first time in a period."""
        is_stale = self._context.declare_state("stale", self._context.rows.with_dims(1))

        def estimate_gradient(batch_index: int) -> None:
            if batch_index % period == 0:
                is_stale.fill(1)
            if is_stale @ active:
                self.move_point(active & (is_stale > 0))
                is_stale[active] = 0
            estimate(batch_index)

        return estimate_gradient
