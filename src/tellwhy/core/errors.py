"""Errors that are meant for the user. The command line prints them as one line, with no traceback."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tellwhy.core.messages import options_in, with_keywords


class TellwhyError(Exception):
    """A problem that you can act on. The message says what was found, where, and what to do.

    Attributes:
        options: The keywords that the message names, such as ``("threshold", "positive")``.
        resume: Where ``explain``, ``overview`` or an ``Explainer`` was interrupted: call it to go on with the answers
            that your model has already given. It returns what the interrupted call would have.
        finished: Call it for the ``Explanations`` of the rows that were done by then, or None if there are none.
    """

    resume: Callable[[], Any] | None = None
    finished: Callable[[], Any] | None = None

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message, self.options = message, options_in(message)

    def __reduce__(self) -> tuple[Any, ...]:
        """A run can be resumed only in its own process."""
        return type(self), self.args, {name: value for name, value in vars(self).items() if not callable(value)}

    def __str__(self) -> str:
        return with_keywords(self.message)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class InputError(TellwhyError, ValueError):
    """A file, column, value or setting cannot be used."""


class TrainingError(TellwhyError, RuntimeError):
    """Training ran and gave nothing that can be trusted, such as a NaN loss or a collapsed selector."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'In the tellwhy checkout, run: pip install ".[{extra}]"'
        ) from None


@contextmanager
def blaming(what: str, remedy: str) -> Iterator[None]:
    """Word for the user any failure in code that is not ours, such as their model's. It may raise any kind."""
    try:
        yield
    except TellwhyError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {first_line(error)}. {remedy}") from error


def first_line(error: Exception) -> str:
    """Somebody else's error, short enough for a message of ours."""
    first, second, *_ = [*map(str.strip, str(error).strip().splitlines()), "", ""]
    reason = (f"{first} {second}" if first.endswith((":", ".")) else first)[:300].rstrip(".: ")
    return f"{type(error).__name__}: {reason}"
