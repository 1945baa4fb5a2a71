"""Progress of long work: a bar on a terminal, plain lines in a job log, nothing when it is quick."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpupca.messages import logger

_BAR_AFTER_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10.0


class _Lines:
    """One pass's progress, as lines of a log.

    The class's own attributes are shared by all passes, so that many short ones still give a line now and
    then.
    """

    lock = threading.Lock()
    last_line = last_step = 0.0
    last_label = ""
    repeats = 0  # of that label, so that a new pass does not look like the last one going backwards

    def __init__(self, label: str, total: int) -> None:
        _Lines.repeats = _Lines.repeats + 1 if label == _Lines.last_label else 1
        _Lines.last_label = label
        self.label = label if _Lines.repeats == 1 else f"{label}, pass {_Lines.repeats}"
        self.total = total
        self.done = 0
        if time.monotonic() - _Lines.last_step > _SECONDS_BETWEEN_LINES:
            _Lines.last_line = time.monotonic()

    def update(self, steps: int) -> None:
        with self.lock:
            self.done += steps
            _Lines.last_step = time.monotonic()
            if _Lines.last_step - _Lines.last_line >= _SECONDS_BETWEEN_LINES and self.total > 1:
                _Lines.last_line = _Lines.last_step
                logger.info("%s: %d%%", self.label, 100 * self.done // self.total)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Show the progress of `total` steps.

    It gives a function that any thread may call with the number of steps that it has just done.
    """
    if not (sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)):
        yield _Lines(label, total).update
        return
    from tqdm import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=total, delay=_BAR_AFTER_SECONDS, leave=False, bar_format=layout) as bar:
        yield bar.update
