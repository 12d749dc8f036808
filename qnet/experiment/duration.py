"""Chooses the length of a run whose experiment omits `run.iterations`."""

import math
from typing import Any

from qnet.algorithms.base import PlanningContext, Resolution
from qnet.experiment.description import Run

_DEFAULT_ITERATIONS = 1000
_MAX_ITERATIONS = 2**20
# Limits on the estimated time on one core. The estimate depends on sizes alone, so runs are reproducible.
_MAX_PLANNED_SECONDS = 120
_MAX_EXTENDED_SECONDS = 30


def resolve_duration(
    run: Run, resolution: Resolution[Any], context: PlanningContext
) -> tuple[Run, dict[str, str]]:
    """Return `run` with its length filled in, and the reasons by dotted key."""
    if run.iterations:
        return run, {}
    if resolution.algorithm.samples or (resolution.algorithm.uses_shard_trees and not run.max_iterations):
        period = 1 if resolution.algorithm.samples else resolution.algorithm.local_steps
        return run.fill_defaults(iterations=-(-_DEFAULT_ITERATIONS // period) * period), {
            "run.iterations": "the default"
        }
    local_steps, seconds = resolution.algorithm.local_steps, _estimate_seconds(context, run.repeats)
    count, reason = resolution.iterations or (_DEFAULT_ITERATIONS, "the default")
    limit = run.max_iterations or max(_DEFAULT_ITERATIONS, _MAX_PLANNED_SECONDS / seconds)
    if count > limit:
        reason = f"limited in time; about {count:,} would be needed"
    iterations = local_steps * min(
        math.ceil(round_up_count(count) / local_steps), max(int(limit) // local_steps, 1)
    )
    doublings = math.log2(min(_MAX_EXTENDED_SECONDS / seconds, _MAX_ITERATIONS) / iterations)
    reasons = {"run.iterations": f"{reason}; doubled while the estimates still change"}
    if not run.max_iterations:
        reasons["run.max_iterations"] = f"an estimated {_MAX_EXTENDED_SECONDS} s on one core, at most"
    max_iterations = iterations * 2 ** max(0, math.floor(doublings))
    return run.fill_defaults(iterations=iterations, max_iterations=max_iterations), reasons


def _estimate_seconds(context: PlanningContext, repeats: int) -> float:
    """The approximate time of an iteration."""
    dims, links = context.task.dims, context.graph.links
    exchange_nanoseconds = 30 * len(dims) + 8 * dims.sum() + dims[links[:, 0]].sum()
    return 1e-9 * float(3000 + repeats * (exchange_nanoseconds + context.problem.estimate_work(context.task)))


def round_up_count(count: float) -> int:
    """Round up to two significant digits."""
    unit = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / unit) * unit
