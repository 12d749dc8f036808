"""The only importer of mpi4py: starts MPI, and moves bytes (never pickles) between two ranks."""

import os
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from types import SimpleNamespace
from typing import Any

import mpi4py
import numpy as np

from qnet.comm.sockets import list_listening_ports
from qnet.core.arrays import Floats
from qnet.core.errors import InputError, RunError

# MPICH aborts while starting under Open MPI's launcher, so `initialize_mpi` must come first.
if "mpi4py.MPI" not in sys.modules:
    mpi4py.rc(initialize=False, finalize=True)
from mpi4py import MPI

_ULFM_VARIABLE = "OMPI_MCA_mpi_ft_enable"
_SENTINEL_TAG = 2**15 - 1  # of a rank's last message to a peer; the largest tag that every MPI allows
_NOT_CANCELLED, _FINISHED, _APPROVES = 1, 2, 4  # the flags of barriers and votes
_SPINS = 200  # polls before `while_waiting` is called

# The TCP ports that MPI opened when it started. If the user's code started it, all that are open by now.
listening_ports = list_listening_ports() if MPI.Is_initialized() else set()


def initialize_mpi() -> bool:
    """Start MPI unless it has been. False if this library cannot start under this launcher."""
    if not MPI.Is_initialized():
        if "OMPI_COMM_WORLD_SIZE" in os.environ and MPI.get_vendor()[0] in ("MPICH", "Intel MPI", "MVAPICH"):
            return False
        user_ports = list_listening_ports()
        MPI.Init_thread()
        listening_ports.update(list_listening_ports() - user_ports)
    return True


def get_library_name() -> str:
    return " ".join(MPI.Get_library_version().replace(",", "\n").splitlines()[0].strip("\0").split())


