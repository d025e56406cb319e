"""Graceful shutdown of the commands that read live input."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event


@contextmanager
def handle_stop_signals(stop_requested: Event, on_stop: Callable[[], None] | None = None) -> Iterator[None]:
    """Make the first SIGINT or SIGTERM set `stop_requested` and call `on_stop`. A second one aborts."""

    def request_stop(*_: object) -> None:
        if stop_requested.is_set():
            raise KeyboardInterrupt
        stop_requested.set()
        if on_stop:
            on_stop()

    previous_handlers = {signum: signal.signal(signum, request_stop) for signum in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
