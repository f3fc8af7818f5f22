"""The translator as the rest of tellwhy knows it."""

from collections.abc import Mapping
from typing import Any, Self

from tellwhy.core import PathLike
from tellwhy.data.request import Request
from tellwhy.fitted.standalone import StandaloneModel
from tellwhy.fitted.translation.auditing import audit_translators
from tellwhy.fitted.translation.checks import CONCLUSIONS
from tellwhy.fitted.translation.fitting import fit_translator
from tellwhy.fitted.translation.trained import TrainedTranslator
from tellwhy.options import AuditOptions, Settings


class Translator(TrainedTranslator, StandaloneModel):
    """What ``fit`` returns for ``method="osnmt"``, and ``load`` for its file.

    Example:
        >>> import pandas as pd, tellwhy
        >>> pairs = pd.DataFrame({"en": [f"room {n}" for n in range(60)], "fr": [f"salle {n}" for n in range(60)]})
        >>> translator = tellwhy.fit(pairs, method="osnmt", text="en", target="fr", epochs=1)
        >>> len(translator.explain(["room 7"], beam=2))
        1
    """

    noun, conclusions = "translator", CONCLUSIONS
    scores = ("BLEU", "bleu", ".1f"), ("chrF", "chrf", ".1f"), ("Alignment error", "aer", ".3f")

    @classmethod
    def fit(cls, request: Request[Settings], checkpoints: PathLike | None) -> Self:
        return cls(*fit_translator(request, checkpoints))

    @classmethod
    def audit(cls, request: Request[AuditOptions], models: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        return audit_translators(request, models)


MODEL = Translator
