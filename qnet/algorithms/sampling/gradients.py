"""Estimators of ∇U_i. Each is a function of the minibatch's index that writes into a bound array."""

from qnet.algorithms.control_variate import Estimator
from qnet.algorithms.rowwise import bind_axpby
from qnet.comm.context import ChannelContext
from qnet.core.arrays import Bools, Floats
from qnet.problems.base import Costs, DataCosts, Problem
from qnet.problems.data.problem import DataProblem


class Potential:
    """The hosted agents' U_i (row count × cost) and the prior. `w` is each hosted row's current point."""

    def __init__(self, context: ChannelContext, problem: Problem, costs: Costs, w: Floats) -> None:
        assert isinstance(costs, DataCosts) and isinstance(problem, DataProblem)
        self.context, self.costs, self.w, self.dim = context, costs, w, int(context.routing.dims.max())
        self.prior, self.is_exact = problem.prior_precision, problem.batch is None
        self.row_counts = context.rows.expand_to_rows(costs.sizes).astype(float)

    def bind_gradient(
        self, w: Floats, out: Floats, active: Bools | None, *, full: bool = False, prior: Floats | float = 0.0
    ) -> Estimator:
        """(N_i/n_i) Σ_S ∇U_ij(w) + prior · w, over a minibatch S or, with `full`, all rows."""
        compute_mean = self.costs.bind_gradient(w, out, full=full, active=active)
        scale_mean = bind_axpby(self.dim, out, self.row_counts, w, prior, active)

        def estimate_gradient(batch_index: int) -> None:
            compute_mean(batch_index)
            scale_mean()

        return estimate_gradient
