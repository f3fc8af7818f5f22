"""Notices, warnings and progress bars. All go to standard error through the ``tellwhy`` logger.

``logging.getLogger("tellwhy").setLevel(logging.WARNING)`` leaves only the warnings.
"""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from tellwhy.core.messages import with_flags, with_keywords

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Spell out control characters, so that a user's data cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def is_main_process() -> bool:
    """Whether this process speaks and writes files: the only one, or rank 0 of several."""
    return int(os.environ.get("WORLD_SIZE", "1")) == 1 or os.environ.get("RANK", "0") == "0"


class _StandardError(logging.Handler):
    shows_flags = False

    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            text = getattr(record, "with_flags", None) if self.shows_flags else None
            print(prefix + printable(text or record.getMessage()), file=sys.stderr, flush=True)


log = logging.getLogger("tellwhy")
log.addHandler(standard_error := _StandardError())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def as_shown(message: str) -> str:
    """For text that is no notice or error: its options as flags during a command, and otherwise as keywords."""
    return with_flags(message) if standard_error.shows_flags else with_keywords(message)


_said: ContextVar[set[str] | None] = ContextVar("said", default=None)
_verbose = ContextVar("verbose", default=True)


def _say(level: int, message: str) -> None:
    if (said := _said.get()) is not None:
        if message in said:
            return
        said.add(message)
    log.log(level, with_keywords(message), extra={"with_flags": with_flags(message)})


def notice(message: str) -> None:
    """Tell the user about a decision that was made for them."""
    if _verbose.get():
        _say(logging.INFO, message)


def warn(message: str) -> None:
    """Tell the user about something that may make the result wrong."""
    _say(logging.WARNING, message)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def no_repeats() -> Iterator[None]:
    """For a call that reads a file more than once: each message is given only the first time."""
    said = _said.get()
    with _setting(_said, set() if said is None else said):
        yield


def verbosity(verbose: bool) -> AbstractContextManager[None]:
    """Applies a caller's own ``verbose`` to this thread alone. Warnings are always given."""
    return _setting(_verbose, verbose)


class Advance(Protocol):
    def __call__(self, steps: int, /, *, timed: bool = True) -> None:
        """Steps that are not ``timed``, such as those of an earlier run, do not count towards the speed."""


def no_progress(steps: int, /, *, timed: bool = True) -> None:
    """An ``Advance`` that shows nothing."""


class Clock:
    """Seconds, less those of work that is done only once and so says nothing about the time that is left."""

    left_out = 0.0

    @classmethod
    def now(cls) -> float:
        return time.monotonic() - cls.left_out


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(
    label: str, total: int, done: int = 0, first_line_after: float = _SECONDS_BETWEEN_LINES, about: str = "about"
) -> Iterator[Advance]:
    """Yield a function that advances a bar with the time left. A log file gets a line now and then instead."""
    if not (is_main_process() and _verbose.get() and log.isEnabledFor(logging.INFO)):
        yield no_progress
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        from rich import progress as bars
        from rich.console import Console

        name = bars.TextColumn("{task.description}", markup=False)
        columns = name, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
        console = Console(stderr=True, get_time=Clock.now)
        with bars.Progress(*columns, console=console, transient=True, speed_estimate_period=3600) as bar:
            task = bar.add_task(printable(label), total=total, completed=done)
            bar.advance(task, 0)  # The speed is then known from the first step.

            def advance_bar(steps: int, /, *, timed: bool = True) -> None:
                if timed:
                    bar.advance(task, steps)
                else:
                    bar.tasks[0].completed += steps

            yield advance_bar
    else:
        began, worked = Clock.now(), -1
        due = began + first_line_after

        def advance(steps: int, /, *, timed: bool = True) -> None:
            nonlocal done, worked, due, began
            done, now = done + steps, Clock.now()
            if worked < 0:  # The first step includes loading, so the speed is measured from its end.
                began, worked = now, 0
            elif (worked := worked + steps * timed) and now > due:
                due = now + _SECONDS_BETWEEN_LINES
                notice(
                    f"{label}: {done / total:.0%}, {about} {_duration((now - began) / worked * (total - done))} left"
                )

        yield advance
