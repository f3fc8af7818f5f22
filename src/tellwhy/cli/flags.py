"""Turning groups of options into a command's flags."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from cyclopts import Group, Parameter

from tellwhy.core import InputError
from tellwhy.core.messages import flag
from tellwhy.fitted.methods import METHODS
from tellwhy.options import Options
from tellwhy.options.describing import HEADINGS, Keyword, keywords_of

Command = TypeVar("Command", bound=Callable[..., Any])

GROUPS = {heading: Group(heading, sort_key=place) for place, heading in enumerate(HEADINGS, 1)}
REPEATED = Parameter(negative=(), json_list=False)


def flags_of(
    *groups: type[Options], main: Sequence[str] = (), without: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """Give a command's ``**options`` one flag for each field. Only the flags that are used arrive.

    Help lists the command's own parameters and the ``main`` ones first.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        for keyword in keywords_of(groups, main, [*without, *parameters]):
            parameters[keyword.name] = _parameter(keyword)
            command.__annotations__[keyword.name] = parameters[keyword.name].annotation
        command.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        return command

    return decorate


def under(heading: str) -> Parameter:
    """Lists one of a command's own parameters in a later section of help."""
    return Parameter(group=GROUPS[heading])


def _parameter(keyword: Keyword) -> inspect.Parameter:
    name, field = keyword.name, keyword.field
    kind: Any = field.annotation
    if name == "method":
        kind = Literal[tuple(METHODS)]
    elif get_origin(kind) is list or str in get_args(kind):
        kind = list[str] if get_origin(kind) is list else str
    can_be_turned_off = field.default is not False and bool in (kind, *get_args(kind))
    shown = field.default not in (None, False, []) and not isinstance(field.default, list)
    details = Parameter(
        help=" ".join(f"{field.description}{f' [default: {field.default}]' if shown else ''}".split()),
        group=GROUPS[keyword.heading],
        negative="--no-" + flag(name)[2:] if can_be_turned_off else (),
        json_list=False,
        show_default=False,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, details]
    )


def by_name(entries: list[str] | None, option: str) -> dict[str, str]:
    """``NAME=FILE`` entries as a dict. An entry with no name is named after its file."""
    paths: dict[str, str] = {}
    for name, path in map(split_name, entries or []):
        if (name := name or Path(path).name.partition(".")[0] or option) in paths:
            raise InputError(f"Two explanations are named {name!r}. Give each its own name, as --{option} NAME=FILE.")
        paths[name] = path
    return paths


def split_name(entry: str) -> tuple[str | None, str]:
    """A path that exists is never split, though it may hold an equals sign."""
    name, equals, path = entry.partition("=")
    return (name, path) if equals and name and not os.path.exists(entry) else (None, entry)
