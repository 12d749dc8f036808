"""Distinguishes a slow neighbour from an unresponsive one.

A rank that has waited for half the timeout pings the rank that it waits for. A thread answers pings even
while the main one computes, so only a rank that is stopped, failed or disconnected does not answer.
"""

import threading
import time
from typing import TYPE_CHECKING

from qnet.comm.routing import Routing
from qnet.core.errors import RunError

if TYPE_CHECKING:
    from qnet.comm.transport import Transport

PING_TAG, PONG_TAG = 1, 2


class Watchdog:
    """`timeout` and `message_timeout` are the keys `run.timeout` and `run.patience`."""

    def __init__(
        self, transport: Transport, routing: Routing, timeout: float, message_timeout: float
    ) -> None:
        self._transport, self._routing = transport, routing
        self._timeout, self._message_timeout = timeout, message_timeout
        self._ping_times: dict[int, float] = {}  # the time of each unanswered ping
        self._pong_times: dict[int, float] = {}
        self._last_check = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._answer_until_closed, daemon=True)
        if transport.is_thread_safe:
            self._thread.start()

    def check_peer(self, peer: int, start_time: float, extra_seconds: float = 0.0) -> None:
        """Poll this while waiting for `peer` since `start_time`. Raises RunError after a timeout."""
        now, timeout = time.monotonic(), self._timeout
        if now - self._last_check > timeout / 2:
            self._ping_times.clear()  # this rank was itself busy, or suspended with the whole job
        self._last_check = now
        if not self._transport.is_thread_safe:
            self._answer_pings()
        if now - start_time < timeout / 2:
            return
        if self._transport.receive_signal(peer, PONG_TAG) is not None:
            self._ping_times.pop(peer, None)
            self._pong_times[peer] = now
        if peer in self._ping_times:
            if now - self._ping_times[peer] > timeout / 2 and peer not in self._transport.failed_ranks:
                raise RunError(
                    f"{self._routing.format_rank(peer)} answered no heartbeat within "
                    f"run.timeout={timeout:g} s; check its host, then run again with --resume"
                )
        elif now - self._pong_times.get(peer, 0.0) > timeout / 2:
            self._ping_times[peer] = now
            self._transport.send_signal(peer, PING_TAG)
        if now - start_time > self._message_timeout + extra_seconds:
            raise RunError(
                f"{self._routing.format_rank(peer)} is alive but has sent nothing for "
                f"{self._message_timeout:g} s; if an iteration may take that long, raise run.patience"
            )

    def close(self) -> None:
        self._closed.set()
        if self._transport.is_thread_safe:
            self._thread.join()

    def _answer_until_closed(self) -> None:
        while not self._closed.wait(min(1.0, self._timeout / 16)):
            self._answer_pings()

    def _answer_pings(self) -> None:
        # The first probe after a long silence may only make MPI look at the network.
        for peer in self._routing.peers * 2:
            while self._transport.receive_signal(peer, PING_TAG) is not None:
                self._transport.send_signal(peer, PONG_TAG)
