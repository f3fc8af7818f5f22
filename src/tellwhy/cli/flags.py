"""Turning groups of options into a command's flags."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from cyclopts import Group, Parameter

from tellwhy.core import InputError
from tellwhy.core.messages import flag
from tellwhy.fitted.methods import METHODS
from tellwhy.options import Options

Command = TypeVar("Command", bound=Callable[..., Any])

_TITLES = {
    "OverviewOptions": "Overview",
    "DataOptions": "Data",
    "MethodOptions": "Method and size",
    "RowOptions": "Explanations",
    "DirectOptions": "With --teacher",
    "ChangeOptions": "Changes",
    "HoldingOptions": "When a reason holds",
    "TeacherOptions": "Asking the teacher",
    "ExplainOptions": "Explanations from --model",
    "CompareOptions": "Comparison",
    "OutsideOptions": "Other people's explanations",
    "FindingOptions": "Further findings",
    "TrainingOptions": "Training",
    "FileOptions": "Table files",
    "SignalOptions": "Signals",
    "TextOptions": "Text",
    "RationaleOptions": "Rationales",
    "Senn": "Self-explaining networks",
    "Attention": "Attention",
    "": "Translation",
}
_GROUPS = {start: Group(title, sort_key=place) for place, (start, title) in enumerate(_TITLES.items(), 1)}
REPEATED = Parameter(negative=(), json_list=False)


def flags_of(*groups: type[Options], without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command's ``**options`` one flag for each field. Only the flags that are used arrive."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        for group in groups:
            for name in group.model_fields:
                if name not in parameters and name not in without:
                    parameters[name] = _parameter(group, name)
                    command.__annotations__[name] = parameters[name].annotation
        command.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(group: type[Options], name: str) -> inspect.Parameter:
    field = group.model_fields[name]
    owner = next(base.__name__ for base in group.__mro__ if name in vars(base).get("__annotations__", {}))
    kind: Any = field.annotation
    if name == "method":
        kind = Literal[tuple(METHODS)]
    elif get_origin(kind) is list or str in get_args(kind):
        kind = list[str] if get_origin(kind) is list else str
    can_be_turned_off = field.default is not False and bool in (kind, *get_args(kind))
    shown = field.default not in (None, False, []) and not isinstance(field.default, list)
    details = Parameter(
        help=f"{field.description}{f' [default: {field.default}]' if shown else ''}",
        group=next(titled for start, titled in _GROUPS.items() if owner.startswith(start)),
        negative="--no-" + flag(name)[2:] if can_be_turned_off else (),
        json_list=False,
        show_default=False,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, details]
    )


def by_name(entries: list[str] | None, option: str) -> dict[str, str]:
    """``NAME=FILE`` entries as a dict. With no name, the file's own serves."""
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
