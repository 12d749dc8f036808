"""`problem: gaussian`, the mean of Gaussian examples: the only problem with a closed-form posterior."""

import numpy as np

from qnet.core.arrays import Bools, Floats, Ints, Keys, Ragged
from qnet.core.jit import bind_kernel, kernel
from qnet.core.randomness import fold_key
from qnet.core.rows import Rows
from qnet.network.constraint import Constraint
from qnet.problems.base import Costs, DataCosts, GradientFn, Preconditioner, Task, Theory
from qnet.problems.coordinates import ComponentGroups, MagnitudeScaling
from qnet.problems.data.problem import DataProblem
from qnet.problems.isotropic import Projection, compute_agent_means
from qnet.problems.minibatch import build_batch_layout, compute_batch_sizes, draw_index


class Gaussian(DataProblem):
    """J_k = the mean of ½‖w − x‖² over agent k's rows x: an unknown mean with unit covariance."""

    preconditioners = ("none", "scalar", "diagonal")

    kind: str = "gaussian"

    def build_costs(self, task: Task, rows: Rows) -> DataCosts:
        return _GaussianCosts(rows, self.load_agent_data(task)["x"], self.batch)

    def choose_preconditioner(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, str]:
        return "diagonal", "the columns may have different units"

    def build_coordinates(self, costs: Costs, kind: str, groups: ComponentGroups | None) -> MagnitudeScaling:
        assert isinstance(costs, _GaussianCosts)
        return MagnitudeScaling(costs.rows, {"x": costs.x}, groups)

    def compute_theory(self, task: Task, constraint: Constraint) -> Theory:
        if (x := task.owned.get("x")) is None:
            return Theory(curvature=1.0)
        weights = self.compute_agent_weights(x.sizes)
        projection, curvature = Projection(constraint, task.dims, weights), float(weights.max()) or 1.0
        if projection.convexity is None:
            return Theory(curvature=curvature)
        means, total_variances = _compute_moments(x)
        batches = compute_batch_sizes(self.batch, x.sizes)
        variances = weights**2 * (batches < x.sizes) * total_variances / np.maximum(batches, 1) / task.dims
        # The MSD depends only on the trace of each agent's covariance, unless A mixes its components.
        msd = None if constraint.blocks else projection.compute_msd_per_step(variances, np.zeros(means.size))
        return Theory(projection.compute_optimum(means), msd or None, curvature, projection.convexity)

    def compute_scores(self, task: Task, estimates: Floats) -> dict[str, float]:
        if (x := task.owned.get("x")) is None:
            return {}
        squared_distance = np.square(estimates - x.values.mean(axis=0)).sum(axis=-1).mean()
        return {"loss": float(squared_distance + x.values.var(axis=0).sum()) / 2}


def _compute_moments(x: Ragged) -> tuple[Floats, Floats]:
    """Return each agent's mean example and the trace of its examples' covariance."""
    means = compute_agent_means(x)
    distances = np.square(x.values - np.repeat(means, x.sizes, axis=0)).sum(axis=1, keepdims=True)
    return means, compute_agent_means(Ragged(distances, x.starts))[:, 0]


class _GaussianCosts(DataCosts):
    def __init__(self, rows: Rows, x: Ragged, batch: float | None) -> None:
        self.rows, self.x, self.sizes, self.batches = rows, x, x.sizes, compute_batch_sizes(batch, x.sizes)
        self._means, self._total_variances = _compute_moments(x)

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        dim, keys = self._means.shape[1], self.rows.derive_keys("batch")
        layout = build_batch_layout(self.rows, self.x.starts, self.sizes if full else self.batches)
        arrays = w.reshape(-1, dim), out.reshape(-1, dim), self.x.values, self._means, layout
        return bind_kernel(_write_gradients, *arrays, keys, active, call_types=(int,))

    def compute_losses(self, w: Floats) -> Floats:
        distances = np.square(self.rows.view_3d(w) - self._means[:, None]).sum(axis=2)
        return ((distances + self._total_variances[:, None]) / 2 * (self.sizes > 0)[:, None]).ravel()


@kernel
def _write_gradients(
    w: Floats, out: Floats, x: Floats, means: Floats, layout: Ints, keys: Keys, active: Bools, iteration: int
) -> None:
    for row in range(len(w)):
        if not active[row]:
            continue
        offset, size, batch = layout[row, 0], layout[row, 1], layout[row, 2]
        estimate, gradient = w[row], out[row]
        if batch == size:
            mean = means[row // (len(w) // len(means))]
            for j in range(len(mean)):
                gradient[j] = estimate[j] - mean[j] if size else 0.0
            continue
        key, weight = fold_key(keys[row], iteration), 1 / batch
        for j in range(len(gradient)):
            gradient[j] = estimate[j]
        for position in range(batch):
            example = x[draw_index(key, position, offset, size, batch)]
            for j in range(len(example)):
                gradient[j] -= weight * example[j]
