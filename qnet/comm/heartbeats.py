"""Detects a stopped rank that no neighbour waits for, such as a group of one.

A thread on every rank sends heartbeats to the next rank in a ring. Each heartbeat states how long its
sender may be silent: `run.timeout` in the loop, and much longer while it sets up.
"""

import socket
import threading
import time
from collections.abc import Callable

from qnet.comm.world import SETUP_TIMEOUT, World

_HEARTBEAT_TAG = 0
_POLL_SECONDS = 0.1


class HeartbeatRing:
    """Does nothing unless `enabled`, or where MPI cannot be called from a second thread."""

    def __init__(self, world: World, enabled: bool, on_timeout: Callable[[str], None]) -> None:
        self._on_timeout, self._timeout = on_timeout, SETUP_TIMEOUT
        self._previous, self._next = (world.rank - 1) % world.size, (world.rank + 1) % world.size
        self._transport = world.open_transport(survive=False) if enabled else None
        self._mutex, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._monitor_previous_rank, daemon=True)
        if self._transport:
            self._previous_host = world.allgather_values(socket.gethostname())[self._previous]
            if self._transport.is_thread_safe:
                self._thread.start()

    def set_timeout(self, seconds: float) -> None:
        """How long this rank may be silent from now on."""
        self._timeout = seconds
        self._send_heartbeat()

    def stop_thread(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self) -> None:
        """Every rank calls this, once all are known to have finished."""
        self.stop_thread()
        if self._transport:
            self._transport.discard_signals({self._previous, self._next})
            self._transport.close()

    def _send_heartbeat(self) -> None:
        if self._transport:
            with self._mutex:
                self._transport.send_signal(
                    self._next, _HEARTBEAT_TAG, (round(min(1000 * self._timeout, 2**62)),)
                )

    def _monitor_previous_rank(self) -> None:
        assert self._transport is not None
        allowed_silence, silence, sent_at = SETUP_TIMEOUT, 0.0, 0.0
        while not self._stopped.wait(_POLL_SECONDS):
            if time.monotonic() - sent_at > self._timeout / 8:
                self._send_heartbeat()
                sent_at = time.monotonic()
            silence += _POLL_SECONDS  # not the clock, which also runs while the whole job is suspended
            while heartbeat := self._transport.receive_signal(self._previous, _HEARTBEAT_TAG, 1):
                allowed_silence, silence = heartbeat[0] / 1000, 0.0
            if silence > allowed_silence:
                self._on_timeout(
                    f"rank {self._previous} on {self._previous_host} sent no heartbeat within "
                    f"{allowed_silence:g} s (run.timeout); check its host, then run again with --resume"
                )
                return
