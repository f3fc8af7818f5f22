"""A fitted model: it predicts, explains, and saves itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tellwhy.core import container
from tellwhy.core.budget import Amount
from tellwhy.core.errors import InputError
from tellwhy.core.explainer import Explainer
from tellwhy.core.explanation import Explanation
from tellwhy.core.files import PathLike
from tellwhy.core.network import adapt_networks
from tellwhy.core.notices import is_main_process, warn
from tellwhy.core.rows import Inputs
from tellwhy.data.fingerprints import TrainingFingerprints
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import as_rows, holds_pictures, implied_options, stream_source
from tellwhy.data.source import Source
from tellwhy.data.tables import keys
from tellwhy.data.targets import Target
from tellwhy.model import explaining
from tellwhy.model.dataset import Dataset, ask_teacher, skip_unreadable
from tellwhy.model.explanations import Explanations
from tellwhy.model.families import family_of
from tellwhy.model.kits import Kit, kit_for
from tellwhy.options import Settings
from tellwhy.options.explain import ExplainOptions
from tellwhy.teachers.asking import as_targets
from tellwhy.training.plan import TrainingContext

_PLAIN = ExplainOptions()


@dataclass(frozen=True)
class Head:
    """One target, its explainer, and how that scored on validation rows."""

    target: Target
    explainer: Explainer
    validation: dict[str, float]


def train_explainer(
    kit: Kit, outputs: int, settings: Settings, modules: dict[str, Any], training: TrainingContext
) -> Explainer:
    family = family_of(str(settings.method))

    def build() -> Explainer:
        explainer = family.build(kit, kit.task(outputs), settings, modules)
        adapt_networks(explainer, training.train)
        return explainer

    explainer = training.loop.seeded("model", build).to(training.loop.device)
    training.loop.seeded("stages", lambda: family.train(explainer.eval(), kit, settings, training))
    return explainer.eval()


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """What ``tellwhy.fit`` and ``tellwhy.load`` return.

    Its predictions come from the evidence alone. ``data`` is whatever ``fit`` takes: a path, a DataFrame or arrays.
    """

    settings: Settings
    kit: Kit
    heads: list[Head]
    fingerprints: TrainingFingerprints | None
    facts: dict[str, Any]
    modules: dict[str, Any] = field(default_factory=dict)
    teacher: Any = None
    """The model being explained. It is not saved."""

    @property
    def explainer(self) -> Explainer:
        return self.heads[0].explainer

    @property
    def target(self) -> Target:
        return self.heads[0].target

    @property
    def classes(self) -> list[Any]:
        """The order of ``predict_proba``'s columns. With two classes, the positive one is last."""
        return list(self.target.values)

    def predict(self, data: Any, *, full: bool = False) -> np.ndarray:
        """[N] labels or values, or [N, targets]. With ``full``, from the whole input in place of the evidence."""
        columns = [
            explaining.predictions(mean, head.target, self.settings.threshold)
            for head, mean in zip(self.heads, self._means(data, full), strict=True)
        ]
        return columns[0] if len(columns) == 1 else np.stack(columns, 1)

    def predict_proba(self, data: Any, *, full: bool = False) -> Any:
        """[N, K] probabilities in the order of ``classes``; for several targets, a list of them."""
        if numbers := [head.target.name for head in self.heads if head.target.task == "regression"]:
            raise InputError(f"{numbers[0]!r} is a number, which has no class probabilities. Use predict.")
        means = [
            mean.astype(np.float64) / mean.sum(1, keepdims=True, dtype=np.float64) for mean in self._means(data, full)
        ]
        return means[0] if len(means) == 1 else means

    def explain(self, data: Any, *, teacher: Any = None, **options: Any) -> Explanations:
        """The prediction and the evidence for each row. ``options`` are those of ``tellwhy explain``."""
        return next(self.explain_in_pieces(data, rows=None, teacher=teacher, **options))

    def explain_in_pieces(
        self, data: Any, *, rows: int | None = 20_000, teacher: Any = None, **options: Any
    ) -> Iterator[Explanations]:
        """``explain`` for a file of any length, ``rows`` at a time."""
        chosen = ExplainOptions.of({"threshold": self.settings.threshold, **options})
        if chosen.threshold is not None and any(head.target.outputs != 2 for head in self.heads):
            raise InputError("--threshold applies only to two classes. Leave it out.")
        if chosen.keep is not None:
            check_fits(Amount.parse(chosen.keep), "--keep", self.kit)
        if chosen.id is None and holds_pictures(data):
            chosen = chosen.model_copy(update={"id": FOLDER_COLUMN})
        teacher, first = self.teacher if teacher is None else teacher, 0
        for source in self._sources(data, chosen, rows):
            yield self._explain(data, source, first, chosen, teacher)
            first += len(source)

    def save(self, path: PathLike) -> None:
        header = {
            "family": "model",
            "settings": self.settings.model_dump(mode="json"),
            "encoder": self.kit.encoder.model_dump(mode="json"),
            "heads": [
                {"target": h.target.model_dump(mode="json"), "tuning": h.explainer.tuning, "validation": h.validation}
                for h in self.heads
            ],
            "facts": self.facts,
            "own_networks": sorted(self.modules),
        }
        tensors = {} if self.fingerprints is None or not self.settings.remember_rows else self.fingerprints.tensors()
        for number, head in enumerate(self.heads):
            tensors |= {f"{number}/{name}": tensor for name, tensor in head.explainer.state_dict().items()}
        if is_main_process():
            container.write(path, header, tensors)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["fingerprints"] = state.pop("memory", state.get("fingerprints"))
        vars(self).update(state)

    def __repr__(self) -> str:
        targets = ", ".join(head.target.name for head in self.heads)
        return f"<tellwhy model: {self.settings.method} on {self.kit.units.plural}, for {targets}>"

    def refit(self, training: TrainingContext, **changes: Any) -> Explainer:
        """A fresh explainer for the first target, with the same encoder, for audits that retrain."""
        settings = self.settings.model_copy(update=changes)
        kit = kit_for(self.kit.encoder, settings, self.modules)
        return train_explainer(kit, self.target.outputs, settings, self.modules, training)

    def for_target(self, number: int) -> Model:
        return replace(self, heads=[self.heads[number]])

    def _sources(self, data: Any, options: ExplainOptions = _PLAIN, rows: int | None = None) -> Iterator[Source]:
        settings, encoder = self.settings, self.kit.encoder
        column = settings.image or settings.text
        given = options.image or options.text
        expect = encoder.names if encoder.kind == "table" else [name for name in [given or column] if name]
        headless = {"names", "header"} & {*settings.layout(), *options.layout()} or str(column).startswith("column")
        data = as_rows(data, encoder.kind, None if headless else given or column, options.encoding)
        for source in stream_source(data, settings.for_another_file(options.layout()), expect, rows):
            implied = implied_options(data, source)
            named = given or (implied.get("text") if encoder.kind == "text" else None)
            if named and encoder.kind != "table":
                source = replace(source, frame=source.frame.assign(**{column or "image": source.column(named)}))
            if encoder.kind == "table" and self._is_unnamed(data, source):
                source = replace(source, frame=source.frame.set_axis(encoder.names, axis=1))
            yield source

    def _is_unnamed(self, data: Any, source: Source) -> bool:
        """Whether the data is an array, whose columns go by position."""
        if not (isinstance(data, np.ndarray | list) or hasattr(data, "detach")) or not source.has("x0"):
            return False
        names = self.kit.encoder.names
        if source.frame.shape[1] != len(names) and not all(map(source.has, names)):
            raise InputError(
                f"The array has {source.frame.shape[1]} columns, and the model takes {len(names)}. Pass those, "
                "in order."
            )
        return not all(map(source.has, names))

    def _means(self, data: Any, full: bool) -> list[np.ndarray]:
        inputs = self.kit.encoder.encode(next(self._sources(data)))
        return [explaining.means(head.explainer, inputs, full=full) for head in self.heads]

    def _explain(self, data: Any, source: Source, first: int, options: ExplainOptions, teacher: Any) -> Explanations:
        settings, total = self.settings, len(source)
        names = {"row": first + np.arange(total)}
        if id_column := options.id or (settings.id if settings.id and source.has(settings.id) else None):
            names["id"] = keys(source, id_column)
        faults = {}
        if options.skip_unreadable and self.kit.encoder.kind == "image" and source.pixels is None:
            faults = skip_unreadable(source, self.kit.encoder.column or "image")
        skipped: list[dict[str, Any]] = [
            {name: column[row : row + 1].tolist()[0] for name, column in names.items()}
            | {"prediction": None, "error": reason, "evidence": []}
            for row, reason in sorted(faults.items())
        ]
        readable = np.delete(np.arange(total), list(faults))
        source = source.take(readable) if faults else source
        inputs = self.kit.encoder.encode(source)
        other = (
            self._other(data, Dataset(source, readable, total, [], None, None), inputs, teacher)
            if options.full
            else None
        )
        if options.full and other is None and self.facts["explains_a_model"] and not first:
            warn(
                "The explained model's predictions are not at hand, so --full compares with tellwhy's own from the "
                "whole input. Add their columns to the data, or from Python pass teacher=."
            )
        names = {name: column[readable] for name, column in names.items()}
        targets = {head.target.name: self.explanation(head, inputs, names, options, other) for head in self.heads}
        return Explanations(targets, skipped)

    def explanation(
        self,
        head: Head,
        inputs: Inputs,
        names: dict[str, np.ndarray],
        options: ExplainOptions,
        other: np.ndarray | None,
    ) -> Explanation:
        """One target's explanation of encoded rows. ``names`` are the columns that say which row is which."""
        fields = explaining.explain_inputs(head.explainer, head.target, inputs, options, other)
        extras = {"noun": self.kit.units.noun, "plural": self.kit.units.plural, "skipping": options.skip_unreadable}
        extras |= {
            "method": self.settings.method,
            "most": len(head.explainer.concepts() or []) or head.explainer.most(),
        }
        if more := getattr(family_of(str(self.settings.method)), "extras", None):
            extras |= more(head.explainer)
        return Explanation(**fields | {"columns": names | fields["columns"]}, extras=extras)

    def _other(self, given: Any, data: Dataset, inputs: Inputs, teacher: Any) -> np.ndarray | None:
        """The explained model's predictions, where it can be asked."""
        answers = ask_teacher(
            teacher, given, data, self.settings.present_in(data.source.names), self.kit.encoder, inputs
        )
        return None if answers is None else as_targets(answers, self.target, None, self.facts)[0]


def check_fits(amount: Amount | None, flag: str, kit: Kit) -> None:
    count = kit.units.count
    if amount is None or amount.is_share:
        return
    if count is not None and amount.value > count:
        raise InputError(
            f"{flag} is {amount}, but the input has only {count} {kit.units.plural}. Give at most {count}."
        )
    if flag == "--keep" and amount.value % 1:
        raise InputError(f"--keep is {amount}. Give a whole number, a share such as 10%, or use --keep-mean.")