class Transport:
    """One run's point-to-point traffic: messages between agents, and signals between ranks.

    No call blocks inside MPI, where neither a timeout nor a signal handler could reach it.
    """

    def __init__(self, comm: MPI.Intracomm, survive: bool) -> None:
        self._data, self._control, self._survive = comm.Dup(), comm.Dup(), survive
        self._status = MPI.Status()
        self._signals: dict[int, list[tuple[MPI.Request, Any]]] = {}  # in transit, by peer
        self.is_thread_safe = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self.failed_ranks: set[int] = set()
        self._cancelled_elsewhere = False  # set by `_start_conjunction`
        # Requests with their buffers, which must outlive a wait that a failure or a cancellation abandons.
        self._conjunctions: list[tuple[MPI.Request, Any]] = []
        self._sum: tuple[MPI.Request, Floats] | None = None
        self._test_barrier: Callable[[], bool] | None = None
        self.sent_bytes = self.sent_messages = 0
        self.while_waiting: Callable[[int, float], None] = lambda peer, start_time: None
        if survive and os.environ.get(_ULFM_VARIABLE, "").lower() not in ("1", "true"):
            raise InputError(
                "run.survive needs Open MPI 5 with ULFM; start with `qnet run -n`, or with "
                "`mpiexec --with-ft ulfm --mca async_mpi_finalize 1`"
            )

    def start_send(self, data: memoryview, peer: int, tag: int) -> MPI.Request | None:
        if peer in self.failed_ranks:
            return None
        self.sent_bytes += len(data)
        self.sent_messages += 1
        try:
            return self._data.Isend(data, peer, tag)
        except MPI.Exception as error:
            return self._handle_failure(peer, error)

    def start_receive(self, buffer: memoryview, peer: int, tag: int) -> MPI.Request | None:
        try:
            return None if peer in self.failed_ranks else self._data.Irecv(buffer, peer, tag)
        except MPI.Exception as error:
            return self._handle_failure(peer, error)

    def start_probe(self, peer: int, tag: int) -> Any:
        """A request that completes, with the message's size, once a message can be received."""
        return SimpleNamespace(Test=partial(self._data.Iprobe, peer, tag))

    def wait_for_request(self, request: MPI.Request | None, peer: int) -> int | None:
        """Wait for a send or a receive. Returns the bytes received, or None if the peer has failed."""
        if request is None:
            return None
        status, spins, start_time = self._status, 0, 0.0
        try:
            while not request.Test(status):
                os.sched_yield()
                spins += 1
                if spins >= _SPINS:
                    start_time = start_time or time.monotonic()
                    self.while_waiting(peer, start_time)
        except MPI.Exception as error:
            return self._handle_failure(peer, error)
        return status.Get_count()

    def send_signal(self, peer: int, tag: int, values: tuple[int, ...] = ()) -> None:
        """Send a few integers, outside the stream of messages."""
        data = np.array(values, np.int64)
        try:
            request = self._control.Isend(data, peer, tag)
            if values:
                pending = [sent for sent in self._signals.get(peer, ()) if not sent[0].Test()]
                self._signals[peer] = [*pending, (request, data)]
                self.sent_bytes += data.nbytes
                self.sent_messages += 1
            else:
                request.Free()
        except MPI.Exception as error:
            self._handle_failure(peer, error)

    def receive_signal(self, peer: int, tag: int, count: int = 0) -> tuple[int, ...] | None:
        """The `count` integers of a signal from `peer`, if one has arrived."""
        try:
            message = None if peer in self.failed_ranks else self._control.Improbe(peer, tag)
            if not message:
                return None
            message.Recv(values := np.zeros(count, np.int64))
        except MPI.Exception as error:
            return self._handle_failure(peer, error)
        return tuple(values.tolist())

    def find_unexpected_sender(self) -> int | None:
        """A rank whose message has arrived without a matching receive."""
        try:
            return self._status.Get_source() if self._data.Iprobe(status=self._status) else None
        except MPI.Exception as error:
            return self._handle_failure(None, error)

    def update_failed_ranks(self) -> None:
        """Add to `failed_ranks` all ranks whose failure MPI has detected, neighbours or not."""
        if self._survive:
            failed = self._data.Get_failed()
            self.failed_ranks.update(failed.Translate_ranks(None, self._data.Get_group()))

    def start_final_barrier(self, cancelled: bool = False) -> Callable[[], bool]:
        """Return a function that tests whether all live ranks have reached the barrier. Idempotent.

        Until then, this rank answers any `hold_vote` of the others with a refusal.
        """
        if self._test_barrier is None:
            local_flags = _FINISHED if cancelled else _FINISHED | _NOT_CANCELLED
            poll_flags = self._start_conjunction(local_flags)

            def test_barrier() -> bool:
                nonlocal poll_flags
                if (flags := poll_flags()) is not None and not flags & _FINISHED:
                    poll_flags = self._start_conjunction(local_flags)
                return bool(flags and flags & _FINISHED)

            self._test_barrier = test_barrier
        return self._test_barrier

    def hold_vote(self, approves: bool, wait_until: Callable[[Callable[[], bool]], None]) -> bool:
        """Whether all ranks approve, and none is known to have failed. All live ranks get one result."""
        self.update_failed_ranks()
        approval = _APPROVES if approves and not self.failed_ranks else 0
        poll_flags = self._start_conjunction(_NOT_CANCELLED | approval)
        wait_until(lambda: poll_flags() is not None)
        return bool((poll_flags() or 0) & _APPROVES)

    def start_sum(self, values: Floats) -> Callable[[], bool]:
        """Sum `values` over all ranks in place. Returns a test for completion, or for a rank's failure."""

        def test_sum() -> bool:
            try:
                if not self._sum:
                    self._sum = self._data.Iallreduce(MPI.IN_PLACE, values), values
                return bool(self.failed_ranks) or self._sum[0].Test()
            except MPI.Exception as error:
                self._handle_failure(None, error)
                self.update_failed_ranks()
                return True

        self._sum = None
        return test_sum

    def _start_conjunction(self, local_flags: int) -> Callable[[], int | None]:
        """Return a function that gives the bitwise AND of all live ranks' flags, or None until then."""
        flags = np.array([local_flags], np.intc)
        if self._survive:
            request = self._control.Iagree(flags)
        else:
            request = self._control.Iallreduce(MPI.IN_PLACE, flags, MPI.BAND)
        self._conjunctions.append((request, flags))
        is_done = False

        def poll_flags() -> int | None:
            nonlocal is_done
            try:
                is_done = is_done or request.Test()
            except MPI.Exception as error:
                # Iagree reports failed ranks only after all live ranks have entered it.
                self._handle_failure(None, error)
                is_done = True
            if is_done and not flags[0] & _NOT_CANCELLED:
                self._cancelled_elsewhere = True
            return int(flags[0]) if is_done else None

        return poll_flags

    def is_cancelled(self) -> bool:
        """Whether another rank has called `cancel_messages`."""
        try:
            return self._cancelled_elsewhere or self._data.Iprobe(tag=_SENTINEL_TAG)
        except MPI.Exception as error:
            return bool(self._handle_failure(None, error))

    def cancel_messages(self, peers: Collection[int], sends: list, receives: list) -> Callable[[], bool]:
        """Abandon a round, and make `peers` do so. Returns a test for an empty queue."""
        for request in filter(None, receives):
            request.Cancel()
        return self._drain_messages(self._data, peers, list(filter(None, sends + receives)))

    def discard_signals(self, peers: Collection[int]) -> None:
        """Drain signals together with `peers`, so that none is delivered on a later communicator."""
        test_drained = self._drain_messages(self._control, peers, [])
        while not test_drained():
            os.sched_yield()

    def _drain_messages(self, comm: MPI.Comm, peers: Collection[int], requests: list) -> Callable[[], bool]:
        """Send each peer a sentinel, and discard its messages up to the peer's: MPI keeps their order."""
        requests += [comm.Isend(b"", peer, _SENTINEL_TAG) for peer in peers]
        undrained, status = set(peers), MPI.Status()

        def test_drained() -> bool:
            for peer in list(undrained):
                while peer in undrained and (message := comm.Improbe(peer, status=status)):
                    message.Recv(np.empty(status.Get_count(), np.uint8))
                    if status.Get_tag() == _SENTINEL_TAG:
                        undrained.remove(peer)
            return MPI.Request.Testall(requests) and not undrained

        return test_drained

    def close(self) -> None:
        if not self.failed_ranks:
            pending = [*self._signals.values(), self._conjunctions]
            MPI.Request.Waitall([request for requests in pending for request, _ in requests])
            self._data.Free()
            self._control.Free()

    def _handle_failure(self, peer: int | None, error: MPI.Exception) -> Any:
        if not (
            self._survive and error.Get_error_class() in (MPI.ERR_PROC_FAILED, MPI.ERR_PROC_FAILED_PENDING)
        ):
            raise RunError(f"MPI failed on the link to rank {peer}: {error}") from None
        if peer is not None:
            self.failed_ranks.add(peer)
