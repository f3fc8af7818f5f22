"""The rule of Jethani et al. for the amount of evidence: the smallest selection whose validation accuracy is within a
tolerance of the full-input model's. Each setting that is tried is a whole fit.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from tellwhy.core import Option, PathLike, TrainingError, notice, warn
from tellwhy.core.notices import as_shown
from tellwhy.fitted.methods import METHODS, MethodSpec
from tellwhy.fitted.methods.auroc import Auroc
from tellwhy.fitted.methods.selection.stages import KeptEverything
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.model import Model
from tellwhy.fitted.networks.factory import Networks
from tellwhy.fitted.pipeline import TrainingData, train_model, training_contexts, whole_input_model
from tellwhy.options import Settings

PAPER_KEEPS = (1, 5, 15, 50, 100)
PAPER_PENALTIES = (0.1, 1.0, 2.5, 5.0, 50.0)
_PAPER_TOLERANCE = "5%"
_FURTHER_PENALTIES = (0.5, 0.25, 0.03, 0.01, 0.003)
"""The paper's values suit its own networks and data. These fill its widest gap, and go on where all are too harsh."""


class SizeSearch:
    """``keeps`` and ``penalties`` replace the paper's grids. ``trials`` records each method's attempts."""

    def __init__(
        self,
        prepared: TrainingData,
        folder: PathLike,
        networks: Networks,
        keeps: Sequence[int] = (),
        penalties: Sequence[float] = (),
    ) -> None:
        self.prepared, self.folder, self.networks = prepared, folder, networks
        self.keeps, self.penalties = keeps or PAPER_KEEPS, penalties or (*PAPER_PENALTIES, *_FURTHER_PENALTIES)
        self.trials: dict[str, list[dict[str, Any]]] = {}
        settings = METHODS["realx"].own_settings(prepared.factory.settings)
        factory = prepared.factory.with_settings(settings, networks)
        (self.training,) = training_contexts(prepared, factory, folder)
        self.whole = whole_input_model(factory, prepared.targets[0].outputs, self.training)
        outputs = self.training.over(self.training.val, lambda batch: self.whole.full(batch.x))
        self.rule = SizeRule(self.whole.task, self.training.val, outputs, settings.budget().tolerance or 0.05)

    def _attempts(self, spec: MethodSpec) -> Iterator[Settings]:
        """The settings to try, from the smallest explanation to the largest."""
        settings, count = spec.own_settings(self.prepared.factory.settings), self.whole.units.count
        plain = settings.model_copy(update={"tolerance": None})
        sized_by = "tolerance" if settings.network == "mil" else spec.sized_by
        if settings.budget().amount is not None or settings.penalty is not None or sized_by is None:
            yield settings
        elif sized_by == "keep":
            sizes = {min(k, count or k) for k in self.keeps}
            yield from (plain.model_copy(update={"keep": str(k)}) for k in sorted(sizes))
        elif sized_by == "penalty":
            weights = sorted(set(self.penalties), reverse=True)
            yield from (plain.model_copy(update={"penalty": weight}) for weight in weights)
        else:
            yield settings.model_copy(update={"tolerance": settings.tolerance or _PAPER_TOLERANCE})

    def fit(self, spec: MethodSpec) -> Model:
        """The smallest attempt that meets the rule; failing that, the most accurate. If all fail, the last one's error.

        It is found by bisection, which takes accuracy to rise with the size of the selection.
        """
        method, attempts = spec.name, list(self._attempts(spec))
        trials: dict[int, dict[str, Any]] = {}
        models: dict[int, Model] = {}
        low, high, chosen, failure = 0, len(attempts) - 1, None, None
        while low <= high:
            settings = attempts[place := (low + high) // 2]
            notice(f"Fitting {method}: {settings.size_in_words()}.")
            trials[place] = {"setting": settings.size_in_words(), "kept": None, "accuracy": None, "chosen": False}
            try:
                models[place] = train_model(self.prepared, settings, self.networks, self.folder)
            except TrainingError as error:
                failure, trials[place]["error"] = error, as_shown(error.message)
                notice(error.message)
                is_enough = isinstance(error, KeptEverything)
            else:
                output = self._on_validation_rows(models[place])
                kept = models[place].heads[0].validation["kept"]
                trials[place] |= {"kept": kept, "accuracy": self.rule.accuracy(output)}
                if is_enough := self.rule.accepts(output):
                    chosen = place
            low, high = (low, place - 1) if is_enough else (place + 1, high)
        self.trials[method] = [trials[place] for place in sorted(trials)]
        if failure is not None and not models:
            raise failure
        if chosen is None:
            chosen = max(models, key=lambda place: trials[place]["accuracy"])
            if len(attempts) > 1:
                self._refuse_chance(method, models[chosen])
                warn(
                    f"No setting of {method} came within the tolerance of the full-input model, "
                    "so the most accurate is used."
                )
        trials[chosen]["chosen"] = True
        if len(attempts) > 1:
            notice(
                f"Chose {trials[chosen]['setting']} for {method}. On validation rows it scores "
                f"{trials[chosen]['accuracy']:.3f}, and the full-input model {self.rule.accuracy(self.rule.whole):.3f}."
            )
        return models[chosen]

    def _refuse_chance(self, method: str, model: Model) -> None:
        """However few the validation rows, they are enough if they show that the full-input model is no guess."""
        if self.whole.task.regression:
            return
        whole, own = (Auroc.of(one, self.training.val) for one in (self.rule.whole, self._on_validation_rows(model)))
        if whole.beats_chance and not own.beats_chance:
            raise TrainingError(
                f"The evidence of {method} predicts no better than a guess: its AUROC on validation rows is {own}, "
                f"and the full-input model's is {whole}. Give more {Option('epochs')}, or a larger {Option('keep')}."
            )

    def _on_validation_rows(self, model: Model) -> Tensor:
        return self.training.over(self.training.val, lambda batch: model.explainer(batch.x).output)
