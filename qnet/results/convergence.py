"""Decides whether a finished run has converged and, if it has not, names the cause and the remedy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qnet.core.arrays import Floats
from qnet.results.curves import to_decibels
from qnet.results.disagreement import measure_disagreement
from qnet.results.history import History
from qnet.results.ledgers import AttemptLedgers
from qnet.runner.settling import Movement, SettlingCriterion
from qnet.storage.records import Record

# Limits on the distance from the subspace, and on that from a known optimum.
_MAX_DISAGREEMENT_OVER_NOISE, _MAX_ERROR_OVER_NOISE = 3, 10
_RELATIVE_TOLERANCES = {"float64": (1e-5, 1e-4), "float32": (1e-4, 1e-3)}
# A constant step leaves a bias. It passes if it is small beside the estimates and, as the planned fraction
# of the differences between the agents' own optima, small too: a common offset then cannot hide it.
_MAX_RELATIVE_BIAS, _MAX_BIAS_FRACTION = 0.02, 0.05
_MAX_RELATIVE_NOISE, _MAX_EXCESS_DB = 0.5, 10
_BIAS_REMEDY = "leave out algorithm, use exact-diffusion, or lower algorithm.step"
_STALL_REMEDY = (
    "if the quantizer has a fixed eta or width, lower it or leave it out; otherwise change algorithm.step, "
    "or leave out algorithm"
)


@dataclass(frozen=True)
class Convergence:
    converged: bool | None
    cause: str | None = None  # with the remedy
    iterations_needed: int | None = None

    @property
    def warning(self) -> str | None:
        return self.cause and f"not converged: {self.cause}"


def assess_convergence(manifest: Record, attempts: Sequence[AttemptLedgers], history: History) -> Convergence:
    """For a learning run that has finished."""
    last, settling = attempts[-1], manifest["settling"]
    if not settling or last.missing_ranks or not all(rank.has_estimates for rank in last.surviving_ranks):
        return Convergence(None)
    criterion, stop = SettlingCriterion(**settling), last.last_iteration
    if not (movement := criterion.measure_movement(_sum_sketches(attempts), stop)):
        return Convergence(None)
    if manifest["stall_cause"]:
        return Convergence(False, manifest["stall_cause"], movement.iterations_needed)
    disagreement = measure_disagreement(manifest, last.surviving_ranks)
    is_biased = manifest["bias_fraction"] != 0
    bias_fraction = (manifest["bias_fraction"] or 0) * criterion.compute_step_factor(stop)
    bias = _MAX_RELATIVE_BIAS * movement.scale * (is_biased and bias_fraction < _MAX_BIAS_FRACTION)
    min_disagreement, min_error = (movement.scale * x for x in _RELATIVE_TOLERANCES[criterion.dtype])
    fluctuation = movement.noise + movement.partial_round_distance
    # Continued at its present speed, the movement could remove this much disagreement.
    transient = movement.distance * (movement.iterations_needed or 0) / stop
    agrees = disagreement <= max(
        _MAX_DISAGREEMENT_OVER_NOISE * fluctuation, transient, min_disagreement, bias
    )
    if not (movement.is_settled and agrees):
        remedy = _BIAS_REMEDY if is_biased else _STALL_REMEDY
        needs_remedy = not agrees and (is_biased or movement.is_settled)  # otherwise it agrees in time
        cause = _describe_failure(movement, disagreement if needs_remedy else None, remedy)
        if not movement.is_settled and manifest["settling_remedy"]:
            cause += f". {manifest['settling_remedy']}"
        return Convergence(False, cause, movement.iterations_needed)

    # NaN if the optimum is unknown. Without the lost agents it is another one.
    error = math.nan if len(last.lost_agents) else math.sqrt(len(manifest["labels"]) * history.msd[-1].sum())
    if movement.scale == 0 and error != 0:
        cause = "all estimates have stayed at 0"
    elif error > max(_MAX_ERROR_OVER_NOISE * (fluctuation + disagreement), min_error, bias):
        cause = f"the run has stalled, and misses the optimum by {_format_fraction(error, movement)}"
    elif error > 0 and not criterion.schedule and _has_excess_noise(manifest, history, movement, error):
        cause = f"the noise is {_format_fraction(max(movement.noise, error), movement)}"
    else:
        return Convergence(True)
    return Convergence(False, f"{cause}; {_STALL_REMEDY}")


def _has_excess_noise(manifest: Record, history: History, movement: Movement, error: float) -> bool:
    """Whether noise dominates the estimates, and the closed form for gradient noise does not explain it."""
    predicted, measured = manifest["predicted_msd_db"], to_decibels(float(history.steady_msd.mean()))
    is_explained = predicted is not None and measured < predicted + _MAX_EXCESS_DB
    return max(movement.noise, error) > _MAX_RELATIVE_NOISE * movement.scale and not is_explained


def _sum_sketches(attempts: Sequence[AttemptLedgers]) -> dict[int, Floats]:
    """By iteration, where all ranks have one. After a loss, only the survivors' own are comparable."""
    sums: dict[int, Floats] = {}
    for attempt in attempts[-1:] if len(attempts[-1].lost_agents) else attempts:
        ledgers = attempt.surviving_ranks if attempt is attempts[-1] else attempt.ranks
        parts = defaultdict(list)
        for ledger in () if attempt.missing_ranks else ledgers:
            for iteration, values in ledger.sketches.items():
                parts[iteration].append(values)
        sums |= {i: np.sum(values, axis=0) for i, values in parts.items() if len(values) == len(ledgers)}
    return sums


def _describe_failure(movement: Movement, disagreement: float | None, remedy: str) -> str:
    """`disagreement` is None if the agents agree."""
    causes = []
    if not movement.is_settled:
        causes.append(
            f"the estimates moved by {_format_fraction(movement.distance, movement)} over the last half of "
            f"the run; raise run.iterations to {movement.iterations_needed:,} (an estimate)"
        )
    if disagreement is not None:
        outlook = "however long the run" if movement.is_settled else "which a longer run may not remove"
        causes.append(
            f"the agents disagree by {_format_fraction(disagreement, movement)}, {outlook}; {remedy}"
        )
    return ". Also, ".join(causes)


def _format_fraction(distance: float, movement: Movement) -> str:
    percentage = float(f"{100 * distance / (movement.scale or 1):.2g}")
    return f"{percentage:g}% of the estimates' norm"
