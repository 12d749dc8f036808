"""Keeps MPI's transfers moving while a rank computes. MPI advances a long message only inside its calls."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qnet.comm.transport import Transport

_POLL_SECONDS = 0.001
_POLL_COUNT = 4  # each poll moves at most a few fragments


class ProgressThread:
    """Does nothing where MPI cannot be called from a second thread. Close it before the transport."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._stopped = transport, threading.Event()
        self._thread = threading.Thread(target=self._poll_transport, daemon=True)
        if transport.is_thread_safe:
            self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _poll_transport(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            for _ in range(_POLL_COUNT):
                self._transport.is_cancelled()  # any probe runs MPI's progress engine
