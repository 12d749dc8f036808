"""A run whose caller takes the local steps: its output directory, its ledger and its loop."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from qnet.algorithms.agent import Agent
from qnet.algorithms.gossip import Gossip
from qnet.comm.failures import abort_on_failure
from qnet.comm.world import World
from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.core.tracing import Vector
from qnet.experiment.cases import Case, expand_section
from qnet.experiment.document import Document, Source
from qnet.runner.attempt import Attempt, DriverFactory
from qnet.runner.driver import Driver
from qnet.runner.output import open_output
from qnet.runner.preflight import Job, Planner, read_experiment
from qnet.runner.recorder import build_metrics_record
from qnet.storage.checkpoints import Checkpoint
from qnet.storage.ledger import append_record

_OVERRIDES = {"problem": None, "run.iterations": 2**40, "run.repeats": 1}


class ExternalDriver(Driver):
    """The caller has taken the local step, and has put its result ψ in `engine.scratch`."""

    def bind_input(self) -> Callable[[int], None]:
        return lambda iteration: None

    def compute_update(self, agent: Agent, algorithm: Gossip, psi: Vector) -> Vector:
        update = psi - agent.w
        if type(algorithm).transform_gradient is not Gossip.transform_gradient:  # it tracks the direction
            update = -algorithm.step * algorithm.transform_gradient(agent, update / -algorithm.step)
        return algorithm.step_multiplier * update


class Session:
    """Collective. The constructor reads the experiment; add a problem to `case.keys`, and call `open_run`."""

    def __init__(self, world: World, experiment: Source, caller_name: str) -> None:
        self.world, self._source, self._stack = world, experiment, ExitStack()
        self._is_open = False
        with abort_on_failure(world):
            self.document, cases = read_experiment(world, Job(experiment, None, _OVERRIDES))
        if len(cases) > 1 or cases[0].name:
            raise InputError(f"a {caller_name} takes one experiment, without cases or a sweep")
        self.case = cases[0]
        _reject_step_keys(self.document, self.case, caller_name)

    def open_run(
        self,
        create_driver: DriverFactory,
        out: str | Path | None,
        overwrite: bool,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """With `checkpoint`, the ledger in `out` continues from there, and the caller restores the states."""
        world, document, case = self.world, self.document, self.case
        job = Job(self._source, out, _OVERRIDES, resume=bool(checkpoint), overwrite=overwrite)
        with ExitStack() as stack:
            markers = stack.enter_context(abort_on_failure(world))
            planner = Planner(world, document, [case], job)
            self.output = output = stack.enter_context(open_output(world, job, [case], planner))
            markers.append(output.failure_marker)
            self.attempt = attempt = Attempt(
                world, output.working, output.owner_ranks[world.rank], create_driver
            )
            attempt.set_up(document, case, planner.build_plan, external_checkpoint=checkpoint)
            self.loop = attempt.create_loop()
            stack.enter_context(attempt.record_failures())
            with threadpool_limits(attempt.scheme.run.threads):
                self.loop.run_setup()
            self._stack, self._is_open = stack.pop_all(), True

    def mark_checkpoint(self) -> list[Any]:
        """Make the ledger durable up to here. Returns the run's id, then the fields of a `Checkpoint`."""
        attempt = self.attempt
        if self._is_open:
            attempt.recorder.write_progress(is_durable=True)
        return [attempt.run_id, self.loop.iteration, attempt.number, self.world.size]

    def write_metrics(self, step_count: int, tables: dict[str, Floats]) -> None:
        """Record metrics for `step_count` iterations after the loop's, even if the run has finished."""
        record = build_metrics_record(self.loop.iteration + step_count, tables)
        if self._is_open:
            self.attempt.recorder.append_record(record)
        else:
            append_record(self.output.target.get_ledger_path(self.attempt.number, self.world.rank), record)

    def finish_run(self) -> None:
        """Close the ledger once all ranks have finished."""
        transport = self.attempt.driver.context.transport
        self._is_open = False
        with self._stack:
            self.attempt.driver.engine.finish_all_rounds()
            self.loop.check_equal_lengths()
            self.loop.finish_run()
            self.output.commit_results(self.world, transport.failed_ranks if transport else ())

    def abort_run(self, *exception_info: Any) -> None:
        """Record an exception in the ledger, and end all ranks if there are several."""
        if not self._is_open:
            self._stack.enter_context(abort_on_failure(self.world))
        self._is_open = False
        self._stack.__exit__(*exception_info)


def _reject_step_keys(document: Document, case: Case, caller_name: str) -> None:
    algorithm = expand_section("algorithm", case.keys.get("algorithm"))
    has_schedule = isinstance(algorithm, Mapping) and algorithm.get("schedule") is not None
    if has_schedule or "optimizer" in case.keys:
        keys = ["algorithm", "schedule"] if has_schedule else ["optimizer"]
        raise InputError(
            f"{document.locate_key(keys)}: {'.'.join(keys)}: a {caller_name} takes your steps as they are; "
            "leave this out, and change the step in your own loop"
        )
