"""`problem: regression`: streaming linear regression, the experiment of the subspace-learning paper."""

import numpy as np

from qnet.core.arrays import Array, Bools, Floats, Ints, Keys, Ragged, compute_offsets, concatenate_ranges
from qnet.core.errors import InputError
from qnet.core.jit import UnrolledLength, bind_kernel, get_unrolled_length, kernel
from qnet.core.kinds import Count, NonNegative, NonNegativeInt
from qnet.core.memory import check_memory
from qnet.core.randomness import derive_keys
from qnet.core.rows import Rows
from qnet.files.arrays import ArraySource
from qnet.files.by_agent import read_by_agent
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph
from qnet.problems.base import Costs, GradientFn, GradientNoise, Problem, ProblemContext, Task, Theory
from qnet.problems.drift import Drift, attach_drift, compute_coefficient_variance
from qnet.problems.isotropic import Projection, read_agent_vectors
from qnet.problems.normals import fill_normals

_PLANNING_COPIES = 5  # measured peak memory of planning, in copies of all agents' vectors
_Inputs = tuple[Floats, Ints, Floats, Bools]  # (targets, layout, deviations, active)


class Regression(Problem):
    """J_k = ½E(d − uᵀw)², from one new sample d = uᵀw_k* + v per iteration, with Gaussian u and v."""

    kind: str = "regression"
    dim: Count | list[Count] | None = None
    """The dimension of random targets, or one per agent. The default is the subspace's, or 5."""
    targets: ArraySource | None = None
    """w_k*, one row per agent. The default is N(0.2, I) smoothed over the graph."""
    regressor_variance: ArraySource | None = None
    """σ²_u: one number, or one per agent. The default is drawn from U(0.5, 2)."""
    noise_variance: ArraySource | None = None
    """σ²_v: one number, or one per agent. The default is drawn from U(0.2, 0.8)."""
    drift_variance: NonNegative | None = None
    """Each iteration adds to w* a Gaussian step Δ in Range(U), with this mean of ‖Δ_k‖² over the agents."""
    seed: NonNegativeInt = 0
    """The seed of the random targets and variances, independent of `run.seed`."""

    def prepare_task(self, context: ProblemContext) -> Task:
        graph, rng = context.graph, np.random.default_rng(self.seed)
        regressor = self._read_variances("regressor_variance", rng.uniform(0.5, 2, graph.agents), graph)
        noise = self._read_variances("noise_variance", rng.uniform(0.2, 0.8, graph.agents), graph)
        if self.targets is not None:
            targets = read_agent_vectors(self.targets, self.dim, context, "problem.targets")
        else:
            dims = context.resolve_dims(self.dim, "problem.dim")
            check_memory(8 * _PLANNING_COPIES * int(dims.sum()), "planning for problem.dim", "reduce it")
            values: Floats = rng.normal(0.2, 1, dims.sum())
            if (dims == dims[0]).all():  # otherwise neighbours' components do not correspond
                values = _apply_heat_kernel(graph, values.reshape(graph.agents, -1)).ravel()
            targets = Ragged(values, compute_offsets(dims))
        regressor = regressor * context.holds_data
        variances = Ragged(np.column_stack([regressor, noise]), np.arange(graph.agents + 1))
        return Task(targets.sizes, {"targets": targets, "variances": variances})

    def complete_task(self, task: Task, constraint: Constraint) -> Task:
        return attach_drift(task, constraint, self.drift_variance) if self.drift_variance else task

    def build_costs(self, task: Task, rows: Rows) -> Costs:
        return _RegressionCosts(task, rows)

    def get_gradient_noise(self, task: Task) -> GradientNoise:
        return "stream"

    def compute_theory(self, task: Task, constraint: Constraint) -> Theory:
        targets = task.owned["targets"]
        regressor, noise = task.owned["variances"].values.T
        projection = Projection(constraint, task.dims, regressor)
        curvature, sample_curvature = float(regressor.max()), float((regressor * (task.dims + 2)).max())
        if projection.convexity is None:
            return Theory(curvature=curvature, sample_curvature=sample_curvature)
        optimum = projection.compute_optimum(targets.values)
        # S_k = σ²_u σ²_v I + σ⁴_u (eeᵀ + ‖e‖² I), with e = w_k* − w_k°
        scaled_errors = np.repeat(regressor, task.dims) * (targets.values - optimum)
        variances = regressor * noise + np.add.reduceat(scaled_errors**2, targets.starts[:-1])
        msd = projection.compute_msd_per_step(variances, scaled_errors)
        drift = compute_coefficient_variance(self.drift_variance or 0.0, constraint, task.dims)
        lag = drift * projection.compute_inverse_trace() / (2 * len(task.dims))
        return Theory(optimum, msd or None, curvature, projection.convexity, sample_curvature, lag)

    def _read_variances(self, name: str, default: Floats, graph: Graph) -> Floats:
        if (source := getattr(self, name)) is None:
            return default
        values = read_by_agent(source, key := f"problem.{name}", graph.labels).ravel()
        if len(values) not in (1, count := graph.agents):
            raise InputError(f"{key} has {len(values)} values for {count} agents; expected 1 or {count}")
        if values.min() < 0:
            raise InputError(f"{key} contains {values.min():g}; a variance must be non-negative")
        return np.broadcast_to(values, default.shape)


