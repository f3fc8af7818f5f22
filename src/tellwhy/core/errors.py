"""Errors that are meant for the user. The command line prints them as one line, with no traceback."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_KEPT = r"""(?<!\w)'[^'\n]*'(?!\w)|(?<!\w)"[^"\n]*"(?!\w)|\btellwhy [a-z]+(?: --[a-z-]+)+"""
"""The user's own text, which is quoted, and whole commands."""
_WORDS = "classification|regression|retrieval|signal|image|shapley|stepwise|realx|attention|transformer|paper"
_BEFORE_A_VALUE = rf"=|\ (?=[\d'.,]|(?:{_WORDS})\b(?!\ [a-z]+s\b)|[A-Z]+=)"
_VALUE = rf"(?:{_BEFORE_A_VALUE})(?P<value>'[^']*'(?:=\w+)?|[.,](?!\S)|[^\s,;:)]*[^\s,;:).])"
_FLAG = re.compile(rf"{_KEPT}|(?<![\w/-])--(?P<off>no-)?(?P<name>[a-z]+(?:-[a-z]+)*)(?:{_VALUE})?")
_shells: list[None] = []


def _as_keyword(found: re.Match[str]) -> str:
    if not (name := found["name"]):
        return found[0]
    switch = "False" if found["off"] else "True" * found.string.startswith(f" or --no-{name}", found.end())
    value = switch or re.sub(r"'(=\w+)$", r"\1'", found["value"] or "")
    plain = switch or re.fullmatch(r"|'.*'|\d+(\.\d+)?", value)
    return f"{name.replace('-', '_')}={value if plain else repr(value)}"


@contextmanager
def in_a_shell() -> Iterator[None]:
    """Inside the block, errors name flags."""
    _shells.append(None)
    try:
        yield
    finally:
        _shells.pop()


class TellwhyError(Exception):
    """Something the user can act on. The message says what was found, where, and what to do.

    It is written with flags. To a caller from Python, it names the keywords that they are.
    """

    def __str__(self) -> str:
        return super().__str__() if _shells else _FLAG.sub(_as_keyword, super().__str__())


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
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(f"{what}: {type(error).__name__}: {reason}. {remedy}") from error
