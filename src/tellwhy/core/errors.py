"""Errors that are meant for the user. The command line prints them as one line, with no traceback."""

import importlib
from types import ModuleType


class TellwhyError(Exception):
    """Something the user can act on. The message says what was found, where, and what to do."""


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
