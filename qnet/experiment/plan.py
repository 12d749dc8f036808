"""Builds the plan: the graph, A, the data's split and all defaults. It runs on one rank, before the loop."""

import json
import math
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the thread limit below reaches it)
from threadpoolctl import threadpool_limits

from qnet.algorithms.base import PlanningContext
from qnet.algorithms.gossip import Gossip
from qnet.codes.base import Code
from qnet.core.checksums import compute_checksum
from qnet.core.errors import InputError
from qnet.core.kinds import Settings
from qnet.experiment.cases import Case
from qnet.experiment.document import Document
from qnet.experiment.duration import resolve_duration
from qnet.experiment.validation import Experiment, validate_case
from qnet.files.in_memory import STORED_NAME_PATTERN
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph
from qnet.problems.base import ProblemContext, Task, Theory


@dataclass(frozen=True)
class Plan:
    experiment: Experiment  # with every default filled in, after `resolve_defaults`
    graph: Graph
    constraint: Constraint
    task: Task
    theory: Theory
    files: list[str]
    reasons: dict[str, str] = field(default_factory=dict)  # for each default that was chosen, by dotted key
    full_constraint: Constraint | None = None  # the subspace's own, if `constraint` has fewer links

    @property
    def steady_step(self) -> float | None:
        """The constant μ at which plain SGD would learn as fast, if there is one."""
        algorithm, schedule = self.experiment.algorithm, self.experiment.schedule
        if not isinstance(algorithm, Gossip) or (schedule and schedule.kind != "constant"):
            return None
        if algorithm.is_preconditioned or algorithm.variance_reduction or algorithm.output_averaging:
            return None
        gain = self.experiment.optimizer.gradient_gain
        return gain and algorithm.step * algorithm.learning_fraction * gain

    @property
    def predicted_msd_db(self) -> float | None:
        """The uncompressed steady error in the limit of a small, constant step."""
        step, msd_per_step, lag = self.steady_step, self.theory.msd_per_step, self.theory.lag_per_inverse_step
        return 10 * math.log10(step * msd_per_step + lag / step) if step and msd_per_step else None

    @property
    def context(self) -> PlanningContext:
        problem, faults = self.experiment.problem, (self.experiment.outages, self.experiment.run.survive)
        return PlanningContext(self.graph, self.constraint, problem, self.task, self.theory, *faults)

    def resolve_defaults(self, **sections: Any) -> Plan:
        """The plan with `sections` in place of the experiment's, and with all omitted keys filled in."""
        experiment = self.experiment.model_copy(update=sections)
        plan = self._select_links(experiment)
        quantizer = experiment.quantizer and experiment.quantizer.with_segments(self.task.segments)
        algorithm, optimizer = experiment.algorithm, experiment.optimizer
        if quantizer and quantizer.message_cap:
            from qnet.experiment.capping import resolve_with_cap

            resolution = resolve_with_cap(algorithm, plan.context, quantizer, optimizer, experiment.code)
        else:
            resolution = algorithm.resolve_defaults(plan.context, quantizer, optimizer)
        resolution.quantizer.counts(self.task.dims)  # raises InputError for a dimension that it cannot take
        run, reasons = resolve_duration(experiment.run, resolution, plan.context)
        resolved = {name: getattr(resolution, name) for name in ("algorithm", "optimizer", "quantizer")}
        if experiment.algorithm.default_code and "code" not in experiment.model_fields_set:
            resolved["code"] = Code.model_validate(experiment.algorithm.default_code)
        experiment = experiment.model_copy(update=resolved | {"run": run})
        return replace(plan, experiment=experiment, reasons=resolution.reasons | reasons)

    def _select_links(self, experiment: Experiment) -> Plan:
        """The plan with the A that `algorithm.links` asks for."""
        constraint = self.full_constraint or self.constraint
        if getattr(experiment.algorithm, "links", None) != "sparse":
            return replace(self, constraint=constraint, full_constraint=None)
        if self.graph.directed or experiment.outages or experiment.run.survive:
            raise InputError(
                "algorithm.links: 'sparse' needs an undirected graph, without outages or run.survive; "
                "leave the key out"
            )
        from qnet.network.sparsification import sparsify_constraint

        with threadpool_limits(1):
            sparse = sparsify_constraint(self.graph, constraint, self.task.dims)
        return replace(self, constraint=sparse, full_constraint=constraint)

    def format_reasons(self) -> list[str]:
        """A line for each default that was chosen: its key, its value and the reason."""
        values = {key: attrgetter(key)(self.experiment) for key in self.reasons}
        values = {key: x.dump_config() if isinstance(x, Settings) else x for key, x in values.items()}
        return [
            f"{key} = {value:{'.4g' if isinstance(value, float) else ''}} ({self.reasons[key]})"
            for key, value in values.items()
        ]

    def compute_identity(self) -> dict[str, str]:
        """Each key that affects the results, with its value. Files and users' classes count by checksum."""
        keys = self.experiment.dump_config()
        keys["run"] = {name: keys["run"][name] for name in ("repeats", "seed", "threads")}
        for name in ("algorithm", "optimizer", "quantizer", "code"):
            if source := "".join(getattr(self.experiment, name).list_user_sources() if name in keys else ()):
                keys[name]["source"] = f"#{compute_checksum(source.encode())}"
        if "segments" in keys["quantizer"]:  # their order matters
            keys["quantizer"]["segments"] = list(keys["quantizer"]["segments"].items())
        paths = sorted(self.files, key=len, reverse=True)
        digests = {path: _compute_file_digest(Path(path)) for path in paths}

        def format_value(value: Any) -> str:
            text = json.dumps(value, sort_keys=True)
            for name, digest in digests.items():
                text = text.replace(json.dumps(name)[1:-1], digest)
            return text if len(text) < 80 else f"#{compute_checksum(text.encode())}"

        return {f"{name}.{key}": format_value(value) for name in keys for key, value in keys[name].items()}


