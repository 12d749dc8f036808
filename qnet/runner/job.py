"""Runs a job: all cases of one experiment file, on all ranks."""

import math
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from qnet.algorithms.base import Algorithm
from qnet.comm.failures import abort_job, abort_on_failure, escalate_errors
from qnet.comm.heartbeats import HeartbeatRing
from qnet.comm.world import SETUP_TIMEOUT, World
from qnet.core.errors import InputError, RunError, format_list
from qnet.experiment.cases import Case
from qnet.experiment.description import Run
from qnet.experiment.document import Document
from qnet.runner.attempt import Attempt
from qnet.runner.loop import DivergenceError
from qnet.runner.output import Output, open_output
from qnet.runner.preflight import Job, Planner, complete_resumed_cases, read_experiment, split_groups
from qnet.runner.signals import StopRequest, handle_stop_signals
from qnet.storage.run_directory import RunDirectory

type Scorer = Callable[[RunDirectory, Document, Case], None]


@dataclass
class Outcome:
    output_directory: Path
    status: str = "complete"
    is_reporter: bool = False  # true on one rank: the first that is still alive
    keeps_old_results: bool = False  # true if --overwrite has not replaced them
    finished_cases: set[str] = field(default_factory=set)
    diverged: dict[str, str] = field(default_factory=dict)  # messages, by case name
    failed_ranks: set[int] = field(default_factory=set)

    def raise_if_diverged(self) -> None:
        if self.diverged:
            (name, message), *others = self.diverged.items()
            also = f"; {format_list(repr(name) for name, _ in others)} diverged too" if others else ""
            old = "; the directory above it keeps its old results" * self.keeps_old_results
            raise RunError(f"case '{name}': {message}{also}. All results are in {self.output_directory}{old}")


def run_job(world: World, job: Job, store_scores: Scorer) -> Outcome:
    """Run on every rank. Bad input raises InputError on all; any other failure ends all."""
    with (
        abort_on_failure(world) as markers,
        handle_stop_signals((signal.SIGUSR1,)) as stop_request,
        ExitStack() as stack,
    ):
        document, cases = read_experiment(world, job)
        cases = complete_resumed_cases(world, job, cases)
        planner = Planner(world, document, cases, job)
        output = stack.enter_context(open_output(world, job, cases, planner))
        markers.append(output.failure_marker)
        has_idle_ranks = job.groups > 1 or any(_is_pooled(case, document) for case in cases)
        needs_heartbeats = world.broadcast_value(has_idle_ranks and not planner.survives)
        heartbeats = HeartbeatRing(world, needs_heartbeats, partial(abort_job, world, markers))
        stack.callback(heartbeats.stop_thread)
        outcome = _JobRunner(world, job, planner, output, stop_request, heartbeats).run_cases(cases)
        heartbeats.close()

        def store_all_scores() -> None:
            for case in cases:
                store_scores(output.get_case_directory(case), document, case)

        if outcome.status == "complete":
            world.run_collectively(store_all_scores, only=outcome.is_reporter)
        # A sweep in which every case diverged has failed, and replaces nothing.
        if outcome.finished_cases and len(outcome.finished_cases) + len(outcome.diverged) == len(cases):
            output.commit_results(world, outcome.failed_ranks)
        elif output.is_staged and outcome.status != "interrupted":
            outcome.keeps_old_results = True
            outcome.output_directory /= output.working.path.name
        return outcome


@dataclass
class _JobRunner:
    world: World
    job: Job
    planner: Planner
    output: Output
    stop_request: StopRequest
    heartbeats: HeartbeatRing

    def run_cases(self, cases: list[Case]) -> Outcome:
        world = self.world
        outcome = Outcome(self.output.target.path, diverged=self._read_earlier_divergence(cases))
        pending = [case for case in cases if case.name not in outcome.diverged]
        group_count, groups = split_groups(self.job.groups, cases)
        group_index = world.rank * group_count // world.size
        group = world.split_ranks(group_index) if group_count > 1 else world
        self.heartbeats.set_timeout(Run.model_validate(cases[0].keys.get("run", {})).timeout)  # while idle
        for case in pending[group_index::group_count]:
            if case_world := _select_case_ranks(group, _is_pooled(case, self.planner.document), groups):
                with escalate_errors(case_world, world):
                    self._run_case(case_world, case, groups, outcome, self.job.progress and group_index == 0)
            if case_world is not group:
                _merge_outcomes(group, outcome)
            if outcome.status != "complete":
                break
        if not outcome.failed_ranks:
            _merge_outcomes(world, outcome)
        outcome.diverged = {
            case.name: outcome.diverged[case.name] for case in cases if case.name in outcome.diverged
        }
        outcome.is_reporter = world.rank == min(set(range(world.size)) - outcome.failed_ranks)
        return outcome

    def _run_case(self, case_world: World, case: Case, groups: int, outcome: Outcome, progress: bool) -> None:
        self.heartbeats.set_timeout(SETUP_TIMEOUT)
        directory = self.output.get_case_directory(case)
        attempt = Attempt(case_world, directory, self.output.owner_ranks[self.world.rank])
        attempt.set_up(self.planner.document, case, self.planner.build_plan, groups)
        self.heartbeats.set_timeout(attempt.scheme.run.timeout)
        with _name_case_in_errors(case):
            try:
                outcome.status = attempt.run_loop(self.stop_request, progress, self.output.lock.check_held)
            except DivergenceError as error:
                if not case.name:
                    raise
                outcome.diverged[case.name] = str(error)
                attempt.record_divergence(str(error))
                return
        if transport := attempt.driver.context.transport:
            outcome.failed_ranks = transport.failed_ranks
        if outcome.status != "interrupted":
            outcome.finished_cases.add(case.name)

    def _read_earlier_divergence(self, cases: list[Case]) -> dict[str, str]:
        """Only the hosts on which a case ran know that it diverged."""

        def read_messages() -> dict[str, str]:
            directories = {case.name: self.output.get_case_directory(case) for case in cases if case.name}
            return {name: text for name, path in directories.items() if (text := path.read_divergence())}

        world = self.world
        is_reader = self.job.resume and world.rank in self.output.owner_ranks
        messages = world.allgather_values(world.run_collectively(read_messages, only=is_reader))
        return {name: text for local in filter(None, messages) for name, text in local.items()}


@contextmanager
def _name_case_in_errors(case: Case) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if case.name and isinstance(error, InputError | RunError):
            raise type(error)(f"case '{case.name}': {error}") from None
        if case.name:
            error.add_note(f"in case '{case.name}'")
        raise


def _is_pooled(case: Case, document: Document) -> bool:
    context = {"directory": document.directory}
    return Algorithm.model_validate(case.keys.get("algorithm", {}), context=context).holders == "pooled"


def _select_case_ranks(group: World, is_pooled: bool, groups: int) -> World | None:
    """The ranks that run a case, if this is one. A central baseline has work for one in each group."""
    if group.size == groups or not is_pooled:
        return group
    participates = group.rank % (group.size // groups) == 0
    case_world = group.split_ranks(int(participates))
    return case_world if participates else None


def _merge_outcomes(world: World, outcome: Outcome) -> None:
    """No timeout, since other ranks' cases may take any time. Heartbeats detect a stopped rank."""
    local = [outcome.status, sorted(outcome.finished_cases), outcome.diverged]
    for status, finished_cases, diverged in world.allgather_values(local, timeout=math.inf):
        if outcome.status == "complete":
            outcome.status = status
        outcome.finished_cases.update(finished_cases)
        outcome.diverged |= diverged
