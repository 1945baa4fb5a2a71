"""Ending a command that hangs inside HDF5.

A damaged file can send the library into an endless loop, during which Python runs no signal handler.
"""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_handlers: dict[int, Any] = {}  # empty in a library call, since Ctrl-C must not end a notebook's kernel


def allow_ending_on(signals: Iterable[int]) -> None:
    """Lets these signals end the process at once while HDF5 reads a file's structure."""
    _handlers.update({number: handler for number in signals if callable(handler := signal.getsignal(number))})


@contextmanager
def ending_at_once(at_once: bool = True) -> Iterator[None]:
    """Within it, `ending_at_once(False)` guards work that has something to clean up."""
    numbers = _handlers if threading.current_thread() is threading.main_thread() else {}
    before = {
        number: signal.signal(number, signal.SIG_DFL if at_once else _handlers[number]) for number in numbers
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
