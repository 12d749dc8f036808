"""One rank's loop. It runs chunks of iterations, and handles checkpoints and stop requests between them."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from qnet.comm.agreement import Agreement
from qnet.comm.context import UnrecoverableRankError
from qnet.comm.progress import ProgressThread
from qnet.comm.watchdog import Watchdog
from qnet.comm.world import SharedError
from qnet.core.errors import AgentDivergedError, RunError
from qnet.runner.driver import Driver
from qnet.runner.extension import ExtensionVote
from qnet.runner.recorder import Recorder
from qnet.runner.signals import StopRequest
from qnet.storage.checkpoints import Checkpoint, delete_checkpoints_before
from qnet.storage.run_directory import RunDirectory

_CHUNK_SECONDS = 0.05
_STOP_TAG = 3  # after a failure the ranks cannot agree on a stop, so a rank that stops signals its peers


class DivergenceError(SharedError):
    """A failure that would recur on a resume, and does not affect a sweep's other cases."""


class _CancelledError(Exception):
    """Another rank has abandoned the run, because an agent has diverged."""


@dataclass(frozen=True)
class RankContext:
    """A rank's role in one attempt at a run."""

    directory: RunDirectory
    attempt: int
    rank: int
    rank_count: int
    manages_directory: bool  # one rank of those that share a directory deletes old checkpoints


@dataclass(frozen=True)
class LoopLength:
    """The loop ends at the first of `stops` at which `vote` does not extend it."""

    start: int
    stops: list[int]
    vote: ExtensionVote | None  # None for a sampler, which has one stop and no sketches
    store_stop: Callable[[int], None]  # called before the loop continues to a later stop


