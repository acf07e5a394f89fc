"""Deferral of SIGINT during weight creation, since Keras cannot resume a partial build."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver a SIGINT when the context ends. A second one is delivered immediately."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    pending: list[tuple[Any, ...]] = []

    def record_signal(*arguments: Any) -> None:
        pending.append(arguments)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, record_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if pending:
        handler(*pending[0])
