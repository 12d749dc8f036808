"""Handles the signals that ask a run to checkpoint and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


@dataclass
class StopRequest:
    is_set: bool = False


@contextmanager
def handle_stop_signals(
    signal_numbers: tuple[signal.Signals, ...] = STOP_SIGNALS, request: StopRequest | None = None
) -> Iterator[StopRequest]:
    """While open, the first of these signals sets `is_set`; a second Ctrl-C interrupts at once."""
    request = request or StopRequest()

    def handle_signal(number: int, frame: object) -> None:
        if request.is_set and number == signal.SIGINT:
            raise KeyboardInterrupt
        request.is_set = True

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handle_signal) for number in signal_numbers if in_main_thread
    }
    try:
        yield request
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
