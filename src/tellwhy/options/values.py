"""Types for fields that accept a value in several forms, and store it in one."""

import os
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from tellwhy.core import Amount, InputError, Option


@dataclass(frozen=True)
class Accepts:
    """What a caller may pass for a field, where that is wider than the field's own type. Signatures show it."""

    type: Any


def as_text(value: Any) -> str | None:
    return None if value is None else str(value)


def as_names(value: Any) -> list[str]:
    """One name or several, as a list of strings. A DataFrame's columns and labels may be numbers."""
    if value is None:
        return []
    return [str(value)] if isinstance(value, str | int) else [str(name) for name in value]


def _split_names(value: Any) -> list[str]:
    names = as_names(value)
    return [name.strip() for name in names[0].split(",")] if len(names) == 1 else names


def _as_pairs(value: Any) -> list[str]:
    """A dict becomes KEY=VALUE entries, and a value that is a pair of ends becomes LOW:HIGH."""

    def written(item: Any) -> str:
        ends = item if isinstance(item, tuple | list) else [item]
        return ":".join("" if end is None else str(end) for end in ends)

    return [f"{key}={written(item)}" for key, item in value.items()] if isinstance(value, Mapping) else as_names(value)


def _as_amount(value: Any, info: ValidationInfo) -> str | None:
    return None if value is None else str(Amount.parse(value, Option(str(info.field_name))))


def _as_grid(value: Any) -> str | None:
    if value is None:
        return None
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower().replace("×", "x")
    sides = text.split("x")
    if len(sides) > 2 or not all(side.isdecimal() and int(side) > 0 for side in sides):
        raise InputError(f"{Option('grid')} is {value!r}. Give the patches along a side, such as 16, or 8x16.")
    return f"{sides[0]}x{sides[-1]}"


_ONE_OR_SEVERAL = str | int | Iterable[str | int]

File = Annotated[str | None, Accepts(str | os.PathLike[str])]
Column = Annotated[str | None, BeforeValidator(as_text), Accepts(str | int)]
ColumnOrArray = Annotated[str | None, BeforeValidator(as_text), Accepts(str | int | Collection[Any])]
Label = Annotated[str | None, BeforeValidator(as_text), Accepts(Hashable)]
Names = Annotated[list[str], BeforeValidator(as_names), Accepts(_ONE_OR_SEVERAL)]
CommaNames = Annotated[list[str], BeforeValidator(_split_names), Accepts(_ONE_OR_SEVERAL)]
Pairs = Annotated[list[str], BeforeValidator(_as_pairs), Accepts(str | Sequence[str] | Mapping[Any, Any])]
CountOrShare = Annotated[str | None, BeforeValidator(_as_amount), Accepts(int | float | str)]
NumberOrText = Annotated[str | None, Accepts(float | str)]
Grid = Annotated[str | None, BeforeValidator(_as_grid), Accepts(int | str | Sequence[int])]
