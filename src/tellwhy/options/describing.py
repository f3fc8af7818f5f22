"""Presents the fields of option groups as keywords: to ``inspect.signature``, to ``help()``, and to ``--help``."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from types import GenericAlias
from typing import Any, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from tellwhy.core import InputError
from tellwhy.options.group import Options, no_such_option
from tellwhy.options.values import Accepts

Public = TypeVar("Public", bound=Callable[..., Any])

LEADING = {
    "explain": ("target", "image", "text", "keep", "change"),
    "overview": ("target", "image", "text", "suspect", "subgroup"),
    "fit": ("target", "image", "text", "signal", "keep", "group"),
    "audit": ("target", "keep", "test"),
    "compare": ("target", "image", "text", "methods", "keep"),
}
"""The options that most users of a command need. Its ``--help`` and its function's docstring list them first."""

MAIN, OTHER = "Main options", "Other options"
HEADINGS = {
    MAIN: "",
    "Explanations": "RowOptions",
    "Output": "OutputOptions",
    "Overview": "OverviewOptions",
    "Comparison": "CompareOptions",
    "Study": "",
    "Explanations from other tools": "OutsideOptions",
    "More checks": "FindingOptions",
    "Your model": "TeacherOptions CallingOptions teacher classes other_columns",
    "Checking the evidence": "DirectOptions HoldingOptions",
    "Changing a decision": "ChangeOptions",
    "Reason codes": "ReasonCodeOptions",
    "A fitted tellwhy model": "ExplainOptions",
    "Columns": "DataOptions target ignore type id group image text signal display_names",
    "Labels and predictions": "task positive negative blank uncertain gather rater balance threshold probabilities",
    "Held-out rows": "split time test holdout",
    "Method and amount of evidence": "MethodOptions",
    "Training": "TrainingOptions",
    "Table files": "FileOptions",
    "Images": "size grid patch skip_unreadable",
    "Signals": "SignalOptions",
    "Text": "TextOptions unit",
    "Generated text": "GenerationOptions",
    "Rationales": "RationaleOptions",
    "Self-explaining networks": "SennOptions SennAuditOptions",
    "Attention": "AttentionOptions AttentionAuditOptions",
    "Translation": "TranslationOptions TranslationExplainOptions TranslationAuditOptions _PairFiles",
    OTHER: "seed",
}
"""The sections of help, in order. An option is listed under its own name, or else under the class that declares it."""
_HEADING_OF = {member: heading for heading, members in HEADINGS.items() for member in members.split()}


@dataclass(frozen=True)
class Keyword:
    name: str
    field: FieldInfo
    heading: str

    @property
    def accepts(self) -> Any:
        """The type of what a caller may pass."""
        kind: Any = [self.field.annotation, *(one.type for one in self.field.metadata if isinstance(one, Accepts))][-1]
        if get_origin(kind) is list:
            kind = GenericAlias(Sequence, get_args(kind))
        return kind | None if self.field.default is None else kind

    def parameter(self) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(self.name, kind, default=self.field.default, annotation=self.accepts)

    def entry(self) -> str:
        """Its lines in a docstring. A field's help is written for the command line, so flags become keywords."""
        words = re.sub(r"--([a-z][a-z-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", self.field.description or "")
        words = " ".join(words.split()).replace("Repeat it for", "Give a list for")
        words = words.replace("FILE.py:NAME of a function", "A function, or its FILE.py:NAME,")
        default = "" if self.field.default in (None, []) else f", default {self.field.default!r}"
        return f"    {self.name} ({spelled(self.accepts)}{default}):\n{_wrapped(words)}"


@functools.cache
def _wrapped(words: str) -> str:
    return textwrap.indent(textwrap.fill(words, 100), " " * 8)


def spelled(kind: Any) -> str:
    """A type as it is written in source code."""
    text = re.sub(r"\b(typing|collections\.abc|os)\.", "", inspect.formatannotation(kind))
    return re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text).replace("'", '"')


def keywords_of(groups: Iterable[type[Options]], main: Sequence[str], without: Collection[str]) -> list[Keyword]:
    """The fields of some groups, in the order of help. Where two groups have the same name, the first one counts."""
    found: dict[str, Keyword] = {}
    for group in groups:
        for name, field in group.model_fields.items():
            if name not in found and name not in without:
                owner = next(base.__name__ for base in group.__mro__ if name in inspect.get_annotations(base))
                heading = MAIN if name in main else _HEADING_OF.get(name) or _HEADING_OF.get(owner, OTHER)
                found[name] = Keyword(name, field, heading)
    order = list(HEADINGS)
    return [found.pop(name) for name in main if name in found] + sorted(
        found.values(), key=lambda keyword: order.index(keyword.heading)
    )


def keywords(name: str, *groups: type[Options], main: Sequence[str] = (), without: Collection[str] = ()) -> type:
    """A class for ``**options: Unpack[...]``. Type checkers see the ``TypedDict`` of the same name in the stub."""
    members = {"keywords": keywords_of(groups, main, without), "__module__": "tellwhy.options.keywords"}
    return type(name, (dict,), members)


def _is_an_option(name: str, group: type[Options] = Options) -> bool:
    return name in group.model_fields or any(_is_an_option(name, other) for other in group.__subclasses__())


def shows_options(public: Public) -> Public:
    """Spell out ``**options: Unpack[...]`` in the signature and the docstring of a function, a method or a class.

    A misspelt keyword is refused with the closest one. An option that belongs to another function is passed on, so that
    this one can say why it does not apply.
    """
    function = vars(public)["__init__"] if isinstance(public, type) else public
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    listed = [one for one in get_args(rest.annotation)[0].keywords if one.name not in signature.parameters]
    known = {*signature.parameters, *(one.name for one in listed)} - {rest.name}

    @functools.wraps(function)
    def checked(*arguments: Any, **given: Any) -> Any:
        for name in given:
            if name not in known and not _is_an_option(name):
                raise InputError(no_such_option(name, known))
        return function(*arguments, **given)

    parameters = [*named, *(one.parameter() for one in listed), rest.replace(annotation=rest.empty)]
    vars(checked)["__signature__"] = signature.replace(parameters=parameters)
    sections = {one.heading: "" for one in listed}
    for one in listed:
        sections[one.heading] += "\n" + one.entry()
    shown: Any = checked
    if isinstance(public, type):
        shown, public.__init__ = public, checked  # type: ignore[misc]
    shown.__doc__ = "\n\n".join([inspect.getdoc(public) or "", *(f"{key}:{text}" for key, text in sections.items())])
    return shown
