"""What gpupca tells its user while it works. Silence it through the `gpupca` logger."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("gpupca")
_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)


class _StandardError(logging.Handler):
    """A handler that looks stderr up for each line, because notebooks and test runners replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:  # else the application's own handlers show it
            print(record.getMessage(), file=sys.stderr, flush=True)


logger.addHandler(_StandardError())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def say(sentence: str) -> None:
    """Report a decision made on the user's behalf. The QC report repeats it."""
    notes = _recorded.get()
    if notes is None or sentence not in notes:  # setting genes aside restarts a fit
        logger.info(sentence)
        if notes is not None:
            notes.append(sentence)


@contextmanager
def recording() -> Iterator[list[str]]:
    """Collect what is said inside the block."""
    notes: list[str] = []
    token = _recorded.set(notes)
    try:
        yield notes
    finally:
        _recorded.reset(token)


@contextmanager
def quietly() -> Iterator[None]:
    """Neither log nor record what is said inside the block."""
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        with recording():
            yield
    finally:
        logger.disabled = was_disabled


def listing(names: Iterable[object], most: int = 5) -> str:
    """List the first `most` names and count the rest: 'a, b, c and 7 more'."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def count(number: int, noun: str) -> str:
    """Write a number with its noun, such as '1 gene' or '2,000 genes'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def joined(names: Iterable[str], most: int | None = 5) -> str:
    """The names as a sentence has them: 'a, b and c', or beyond `most`, 'a, b, c, d, e and 7 more'."""
    texts = list(names)
    if most is not None and len(texts) > most:
        return listing(texts, most)
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))