def _compute_file_digest(path: Path) -> str:
    if not path.is_file() or STORED_NAME_PATTERN.fullmatch(path.name):  # such a name is a digest already
        return path.name
    return f"#{compute_checksum(path)}"


def build_plan(document: Document, case: Case) -> Plan:
    validated = validate_case(document, case)
    try:
        # With one thread, A and the optimum do not depend on how many cores the launcher assigned.
        with threadpool_limits(1):
            return _plan_experiment(*validated)
    except (InputError, MemoryError) as error:
        cause = error if isinstance(error, InputError) else f"planning ran out of memory: {error}"
        within = f", case '{case.name}'" if case.name else ""
        raise InputError(f"{document.name}{within}: {cause}") from None


def _plan_experiment(experiment: Experiment, files: list[str]) -> Plan:
    graph = experiment.build_graph()
    experiment.problem.reject_unused_files(ProblemContext(graph, experiment.algorithm.holders), files)
    task = experiment.prepare_task(graph)
    if task.buffer_dim and experiment.algorithm.samples:
        raise InputError(
            "problem.factory: training changes the module's buffers, which a sampler cannot draw; "
            "use GroupNorm or LayerNorm, or freeze the layer with .eval()"
        )
    problem = experiment.problem.fill_inferred_keys(task)
    experiment = experiment.model_copy(update={"problem": problem})
    constraint = experiment.subspace.constrain(graph, task.dims)
    task = problem.complete_task(task, constraint)
    if experiment.algorithm.samples and "drift" in task.owned:
        raise InputError(
            "problem.drift_variance: a sampler needs a posterior that does not move; leave it out"
        )
    # A sampler multiplies each J_k by its row count itself.
    unweighted = problem.model_copy(update={"weighting": "agents"})
    theory = (unweighted if experiment.algorithm.samples else problem).compute_theory(task, constraint)
    if experiment.outages:
        if not is_repairable(constraint):
            raise InputError(
                "outages: a closed link's weight can be reassigned only with subspace: consensus on an "
                "undirected graph, with weights that are not negative; use the default Metropolis weights"
            )
        experiment.outages.index_agents(graph)
    return Plan(experiment, graph, constraint, task, theory, files).resolve_defaults()


def is_repairable(constraint: Constraint) -> bool:
    """Whether A stays valid when agents move a closed link's weight to themselves."""
    has_relays = constraint.routes[:, 0].any()
    if not (constraint.consensus and constraint.symmetric) or constraint.blocks or has_relays:
        return False
    entries = constraint.weights.tocoo()
    return bool(np.all(entries.data[entries.row != entries.col] >= 0))