def _apply_heat_kernel(graph: Graph, values: Floats) -> Floats:
    """Compute exp(−2·Laplacian) @ values with a Chebyshev series.

    The series length grows as the square root of the maximum degree. The cost of SciPy's `expm_multiply`
    grows linearly in the degree, so it does not finish on a large star.
    """
    from scipy.sparse import csr_array, eye_array
    from scipy.sparse.csgraph import laplacian
    from scipy.special import ive

    if not len(graph.links):
        return values
    adjacency = graph.build_adjacency()
    matrix = csr_array(laplacian(adjacency.maximum(adjacency.T)))
    eigenvalue_bound = 2 * matrix.diagonal().max()
    rescaled = eye_array(graph.agents) - matrix * (2 / eigenvalue_bound)  # eigenvalues in [−1, 1]
    coefficients = ive(np.arange(int(8 * eigenvalue_bound**0.5) + 12), min(eigenvalue_bound, 1e6))
    previous, term = values, rescaled @ values
    total = coefficients[0] * values
    for coefficient in coefficients[coefficients > 1e-13][1:]:
        total += 2 * coefficient * term
        previous, term = term, 2 * (rescaled @ term) - previous
    return total


class _RegressionCosts(Costs):
    def __init__(self, task: Task, rows: Rows) -> None:
        self.rows, self._targets = rows, task.owned["targets"]
        self._deviations = np.sqrt(np.repeat(task.owned["variances"].values, len(rows.repeats), axis=0))
        self.drift = Drift(task.owned["drift"], rows) if "drift" in task.owned else None

    def _bind_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        if not (drift := self.drift):
            return self._bind_static_gradient(w, out, full, active)
        write_gradient = self._bind_static_gradient(relative := np.zeros_like(w), out, full, active)

        def write_displaced_gradient(iteration: int) -> None:
            np.subtract(w, drift.displacement, out=relative)
            write_gradient(iteration)

        return write_displaced_gradient

    def _bind_static_gradient(self, w: Floats, out: Floats, full: bool, active: Bools) -> GradientFn:
        rows, targets = self.rows, self._targets
        pair_counts = rows.expand_to_rows(rows.dims // 2 + 1)  # a row's normal draws are u followed by v
        target_starts, dims = rows.expand_to_rows(targets.starts[:-1]), rows.expand_to_rows(rows.dims)
        draw_starts = 2 * compute_offsets(pair_counts)[:-1]
        layout = np.column_stack([rows.starts[:-1], target_starts, dims, draw_starts]).astype(np.uint64)
        arrays = w, out, (targets.values, layout, self._deviations, active)
        if full:
            return bind_kernel(_write_exact_gradients, *arrays, call_types=(int,))
        row_keys: Array = np.repeat(rows.derive_keys("gradient"), pair_counts)
        keys = derive_keys(0, "pair", row_keys, concatenate_ranges(0 * pair_counts, pair_counts))
        draws, unrolled_length = np.zeros(2 * len(keys)), get_unrolled_length(rows.dims)
        return bind_kernel(_write_sampled_gradients, *arrays, keys, draws, unrolled_length, call_types=(int,))


@kernel
def _write_sampled_gradients(
    w: Floats, out: Floats, data: _Inputs, keys: Keys, draws: Floats, unrolled: UnrolledLength, iteration: int
) -> None:
    targets, layout, deviations, active = data
    fill_normals(draws, keys, iteration)
    for row in range(len(active)):
        if not active[row]:
            continue
        start, target_start, draw_start = layout[row, 0], layout[row, 1], layout[row, 3]
        dim = np.uint64(len(unrolled)) if len(unrolled) else layout[row, 2]
        product = 0.0
        for j in range(dim):
            product += draws[draw_start + j] * (w[start + j] - targets[target_start + j])
        sigma_u = deviations[row, 0]
        factor = sigma_u * (sigma_u * product - deviations[row, 1] * draws[draw_start + dim])
        for j in range(dim):
            out[start + j] = factor * draws[draw_start + j]


@kernel
def _write_exact_gradients(w: Floats, out: Floats, data: _Inputs, iteration: int) -> None:
    targets, layout, deviations, active = data
    for row in range(len(active)):
        if active[row]:
            start, target_start, variance = layout[row, 0], layout[row, 1], deviations[row, 0] ** 2
            for j in range(layout[row, 2]):
                out[start + j] = variance * (w[start + j] - targets[target_start + j])
