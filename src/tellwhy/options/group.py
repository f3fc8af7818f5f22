"""What every group of options has in common."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tellwhy.core import InputError, Option


class Options(BaseModel):
    """A field is a Python keyword and, with dashes, a flag. The string under it is its help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _paths_as_text(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in given.items()}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Validate a user's options. The first problem is raised as an ``InputError``."""
        try:
            return cls(**given)
        except ValidationError as errors:
            raise InputError(_message(errors, cls.model_fields)) from None

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> Self:
        """Remove this group's options from ``given``, and validate them. None means that one was not given."""
        own = {name: given.pop(name) for name in cls.model_fields if name in given}
        return cls.of({name: value for name, value in own.items() if value is not None})

    def chosen(self, among: Iterable[str]) -> dict[str, Any]:
        """Those of these options that the user passed, even at their defaults."""
        return {name: getattr(self, name) for name in among if name in self.model_fields_set}

    def given(self, among: Iterable[str] | None = None) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults, values = _defaults(type(self)), vars(self)
        return {name: values[name] for name in among or values if values[name] != defaults[name]}


@cache
def _defaults(group: type[Options]) -> dict[str, Any]:
    return {name: field.get_default(call_default_factory=True) for name, field in group.model_fields.items()}


def no_such_option(name: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f"There is no option {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")


def _message(errors: ValidationError, known: Iterable[str]) -> str:
    error = errors.errors()[0]
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        return cause.message
    name = str(error["loc"][0]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        return no_such_option(name, known)
    return f"{Option(name)} is {error['input']!r}. {error['msg'].replace('Input should', 'It should')}."
