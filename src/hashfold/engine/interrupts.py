"""Holds Ctrl-C back until a table is whole."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def held_interrupts() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether Ctrl-C is waiting. A second Ctrl-C does not wait."""
    waiting: list[bool] = []

    def hold(number: int, frame: object) -> None:
        if waiting:
            raise KeyboardInterrupt
        waiting.append(True)

    holds = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if holds:
        signal.signal(signal.SIGINT, hold)
    try:
        yield waiting.__len__  # type: ignore[misc]
    finally:
        if holds:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if waiting:
        raise KeyboardInterrupt
