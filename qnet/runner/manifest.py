"""Builds a run's manifest: the resolved experiment, its graph and A, and the software versions."""

import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np

from qnet.algorithms.gossip import Gossip
from qnet.experiment.advice import collect_warnings, describe_stall
from qnet.experiment.document import dump_yaml
from qnet.experiment.plan import Plan
from qnet.runner.settling import SettlingCriterion
from qnet.storage.inputs import localize_input_paths
from qnet.storage.records import Record

_NEGLIGIBLE_VARIANCE = 1e-45  # above the σ² of an adaptive spacing, and below that of a practical fixed one


def build_manifest(plan: Plan, identity: Record, name: str, stored: Record | None) -> Record:
    """A run keeps its id, by which its directories on different hosts are matched, through every resume."""
    graph, constraint, keys = plan.graph, plan.constraint, localize_input_paths(plan.experiment.dump_config())
    weights = constraint.weights
    return {
        "id": stored["id"] if stored else os.urandom(8).hex(),
        "started": stored["started"] if stored else datetime.now(UTC).isoformat(timespec="seconds"),
        "name": stored["name"] if stored else name,
        "experiment": keys,
        "yaml": dump_yaml(keys),
        **identity,
        "labels": graph.labels,
        "links": graph.links,
        "directed": graph.directed,
        "positions": graph.positions,
        "routes": constraint.routes,
        "weights": [weights.data, weights.indices, weights.indptr],
        "rho": constraint.rho,
        "buffer_dim": plan.task.buffer_dim,
        "samples": plan.experiment.algorithm.samples,
        "predicted_msd_db": plan.predicted_msd_db,
        **_describe_convergence_inputs(plan),
        "reasons": plan.reasons,
        "warnings": collect_warnings(plan),
        "versions": {"python": platform.python_version()}
        | {package: version(package) for package in ("qnet-mpi", "numpy", "numba", "mpi4py")},
    }


def _describe_convergence_inputs(plan: Plan) -> Record:
    """The fields from which `converged` is computed. They are None for a sampler."""
    experiment, constraint, algorithm = plan.experiment, plan.constraint, plan.experiment.algorithm
    if not isinstance(algorithm, Gossip):
        return dict.fromkeys(("settling", "basis", "bias_fraction", "stall_cause", "settling_remedy"))
    basis, component_count = constraint.basis, int(plan.task.dims.max()) * experiment.run.repeats
    schedule = experiment.schedule.dump_config() if experiment.schedule else None
    residual = float(abs(constraint.weights.T @ basis - basis).max() / abs(basis).max())
    gain, curvature = (
        experiment.optimizer.gradient_gain,
        1.0 if algorithm.is_preconditioned else plan.theory.curvature,
    )
    step = algorithm.step * algorithm.learning_fraction * algorithm.local_steps  # of one round
    spectral_gap = algorithm.mixing * max(1 - constraint.rho, 1e-12)
    bias_fraction = step * gain * curvature / spectral_gap if gain and curvature else None
    return {
        "settling": vars(
            SettlingCriterion(
                algorithm.local_steps,
                component_count,
                plan.task.dtype,
                schedule,
                _is_noisy(plan, algorithm),
                residual,
            )
        ),
        "basis": basis
        if isinstance(basis, np.ndarray)
        else [basis.data, basis.indices, basis.indptr, basis.shape],
        # Roughly the fraction of the differences between the agents' own optima that remains, if known.
        "bias_fraction": 0.0 if algorithm.is_unbiased else bias_fraction,
        "stall_cause": describe_stall(plan),
        "settling_remedy": experiment.problem.suggest_settling_remedy(),
    }


def _is_noisy(plan: Plan, algorithm: Gossip) -> bool:
    """Whether anything keeps perturbing the estimates at the recursion's fixed point."""
    experiment, problem = plan.experiment, plan.experiment.problem
    # A preconditioner makes extra calls of the gradient in any case.
    get_noise = problem.probe_gradient_noise if algorithm.is_preconditioned else problem.get_gradient_noise
    return bool(
        (get_noise(plan.task) != "none" and not algorithm.variance_reduction)
        or experiment.quantizer.bounds(plan.context.dim)[1] > _NEGLIGIBLE_VARIANCE
        or (experiment.outages and not algorithm.is_unbiased)
        or getattr(algorithm, "trigger", 0)
        or not experiment.optimizer.gradient_gain
    )
