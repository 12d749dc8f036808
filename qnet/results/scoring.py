"""Scores the final estimates on the pooled data, which no agent has access to during the run."""

import gc
import math
from statistics import fmean

import numpy as np

from qnet.experiment.cases import Case
from qnet.experiment.document import Document
from qnet.problems.base import Problem, Task
from qnet.results.result import Result
from qnet.storage.run_directory import RunDirectory

_MAX_BATCH_VALUES = 2**24
_LARGE_STATE_VALUES = 2**18
_SAMPLED_AGENT_COUNT = 10


def store_scores(directory: RunDirectory, document: Document, case: Case) -> None:
    """Write `Result.scores`, if the problem has scores and all estimates are in `directory`."""
    from qnet.experiment.validation import validate_case

    experiment = validate_case(document, case).experiment
    problem = experiment.problem
    if not problem.has_scores or experiment.algorithm.samples or not (manifest := directory.read_manifest()):
        return
    result = Result([directory], manifest, is_fresh=True)
    if result.has_all_estimates and (result.dims == result.dims[0]).all():
        if result.repeats * result.dims.sum() > _LARGE_STATE_VALUES:
            gc.collect()  # frees the run's states, which have reference cycles
        scores = _compute_scores(problem, experiment.prepare_task(experiment.build_graph()), result)
        finite_scores = {name: float(value) for name, value in scores.items() if math.isfinite(value)}
        directory.write_scores(result.attempts[-1].number, finite_scores)


def _compute_scores(problem: Problem, task: Task, result: Result) -> dict[str, float]:
    """Above `_MAX_BATCH_VALUES`, scores only repeat 0 of evenly spaced agents, one agent at a time."""
    estimate_count, dim = result.repeats * len(result.dims), int(result.dims[0])
    if estimate_count * dim <= _MAX_BATCH_VALUES:
        return problem.compute_scores(task, result.estimates)
    sampled_agents, by_agent = np.linspace(0, len(result.dims) - 1, _SAMPLED_AGENT_COUNT).astype(int), {}
    for ledger in result.attempts[-1].ranks:
        agents, repeats = ledger.header["agents"], ledger.header["repeats"]
        for index in np.flatnonzero(np.isin(agents, sampled_agents) & (repeats[0] == 0)):
            estimates = ledger.read_estimates().reshape(len(agents), -1, dim)
            by_agent[agents[index]] = problem.compute_scores(task, estimates[index, None, :1])
    means = {name: fmean(scores[name] for scores in by_agent.values()) for name in by_agent[0]}
    return means | ({"scored_estimates": len(by_agent)} if len(by_agent) < estimate_count else {})
