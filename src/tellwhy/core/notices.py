"""Notices, warnings and progress bars. All go to standard error through the ``tellwhy`` logger.

``logging.getLogger("tellwhy").setLevel(logging.WARNING)`` leaves only the warnings.
"""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Spell out control characters, so that a user's data cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def is_main_process() -> bool:
    """Whether this process speaks and writes files: the only one, or rank 0 of several."""
    return int(os.environ.get("WORLD_SIZE", "1")) == 1 or os.environ.get("RANK", "0") == "0"


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


log = logging.getLogger("tellwhy")
log.addHandler(_StandardError())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def notice(message: str) -> None:
    """Tell the user about a decision that was made for them."""
    log.info(message)


def warn(message: str) -> None:
    """Tell the user about something that may make the result wrong."""
    log.warning(message)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar with the time left. A log file gets a line now and then instead."""
    if not (is_main_process() and log.isEnabledFor(logging.INFO)):
        yield lambda steps: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        from rich import progress as bars
        from rich.console import Console

        name = bars.TextColumn("{task.description}", markup=False)
        columns = name, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(printable(label), total=total, completed=done)
            yield lambda steps: bar.advance(task, steps)
    else:
        began = spoke = time.monotonic()
        first = done

        def advance(steps: int) -> None:
            nonlocal done, spoke
            done += steps
            if (now := time.monotonic()) - spoke > _SECONDS_BETWEEN_LINES and done > first:
                spoke = now
                left = (now - began) / (done - first) * (total - done)
                notice(f"{label}: {done / total:.0%}, about {left:.0f} s left")

        yield advance


@contextmanager
def at_least(level: int, logger: logging.Logger = log) -> Iterator[None]:
    """Inside the block, nothing below this level is said."""
    before = logger.level
    logger.setLevel(max(before, level))
    try:
        yield
    finally:
        logger.setLevel(before)
