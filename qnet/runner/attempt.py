"""One attempt at one experiment: distributes the plan, sets up, restores a checkpoint and runs the loop."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from qnet.comm.wire_meter import WireMeter
from qnet.comm.world import World
from qnet.core.errors import InputError, RunError
from qnet.experiment.assignment import Assignment
from qnet.experiment.cases import Case
from qnet.experiment.description import Scheme
from qnet.experiment.document import Document, dump_yaml
from qnet.runner.driver import Driver
from qnet.runner.extension import ExtensionVote, list_stops
from qnet.runner.loop import DivergenceError, Loop, LoopLength, RankContext
from qnet.runner.progress import show_progress
from qnet.runner.recorder import Recorder
from qnet.runner.restore import find_latest_checkpoint, restore_states
from qnet.runner.resume import build_resume_plan, check_identity, describe_identity
from qnet.runner.settling import SettlingCriterion
from qnet.runner.signals import StopRequest, handle_stop_signals
from qnet.runner.sketches import gather_stored_sketches
from qnet.storage.checkpoints import Checkpoint
from qnet.storage.records import Record
from qnet.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from qnet.comm.transport import Transport
    from qnet.experiment.plan import Plan

logger = logging.getLogger(__name__)

type DriverFactory = Callable[[Assignment, Scheme, Transport | None], Driver]


class Attempt:
    """Every rank of `world` creates one, and calls the same methods.

    Ranks with the same `directory_id` share one directory, which the first of them manages.
    """

    def __init__(
        self,
        world: World,
        directory: RunDirectory,
        directory_id: int = 0,
        driver_class: DriverFactory = Driver,
    ) -> None:
        self._world, self._directory, self._driver_class = world, directory, driver_class
        earlier_ranks = world.allgather_values([socket.gethostname(), directory_id])[: world.rank]
        self._compiles_first = all(host != socket.gethostname() for host, _ in earlier_ranks)
        self._manages_directory = all(other_id != directory_id for _, other_id in earlier_ranks)

    def set_up(
        self,
        document: Document,
        case: Case,
        planner: Callable[[Case], Plan],
        groups: int = 1,
        external_checkpoint: Checkpoint | None = None,
    ) -> None:
        """Rank 0 plans. Each rank takes the problem from its own keys, which may hold Python objects.

        The caller holds the states of an `external_checkpoint`, and restores them itself.
        """
        world, directory = self._world, self._directory
        assignment = self._scatter_plan(lambda: planner(case), case.name or Path(document.name).stem, groups)
        self.scheme = Scheme.from_plan(assignment.scheme, case.keys, document.directory)
        run = self.scheme.run
        is_stored = self._resumes and not external_checkpoint
        latest = find_latest_checkpoint(world, directory, self._manages_directory) if is_stored else None
        checkpoint = latest[0] if latest else external_checkpoint
        start = checkpoint.iteration if checkpoint else 0
        stops = self._list_stops(start)
        transport = world.open_transport(run.survive)
        wire_meter = WireMeter(world, assignment.peers)
        self._length = LoopLength(start, stops, self._create_vote(start, stops, transport), self._store_stop)

        def compile_kernels() -> None:
            self.driver = self._driver_class(assignment, self.scheme, transport)
            self._recorder = Recorder(self.driver, wire_meter, start, stops)

        world.run_collectively(compile_kernels, only=self._compiles_first)
        world.run_collectively(compile_kernels, only=not self._compiles_first)
        if latest:
            restore_states(world, directory, *latest, self.driver.engine)
            world.run_collectively(self.driver.check_costs_unchanged)
        if self._manages_directory and stops[0] != run.iterations:
            self._set_manifest_stop(stops[0])
        begin_attempt = partial(directory.begin_attempt, self._context.attempt, self._manifest)
        world.run_collectively(begin_attempt, only=self._manages_directory)
        world.run_collectively(lambda: self._open_ledger(checkpoint.attempt if checkpoint else None))

    def run_loop(
        self, stop_request: StopRequest, progress: bool, check_lock: Callable[[], None] = lambda: None
    ) -> str:
        """Returns the status. If any agent diverges, every rank raises the same DivergenceError."""
        run, length, is_shown = self.scheme.run, self._length, progress and self._world.rank == 0
        with (
            self.record_failures(),
            handle_stop_signals(request=stop_request),
            threadpool_limits(run.threads),
            show_progress(self._manifest["name"], length.start, length.stops[0], is_shown) as update,
        ):

            def on_progress(iteration: int) -> None:
                check_lock()
                update(iteration, loop.stop)

            loop = self.create_loop()
            status = loop.run_to_end(stop_request, on_progress)
        if status == "failed":
            _, message = min(filter(None, self._world.allgather_values(loop.divergence)))
            raise DivergenceError(message)
        return status

    def record_divergence(self, message: str) -> None:
        if self._manages_directory:
            self._directory.write_divergence(message)

    @contextmanager
    def record_failures(self) -> Iterator[None]:
        """Leave the ledger complete up to a failure, with its reason."""
        try:
            yield
        except Exception as error:
            with suppress(RunError):  # the disk may be what failed
                reason = str(error) if isinstance(error, InputError | RunError) else repr(error)
                self._recorder.close_ledger("failed", reason)
            if isinstance(error, InputError) and self._world.size > 1:
                raise RunError(
                    str(error)
                ) from None  # only this rank raises it, so the others must be aborted
            raise

    @property
    def recorder(self) -> Recorder:
        return self._recorder

    @property
    def run_id(self) -> str:
        return self._manifest["id"]

    @property
    def number(self) -> int:
        return self._context.attempt

    def create_loop(self) -> Loop:
        return Loop(self._context, self.driver, self._recorder, self._length)

    def _list_stops(self, start: int) -> list[int]:
        run, settling = self.scheme.run, self._manifest["settling"]
        stops = list_stops(run, settling["local_steps"]) if settling else [run.iterations]
        if start > stops[-1]:
            key = "run.max_iterations" if len(stops) > 1 else "run.iterations"
            raise InputError(f"{self._directory.path} is at iteration {start}; {key} cannot be less")
        return [stop for stop in stops if stop >= start]

    def _create_vote(self, start: int, stops: list[int], transport: Transport | None) -> ExtensionVote | None:
        if not self._manifest["settling"]:
            return None
        criterion, stored = SettlingCriterion(**self._manifest["settling"]), {}
        if start and len(stops) > 1:
            iterations = {i for stop in stops for i in criterion.list_iterations(stop) if i <= start}
            stored = gather_stored_sketches(self._world, self._directory, self._manages_directory, iterations)
        return ExtensionVote(criterion, stored, transport)

    def _set_manifest_stop(self, stop: int) -> None:
        self._manifest["experiment"]["run"]["iterations"] = stop
        self._manifest["yaml"] = dump_yaml(self._manifest["experiment"])

    def _store_stop(self, stop: int) -> None:
        if self._manages_directory:
            self._set_manifest_stop(stop)
            self._directory.write_manifest(self._manifest)

    def _scatter_plan(self, planner: Callable[[], Plan], name: str, groups: int) -> Assignment:
        world, directory, is_manager = self._world, self._directory, self._manages_directory
        local = world.run_collectively(directory.read_manifest, only=is_manager)
        next_attempt = directory.choose_next_attempt() if is_manager else 0
        run_ids, attempts = zip(*world.allgather_values([local and local["id"], next_attempt]), strict=True)
        if len(set(filter(None, run_ids))) > 1:
            raise InputError(
                f"the hosts' directories {directory.path} hold different runs; choose another --out"
            )
        self._resumes = any(run_ids)
        stored = world.broadcast_value(local, run_ids.index(max(run_ids, key=bool)))
        self._context = RankContext(directory, max(attempts), world.rank, world.size, is_manager)

        def build_assignments() -> tuple[Record, dict[str, Any], list[dict[str, Any]]]:
            from qnet.experiment.partitioning import partition_plan
            from qnet.runner.manifest import build_manifest

            plan = planner()
            identity = describe_identity(plan)
            if stored:  # checked again, since a file may have changed while other cases ran
                check_identity(identity, stored, directory)
                plan = build_resume_plan(plan, stored)
            for line in plan.format_reasons():
                logger.info("%s: %s", name, line)
            return build_manifest(plan, identity, name, stored), *partition_plan(plan, world.size, groups)

        planned = world.run_collectively(build_assignments, only=world.rank == 0)
        manifest, common, per_rank = planned or (None, None, None)
        manifest = world.broadcast_value(manifest)
        essentials = {"id": manifest["id"], "name": name, "settling": manifest["settling"]}
        self._manifest = manifest if is_manager else essentials
        return Assignment.from_fields(world.broadcast_value(common) | world.scatter_values(per_rank))

    def _open_ledger(self, previous_attempt: int | None) -> None:
        context = self._context
        header = {"id": self._manifest["id"], "attempt": context.attempt, "follows": previous_attempt}
        header |= {"rank": context.rank, "ranks": context.rank_count, "mpi": self._world.get_library_name()}
        self._recorder.open_ledger(context.directory.get_ledger_path(context.attempt, context.rank), header)