class Loop:
    """`iteration` is the number of completed iterations, and `stop` the number currently planned."""

    def __init__(self, context: RankContext, driver: Driver, recorder: Recorder, length: LoopLength) -> None:
        self._length, start, self.stop = length, length.start, length.stops[0]
        self._context, self._driver, self._recorder, self.iteration = context, driver, recorder, start
        self._run, self._routing = driver.scheme.run, driver.assignment
        self._transport = driver.context.transport
        self._agreement = Agreement(self._transport, self._routing.peers, self._routing.rank_diameter)
        self._agreement.limit = self._agreement.saved = start
        self._save_time = self._flush_time = time.monotonic()
        self._latest_checkpoint, self._stop_request = start, StopRequest()  # of those that all ranks have
        self.divergence: tuple[int, str] | None = None  # of a hosted agent: iteration and message
        self._pollers = ExitStack()  # of all that uses the transport, and must be closed before it
        if self._transport:
            self._watchdog = Watchdog(self._transport, self._routing, self._run.timeout, self._run.patience)
            self._pollers.callback(self._watchdog.close)
            if driver.context.has_delayed_rounds:
                self._pollers.callback(ProgressThread(self._transport).close)
            self._transport.while_waiting = self._serve_while_waiting

    def run_setup(self) -> None:
        """Let the driver use the links, and then start the clock. `run_to_end` begins with this."""
        self._driver.run_setup(is_resume=self.iteration > 0)
        self._recorder.start_clock()

    def run_to_end(self, stop_request: StopRequest, on_progress: Callable[[int], None]) -> str:
        """Iterate to the end, or to an agreed stop. Returns the status: `failed` if any agent diverged."""
        self._stop_request = stop_request
        try:
            return self._run_and_finish(on_progress)
        except (RunError, _CancelledError) as error:
            if not (self.divergence or isinstance(error, _CancelledError)):
                raise
            self._recorder.close_ledger("failed", str(error))
            self._cancel_on_all_ranks(error)
            return "failed"

    def advance_to(self, end: int) -> None:
        """Run one chunk of iterations."""
        run_iteration, recorder, survives = self._driver.run_iteration, self._recorder, self._run.survive
        record_iteration, iteration = recorder.curves.record_iteration, self.iteration
        try:
            with np.errstate(all="ignore"):  # overflow is reported once, below
                for iteration in range(self.iteration, end):
                    if survives:
                        self._remove_failed_ranks()
                    run_iteration(iteration)
                    record_iteration(iteration)
                recorder.curves.check_finite()
            self.iteration = iteration = end
        except AgentDivergedError as error:
            label = self._routing.labels[error.agent]
            message = f"agent {label} diverged at iteration {iteration + 1}: {error.symptom}"
            message += f"; {self._driver.divergence_remedy}"
            self.divergence = iteration, message
            raise RunError(message) from None
        finally:
            recorder.record_time(iteration)
        if time.monotonic() - self._flush_time > min(30.0, max(1.0, recorder.seconds / 100)):
            recorder.write_progress()
            self._flush_time = time.monotonic()

    def check_equal_lengths(self) -> None:
        """For a `Peer`: wait for all ranks to finish, and fail if a neighbour sends another message."""
        if not (transport := self._transport):
            return
        test_barrier, format_rank = transport.start_final_barrier(), self._routing.format_rank

        def is_done() -> bool:
            if (sender := transport.find_unexpected_sender()) is not None:
                raise RunError(
                    f"{format_rank(self._context.rank)} finished after {self.iteration:,} exchanges, but "
                    f"{format_rank(sender)} continued; call exchange equally often on all ranks"
                )
            return test_barrier()

        self._recorder.write_progress()
        self._wait_until(is_done)

    def finish_run(self, status: str = "complete", reason: str = "") -> str:
        """Close the ledger, and wait for all ranks, which may still need this one. Returns the status."""
        if status == "complete" and not self._driver.context.alive.all():
            status = "degraded"
        self._recorder.close_ledger(status, reason, writes_estimates=True)
        if transport := self._transport:
            self._wait_until(transport.start_final_barrier())
            self._check_cancelled()
            transport.update_failed_ranks()
            self._pollers.close()
            transport.close()
        if not (transport and transport.failed_ranks):
            self._delete_old_checkpoints(self._agreement.saved)
        return status

    def _run_and_finish(self, on_progress: Callable[[int], None]) -> str:
        try:
            self.run_setup()
            self._run_chunks(on_progress)
            while self._extend_run():
                self._run_chunks(on_progress)
            if self._run.survive:  # a rank may have failed in the last iteration
                self._remove_failed_ranks()
            self._write_checkpoint()
        except UnrecoverableRankError:
            assert self._transport is not None
            for peer in self._routing.peers:
                self._transport.send_signal(peer, _STOP_TAG)
            return self.finish_run("interrupted", "stopped after ranks died; resume from the last checkpoint")
        return self.finish_run("complete" if self.iteration == self.stop else "interrupted")

    def _extend_run(self) -> bool:
        """Move `stop` to the next one, if all ranks have reached it and the run has not settled."""
        length = self._length
        if not (length.vote and self.iteration == self.stop < length.stops[-1]):
            return False
        should_extend = length.vote.should_extend(self._recorder.sketches, self.stop, self._wait_until)
        self._check_cancelled()
        if should_extend:
            self.stop = length.stops[length.stops.index(self.stop) + 1]
            length.store_stop(self.stop)
        return should_extend

    def _run_chunks(self, on_progress: Callable[[int], None]) -> None:
        run, agreement, stop, vote = self._run, self._agreement, self.stop, self._length.vote
        evaluation_period, length = -(-stop // run.evaluations), 1
        periods = [evaluation_period, run.checkpoint_every or stop]
        sketches_due = [i for i in vote.criterion.list_iterations(stop) if i > self.iteration] if vote else []
        while self.iteration < stop:
            self._write_due_checkpoints()
            if self.iteration == agreement.stop_at:
                return
            ends = [(self.iteration // period + 1) * period for period in periods] + sketches_due[:1]
            agreement.limit = min(self.iteration + length, stop, *ends, *agreement.checkpoints_due)
            start_time, count = time.monotonic(), agreement.limit - self.iteration
            self.advance_to(agreement.limit)
            rate = count / (time.monotonic() - start_time + 1e-9)
            length = max(1, min(4 * length, int(rate * _CHUNK_SECONDS)))
            if self.iteration in sketches_due[:1]:
                self._recorder.write_sketch()
                del sketches_due[0]
            if self.iteration % evaluation_period == 0 or self.iteration == stop:
                self._recorder.write_metrics()
            on_progress(self.iteration)

    def _cancel_on_all_ranks(self, error: Exception) -> None:
        """Leave no message in transit, so that the ranks can continue with another case."""
        if not (transport := self._transport):
            return
        transport.update_failed_ranks()
        if transport.failed_ranks:
            raise RunError(str(error) or "an agent diverged after ranks died")
        channels, peers = self._driver.context.channels, self._routing.peers
        sends = [bundle.request for channel in channels for bundle in channel.outgoing]
        sends += [request for request, _ in self._driver.context.shard_trees.requests]
        receives = [bundle.request for channel in channels for bundle in channel.incoming]
        for is_done in (
            transport.cancel_messages(peers, sends, receives),
            transport.start_final_barrier(True),
        ):
            start_time = time.monotonic()
            while not is_done():
                for peer in peers:
                    self._watchdog.check_peer(peer, start_time)
                time.sleep(0.001)
        self._pollers.close()
        transport.discard_signals(peers)
        transport.close()

    def _write_due_checkpoints(self) -> None:
        """Complete any pending agreement, propose a stop or a checkpoint, then write what is due."""
        run, agreement, iteration = self._run, self._agreement, self.iteration
        if self._transport and self._transport.failed_ranks:
            agreement.checkpoints_due.clear()
            agreement.stop_at = None
            return
        self._check_cancelled()
        self._complete_agreement()
        if self._stop_request.is_set and agreement.stop_at is None:
            agreement.send_proposal(stop=True)
        elif time.monotonic() - self._save_time > run.checkpoint_seconds and not agreement.checkpoints_due:
            agreement.send_proposal(checkpoint=True)
        self._complete_agreement()
        is_scheduled = run.checkpoint_every and iteration % run.checkpoint_every == 0
        if (is_scheduled or iteration in agreement.checkpoints_due) and iteration != agreement.stop_at:
            if iteration > agreement.saved:
                self._write_checkpoint()
                self._wait_for_other_checkpoints()
            self._save_time = time.monotonic()
        agreement.checkpoints_due.discard(iteration)
        self._delete_old_checkpoints(agreement.saved_by_all)

    def _wait_for_other_checkpoints(self) -> None:
        """Groups exchange no messages. If they drifted apart, the slowest could not checkpoint in time."""
        agreement, transport, iteration = self._agreement, self._transport, self.iteration
        agreement.send_proposal()  # the last rank's proposal tells all ranks that all have saved
        self._complete_agreement()
        if transport:
            self._wait_until(
                lambda: (
                    bool(transport.failed_ranks) or iteration in (agreement.saved_by_all, agreement.stop_at)
                )
            )

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        """Wait while serving agreements. A group with twice the repeats may need the run's time again."""
        start_time, extra_seconds = time.monotonic(), self._recorder.seconds
        while not is_done() or self._agreement.is_pending:
            for peer in self._routing.peers:
                self._poll_control(peer, start_time, extra_seconds)
            os.sched_yield()
        self._recorder.agreement_seconds += time.monotonic() - start_time

    def _complete_agreement(self) -> None:
        agreement, start_time = self._agreement, time.monotonic()
        agreement.poll_peers()
        while agreement.is_pending:
            self._serve_while_waiting(agreement.awaited_peer, start_time)
            os.sched_yield()
        self._recorder.agreement_seconds += time.monotonic() - start_time

    def _serve_while_waiting(self, peer: int, start_time: float) -> None:
        self._poll_control(peer, start_time)
        if self._run.survive:
            self._remove_failed_ranks()

    def _poll_control(self, peer: int, start_time: float, extra_seconds: float = 0.0) -> None:
        """Handle failures, cancellation, agreements and timeouts while waiting for `peer`."""
        assert self._transport is not None
        self._transport.update_failed_ranks()
        self._check_cancelled()
        self._agreement.poll_peers()
        self._watchdog.check_peer(peer, start_time, extra_seconds)
        if (elapsed := time.monotonic() - start_time) > 0.02 and not self._agreement.is_pending:
            time.sleep(min(elapsed / 200, 0.005))

    def _check_cancelled(self) -> None:
        if self._transport and self._transport.is_cancelled():
            raise _CancelledError

    def _remove_failed_ranks(self) -> None:
        if transport := self._transport:
            transport.update_failed_ranks()
            if transport.failed_ranks:
                self._driver.context.remove_failed_ranks(transport.failed_ranks)
                signals = (transport.receive_signal(peer, _STOP_TAG) for peer in self._routing.peers)
                if self._stop_request.is_set or () in signals:
                    raise UnrecoverableRankError

    def _write_checkpoint(self) -> None:
        """The ledger's record comes last, since it makes the checkpoint valid."""
        context, checksum = self._context, None
        if self.iteration == self.stop:
            self._recorder.stop_clock()
        if self.iteration > self._agreement.saved and self._driver.context.alive.all():
            checkpoint = Checkpoint(self.iteration, context.attempt, context.rank_count)
            arrays = self._driver.engine.save_state()
            checksum = checkpoint.write_arrays(context.directory, context.rank, arrays)
        self._recorder.write_progress(is_durable=True, checkpoint_checksum=checksum)
        if checksum:
            self._agreement.saved = self.iteration

    def _delete_old_checkpoints(self, saved_by_all: int) -> None:
        """Keep the two latest, so that one remains if the other is damaged."""
        if self._context.manages_directory and saved_by_all > self._latest_checkpoint:
            delete_checkpoints_before(self._context.directory, self._latest_checkpoint)
            self._latest_checkpoint = saved_by_all
