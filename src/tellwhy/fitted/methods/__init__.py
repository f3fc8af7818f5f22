"""The methods: one row of ``METHODS`` for each. Nothing here imports torch, so that ``--help`` can list them."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tellwhy.core import InputError, Option
from tellwhy.options import AttentionOptions, SennOptions, Settings, TranslationOptions

if TYPE_CHECKING:
    from tellwhy.fitted.base import EvidenceNetwork, Task
    from tellwhy.fitted.networks.factory import NetworkFactory
    from tellwhy.fitted.training.plan import TrainingContext
    from tellwhy.fitted.translation.family import Translator

    Standalone = Translator

StandaloneMethod = Literal["osnmt"]
"""For type checkers: the methods that have a ``family``, for which ``fit`` returns a ``Standalone``."""


@dataclass(frozen=True)
class MethodSpec:
    name: str
    package: str | None
    """The folder here that has its ``build`` and ``train``. A method with a ``family`` has none."""
    options: tuple[str, ...]
    """Those that it takes, of the options that only some methods do."""
    sized_by: Literal["keep", "penalty", "tolerance"] | None = None
    """The option that ``compare`` sets or searches, where no size is given."""
    kinds: tuple[str, ...] | None = None
    """The kinds of data that it has networks for. None where it uses the factory's own."""
    refuses: Mapping[str, str] = field(default_factory=dict)
    """Why it makes no sense for some kind."""
    family: str | None = None
    """The folder of a method that has no units to hide. See ``StandaloneModel``."""

    def build(self, factory: NetworkFactory, task: Task) -> EvidenceNetwork:
        """The untrained explainer. ``load`` calls this too, and then restores its weights and tuning."""
        return importlib.import_module(f"{__name__}.{self.package}").build(factory, task)

    def train(self, explainer: EvidenceNetwork, factory: NetworkFactory, training: TrainingContext) -> None:
        """Run the stages. The explainer is on the loop's device, and its networks have been adapted."""
        importlib.import_module(f"{__name__}.{self.package}").train(explainer, factory, training)

    def check_kind(self, kind: str) -> None:
        if kind in self.refuses:
            raise InputError(
                f"{self.name} does not apply to {kind}: {self.refuses[kind]}. Leave out {Option('method')}."
            )
        if self.kinds is not None and kind not in self.kinds:
            remedy = f"Name the column with {Option(self.kinds[0])}, or choose" if len(self.kinds) == 1 else "Choose"
            raise InputError(
                f"{self.name} is a method for {', '.join(self.kinds)}. {remedy} another {Option('method')}."
            )

    def check_options(self, settings: Settings) -> None:
        if name := next(filter(self._is_foreign, settings.given()), None):
            owners = ", ".join(spec.name for spec in METHODS.values() if name in spec.options)
            raise InputError(f"{Option(name)} applies only to {owners}. Leave it out.")

    def own_settings(self, settings: Settings) -> Settings:
        """Of settings that are meant for several methods, those that this one takes."""
        own = {name: value for name, value in settings.given().items() if not self._is_foreign(name)}
        return Settings.of(own | {"method": self.name})

    def _is_foreign(self, option: str) -> bool:
        return option not in self.options and any(option in spec.options for spec in METHODS.values())


_SIZES = ("keep", "keep_mean", "tolerance")
_SELECTING = (*_SIZES, "glance")
_TEXT = ("text",)
_UNREAD = {"text": "a selector cannot find the informative words without reading the others"}

METHODS = {
    spec.name: spec
    for spec in (
        MethodSpec("stepwise", "stepwise", _SELECTING, "tolerance", refuses=_UNREAD),
        MethodSpec("realx", "selection", (*_SELECTING, "recipe", "penalty"), "penalty"),
        MethodSpec("l2x", "selection", (*_SELECTING, "recipe"), "keep"),
        MethodSpec("invase", "selection", (*_SELECTING, "recipe", "penalty"), "penalty"),
        MethodSpec("basex", "selection", (*_SELECTING, "recipe", "penalty"), "penalty"),
        MethodSpec("rationale", "rationales", (*_SIZES, "generator", "coherence", "penalty"), "tolerance", _TEXT),
        MethodSpec("hardkuma", "rationales", (*_SIZES, "generator", "transitions"), "tolerance", _TEXT),
        MethodSpec("senn", "senn", ("keep", *SennOptions.model_fields), kinds=("table", "image", "text")),
        MethodSpec("attention", "attention", ("keep", *AttentionOptions.model_fields), kinds=_TEXT),
        MethodSpec("osnmt", None, tuple(TranslationOptions.model_fields), kinds=_TEXT, family="translation"),
    )
}


def spec_of(method: str | None) -> MethodSpec:
    if method not in METHODS:
        raise InputError(f"{Option('method')} is {method!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[method]
