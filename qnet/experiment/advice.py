"""Warnings about valid settings that are unlikely to give the expected result."""

from collections.abc import Iterator
from contextlib import suppress
from unicodedata import normalize

import numpy as np
from scipy.sparse import eye_array
from scipy.sparse.linalg import splu

from qnet.algorithms.gossip import Gossip
from qnet.core.errors import format_list
from qnet.core.rows import Rows
from qnet.experiment.plan import Plan
from qnet.problems.base import ProblemContext

_MAX_DISAGREEMENT = 1.5  # disagreement, as a multiple of the predicted error: 4 dB in all
_MAX_ROWS = 2000  # of an A that is factorised for the sake of a warning
_MAX_COMPONENTS = 10**6
_INDEX_COLUMNS = ("id", "index", "row", "iteration", "time", "timestamp", "hour", "day", "date")


def collect_warnings(plan: Plan) -> list[str]:
    checks = (_check_labels(plan.graph.labels), _check_keys(plan), _check_row_counts(plan), _check_step(plan))
    return [warning for warnings in checks for warning in warnings]


def describe_stall(plan: Plan) -> str | None:
    """Why a run would stop short of the optimum while its estimates change too little to show that."""
    experiment = plan.experiment
    if not (isinstance(experiment.algorithm, Gossip) and experiment.optimizer.gradient_gain):
        return None
    return experiment.problem.describe_stall(plan.task, experiment.algorithm.preconditioner)


def _check_labels(labels: list[str]) -> Iterator[str]:
    """A label spelt in two ways makes two agents, and so another graph."""
    seen: dict[str | float, str] = {}
    for label in labels:
        normalized: str | float = normalize("NFKC", label).casefold().rstrip(".")
        with suppress(ValueError):
            normalized = float(normalized) if float(normalized).is_integer() else normalized
        if (other := seen.setdefault(normalized, label)) != label:
            yield f"the graph has both {other!a} and {label!a} as agents; if they are one, spell them alike"
            return


def _check_keys(plan: Plan) -> Iterator[str]:
    problem, algorithm, run = plan.experiment.problem, plan.experiment.algorithm, plan.experiment.run
    if not getattr(problem, "columns", None):
        for name in plan.task.shared.get("columns") or ():
            if name.lower() in _INDEX_COLUMNS:
                yield f"the column '{name}' counts as a feature; list those that should in problem.columns"
    if getattr(problem, "prior_precision", 0) and not algorithm.samples:
        yield f"problem.prior_precision is for samplers, and {algorithm.kind} ignores it"
    if getattr(problem, "weighting", None) == "agents" and algorithm.samples:
        yield f"problem.weighting is for learning, and {algorithm.kind} counts every row once"
    if (getattr(algorithm, "burn_in", 0) or 0) >= run.iterations:
        yield "no draw is kept, since the run ends within algorithm.burn_in; raise run.iterations"


def _check_row_counts(plan: Plan) -> Iterator[str]:
    if "x" not in plan.task.owned:  # the problem has no rows, or only each agent's rank sees them
        return
    if dropped := plan.task.shared.get("dropped_row_count"):
        yield f"problem.drop_missing drops {dropped:,} row(s) of problem.data"
    may_hold = ProblemContext(plan.graph, plan.experiment.algorithm.holders).holds_data
    if len(empty := np.flatnonzero(may_hold & (plan.task.owned["x"].sizes == 0))):
        yield (
            f"{len(empty):,} of {may_hold.sum():,} agents have no rows "
            f"({format_list(plan.graph.labels[agent] for agent in empty)}), and so no cost; "
            "change problem.split or use fewer agents, unless that is intended"
        )


def _check_step(plan: Plan) -> list[str]:
    algorithm, theory, warnings = plan.experiment.algorithm, plan.theory, []
    step = plan.steady_step
    if step is None or theory.curvature is None or not isinstance(algorithm, Gossip):
        return []
    amplification = algorithm.compute_amplification(plan.context)
    max_curvature = (theory.sample_curvature or theory.curvature) * amplification
    if step * max_curvature > 2:
        warnings.append(f"algorithm.step is above 2 / curvature = {2 / max_curvature:.3g}, and may diverge")
    elif (
        theory.convexity
        and (excess := _estimate_disagreement(plan, algorithm, step * theory.convexity)) > _MAX_DISAGREEMENT
    ):
        warnings.append(
            f"ρ = {plan.constraint.rho:.5f} is so near 1 that at this step the agents "
            "will disagree, and miss the predicted error by 4 dB or more; use more links or hops, "
            f"exact-diffusion, or a step of about {step / excess / 2:.1g}"
        )
    if theory.convexity and not plan.experiment.run.max_iterations:
        duration = 3 / (step * theory.convexity)
        # Under noise it is the mean over the last half that should match the prediction.
        if plan.experiment.run.iterations < duration * (2 if theory.msd_per_step else 1):
            warnings.append(
                f"the error will still be falling; it settles in {duration:,.0f} iterations or so"
            )
    return warnings


def _estimate_disagreement(plan: Plan, algorithm: Gossip, rate: float) -> float:
    """Roughly the error off the subspace, over the predicted one. `rate` is that of learning.

    Noise persists in the slowest mode of A, and the gradients b at the optimum add the bias μ(I − A)⁺b.
    """
    constraint, theory, task = plan.constraint, plan.theory, plan.task
    if algorithm.is_unbiased and not theory.msd_per_step:
        return 0.0
    mixing, size = algorithm.mixing / algorithm.local_steps, constraint.weights.shape[0]
    noise = rate / (mixing * max(1 - constraint.rho, 1e-12))
    is_cheap = size <= _MAX_ROWS and task.dims.sum() <= _MAX_COMPONENTS and constraint.symmetric
    if algorithm.is_unbiased or not (is_cheap and theory.msd_per_step and theory.convexity):
        return noise
    assert theory.optimum is not None
    rows = Rows(np.arange(len(task.dims)), np.zeros(1, np.int64), task.dims)
    gradients, step = rows.allocate_zeros(), rate / theory.convexity
    plan.experiment.problem.build_costs(task, rows).bind_gradient(theory.optimum, gradients, full=True)(0)
    mixed = eye_array(size) + mixing * (constraint.weights - eye_array(size))
    solver = splu((eye_array(size) - (1 - rate) * mixed).tocsc())
    bias = solver.solve(step * mixed @ gradients.reshape(size, -1))
    return noise + float((bias**2).sum()) / len(task.dims) / (step * theory.msd_per_step)
