"""A fitted model: it predicts, explains, and saves itself."""

import copy
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self, Unpack

import numpy as np
import torch
from torch import Tensor

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.families import adapted, teacher_of
from tellwhy.adapters.matching import ClassMatch
from tellwhy.core import Amount, InputError, Inputs, Option, PathLike, check_fits, warn
from tellwhy.core.devices import choose_device
from tellwhy.data.dataset import Dataset
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import holds_images, in_memory, lists_images
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import MISSING, fold, objects, spelling
from tellwhy.data.tables.frames import only_row
from tellwhy.data.targets import Target
from tellwhy.fitted import explaining
from tellwhy.fitted.adapter import FittedAdapter
from tellwhy.fitted.base import EvidenceNetwork, Rows, adapt_networks, container
from tellwhy.fitted.fingerprints import TrainingRecord, stored_record
from tellwhy.fitted.methods import METHODS, spec_of
from tellwhy.fitted.networks.factory import NetworkFactory, Networks, factory_of
from tellwhy.fitted.sharing import with_trunk
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.modalities import modality_of
from tellwhy.modalities.base import Modality
from tellwhy.options import Settings, TeacherOptions
from tellwhy.options.commands import ExplainOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import ModelKeywords
from tellwhy.results.about import AboutRow, about_rows, labels_for, readable_rows, skipped_files, with_about
from tellwhy.results.explanations import Explanations


@dataclass(frozen=True)
class Head:
    """One target, its explainer, and how that scored on validation rows."""

    target: Target
    explainer: EvidenceNetwork
    validation: dict[str, float]


@dataclass(frozen=True)
class FitFacts:
    """What ``fit`` saw. These names are keys of the model file, which leaves out those that are None."""

    explains_a_model: bool
    teacher_order: list[int] | None = None
    teacher_logits: bool | None = None
    train: int = 0
    val: int = 0
    test: int = 0
    data: str = ""
    """A digest of all the rows, in their order."""
    parts: str = ""
    """Each row's split, packed."""
    test_in_memory: bool | None = None
    teacher_output: str | None = None
    teacher_threshold: float | None = None

    @property
    def class_match(self) -> ClassMatch:
        return ClassMatch(self.teacher_order, self.teacher_logits)


def build_explainer(factory: NetworkFactory, outputs: int, train: Rows | None = None) -> EvidenceNetwork:
    """An untrained explainer. Its networks take their statistics from ``train``, unless stored weights will follow."""
    explainer = METHODS[str(factory.settings.method)].build(factory, factory.task(outputs))
    if train is not None:
        adapt_networks(explainer, train)
    return explainer


def train_explainer(
    factory: NetworkFactory, outputs: int, training: TrainingContext, head: dict[str, Tensor] | None = None
) -> EvidenceNetwork:
    """``head`` is what its predictor learnt together with the factory's trunk."""
    loop, spec = training.loop, spec_of(factory.settings.method)
    explainer = loop.seeded("model", lambda: build_explainer(factory, outputs, training.train)).to(loop.device)
    if head is not None:
        explainer.get_submodule("predictor.head").load_state_dict(head)
    loop.seeded("stages", lambda: spec.train(explainer.eval(), factory, training))
    return explainer.eval()


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A model whose predictions come from the evidence alone. ``tellwhy.fit`` and ``tellwhy.load`` return one.

    Its methods take ``data`` in any form that ``fit`` does: a path, a DataFrame, an array, or a list of texts.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = tellwhy.fit(X, y, keep=2, epochs=2)
        >>> model.classes, model.predict(X).shape, model.predict_proba(X).shape
        ([0, 1, 2], (150,), (150, 3))
        >>> model.explain(X)
        <Explanations of 150 rows for target>
    """

    factory: NetworkFactory
    heads: list[Head]
    fingerprints: TrainingRecord | None
    facts: FitFacts
    teacher: Adapter | None = None
    """The user's model that this one is a surrogate for. It is not saved."""

    @property
    def modality(self) -> Modality:
        return self.factory.modality

    @property
    def settings(self) -> Settings:
        return self.modality.settings

    @property
    def explainer(self) -> EvidenceNetwork:
        return self.heads[0].explainer

    @property
    def target(self) -> Target:
        return self.heads[0].target

    @property
    def classes(self) -> list[Any]:
        """The order of ``predict_proba``'s columns. With two classes, the positive one is last."""
        return list(self.target.values)

    @property
    def caveat(self) -> str | None:
        """For a surrogate model, the warning to show above its predictions. Otherwise None."""
        if not self.facts.explains_a_model:
            return None
        score, regression = self.heads[0].validation["score"], self.target.task == "regression"
        agrees = (
            f"its R² against your model's values is {score:.2f}"
            if regression
            else f"it agrees with your model in {score:.1%}"
        )
        return (
            f"These predictions are a surrogate model's, not your model's: on validation rows, {agrees}. For reasons "
            "that are checked on your model itself, use tellwhy explain --teacher, or tellwhy.explain(data, model)."
        )

    def teacher_for(self, given: object, settings: Settings, options: TeacherOptions, device: str | None) -> object:
        """The user's model: the one that was passed, or else the one from ``fit``, whose options are the defaults."""
        known = TeacherOptions(output=self.facts.teacher_output) if self.teacher is None else self.teacher.options
        if given is None and self.teacher is not None:
            given = self.teacher.model
        return teacher_of(given, settings, known.model_copy(update=options.given()), device)

    def predict(self, data: Any, *, full: bool = False) -> np.ndarray:
        """Return [rows] labels or values, or [rows, targets]. ``full`` uses the whole input, not just the evidence."""
        columns = [
            head.target.predictions(mean, self.settings.threshold)
            for head, mean in zip(self.heads, self._means(data, full), strict=True)
        ]
        return columns[0] if len(columns) == 1 else np.stack(columns, 1)

    def predict_proba(self, data: Any, *, full: bool = False) -> np.ndarray | list[np.ndarray]:
        """Return [rows, classes] probabilities in the order of ``classes``; for several targets, a list of them."""
        if numbers := [head.target.name for head in self.heads if head.target.task == "regression"]:
            raise InputError(f"{numbers[0]!r} is a number, which has no class probabilities. Use predict.")
        means = [
            mean.astype(np.float64) / mean.sum(1, keepdims=True, dtype=np.float64) for mean in self._means(data, full)
        ]
        return means[0] if len(means) == 1 else means

    @shows_options
    def explain(self, data: Any, *, teacher: Any = None, **options: Unpack[ModelKeywords]) -> Explanations:
        """Predict each row, and give the evidence that the prediction came from.

        Args:
            data: The rows to explain. They need no labels.
            teacher: With ``full``, your own model to compare with. A model file does not store it.

        Returns:
            One record for each row, in order.
        """
        return next(self.explain_in_pieces(data, rows=None, teacher=teacher, **options))

    @shows_options
    def explain_in_pieces(
        self, data: Any, *, rows: int | None = 20_000, teacher: Any = None, **options: Unpack[ModelKeywords]
    ) -> Iterator[Explanations]:
        """Yield a file's ``Explanations`` in chunks of ``rows`` rows, so that memory does not grow with its size."""
        given = {"threshold": self.settings.threshold, **options}
        model_options = TeacherOptions.taken_from(given)
        chosen = ExplainOptions.of(given)
        if chosen.threshold is not None and any(head.target.outputs != 2 for head in self.heads):
            raise InputError(f"{Option('threshold')} applies only to two classes. Leave it out.")
        if chosen.threshold is not None and not 0 < chosen.threshold < 1:
            raise InputError(
                f"{Option('threshold', chosen.threshold)} is not a probability. Give a number between 0 and 1."
            )
        if chosen.keep is not None:
            check_fits(Amount.parse(chosen.keep), Option("keep"), self.modality.units)
        if (one := self._one_row(data, chosen, teacher)) is not None:
            yield one
            return
        data = in_memory(data)
        named_by_files = holds_images(data) or lists_images(data)
        first, device = 0, str(explaining.device_of(self.explainer)) if self.settings.device else None
        for source in self.modality.sources(data, chosen, rows):
            if chosen.id is None and named_by_files and source.has(FOLDER_COLUMN):
                chosen = chosen.model_copy(update={"id": FOLDER_COLUMN})
            if chosen.full and not first:
                teacher = self.teacher_for(teacher, self.settings.present_in(source.names), model_options, device)
            yield self._explain(source, first, chosen, teacher)
            first += len(source)

    def save(self, path: PathLike) -> None:
        """Write the model as one file, which ``tellwhy.load`` opens. The file holds no code."""
        container.write(path, *self._stored())

    def _stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        header = {
            "family": "model",
            "settings": self.settings.model_dump(mode="json"),
            "encoder": self.modality.encoder.model_dump(mode="json"),
            "heads": [
                {"target": h.target.model_dump(mode="json"), "tuning": h.explainer.tuning, "validation": h.validation}
                for h in self.heads
            ],
            "facts": {name: fact for name, fact in asdict(self.facts).items() if fact is not None},
            "own_networks": sorted(self.factory.networks),
        } | ({} if self.factory.trunk is None else {"shared": True})
        tensors = self.fingerprints.tensors() if self.fingerprints is not None and self.settings.remember_rows else {}
        for number, head in enumerate(self.heads):
            tensors |= {f"{number}/{name}": tensor for name, tensor in head.explainer.state_dict().items()}
        return header, tensors

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: dict[str, Tensor], networks: Networks, device: object) -> Self:
        """From what ``container.read`` returns."""
        modality, heads = stored_modality(header), []
        factory = factory_of(modality.kind)(modality, networks)
        place = choose_device(factory.device(None if device is None else str(device)))
        if header.get("shared"):
            with torch.random.fork_rng([]):
                with_trunk(factory)
        for number, stored in enumerate(header["heads"]):
            target = Target.model_validate(stored["target"])
            with torch.random.fork_rng([]):
                explainer = build_explainer(factory, target.outputs)
            explainer.tuning = stored["tuning"]
            explainer.load_state_dict(container.under(f"{number}/", tensors))
            heads.append(Head(target, explainer.to(place).eval(), stored["validation"]))
        return cls(factory, heads, stored_record(tensors), FitFacts(**header["facts"]))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a model file does, and so names no class of ours but this one."""
        header, tensors = self._stored()
        tensors = {name: tensor.cpu() for name, tensor in tensors.items()}  # So that it opens where there is no GPU.
        stored = {"format": container.FORMAT} | header, tensors, self.factory.networks, None
        model_options = {} if self.teacher is None else self.teacher.options.given()
        return {"stored": stored, "teacher": self.teacher and self.teacher.model, "asking": model_options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = Model.restore(*state["stored"])
        vars(self).update(vars(model), teacher=adapted(state["teacher"], TeacherOptions(**state["asking"])))

    def __repr__(self) -> str:
        targets = ", ".join(head.target.name for head in self.heads)
        return f"<tellwhy model: {self.settings.method} on {self.modality.units.plural}, for {targets}>"

    def for_target(self, number: int, device: torch.device | None = None) -> Self:
        """Return the model for one of several targets. On another ``device``, it is a copy."""
        head = self.heads[number]
        if device not in (None, explaining.device_of(head.explainer)):
            head = replace(head, explainer=copy.deepcopy(head.explainer).to(device))
        return replace(self, heads=[head])

    def adapter(self) -> Adapter:
        return FittedAdapter(self)

    def evidence_masks(self, source: Source) -> np.ndarray:
        """[N, most units] booleans: what it keeps."""
        return explaining.masks_of(self.explainer, self.modality.encoder.encode(source))

    def read_unreported(self, data: Any) -> Source:
        """Rows that we made, in a form that ``predict`` and ``explain`` take without warning that they are unusual."""
        return next(self.modality.sources(data, ExplainOptions(), None)).unreported()

    def _encode(self, source: Source) -> Inputs:
        inputs = self.modality.encoder.encode(source)
        self.factory.inspect_new(self.explainer, source, inputs)
        return inputs

    def _means(self, data: Any, full: bool) -> list[np.ndarray]:
        if not (cells := only_row(data)) or (inputs := self.modality.encoder.encode_row(cells)) is None:
            inputs = self._encode(next(self.modality.sources(in_memory(data), ExplainOptions(), None)))
        return [explaining.means(head.explainer, inputs, full=full) for head in self.heads]

    def _one_row(self, data: Any, options: ExplainOptions, teacher: object) -> Explanations | None:
        """The fast path for one row. A DataFrame takes longer to make and read than the row does to explain."""
        cells, asks = only_row(data), options.full and (teacher is not None or self.facts.explains_a_model)
        if not cells or asks or (inputs := self.modality.encoder.encode_row(cells)) is None:
            return None
        names = {"row": np.zeros(1, np.int64)}
        if id_column := options.id or (self.settings.id in cells and self.settings.id):
            if cells.get(id_column) is None or fold(name := spelling(cells[id_column])) in MISSING:
                return None
            names["id"] = objects([name])
        targets = {}
        for head in self.heads:
            found = explaining.explain_rows(head.explainer, head.target, inputs, names["row"], options).named(names)
            targets[head.target.name] = replace(
                found, about=AboutRow(found, dict(cells), head.target, self.modality, len(self.heads))
            )
        return Explanations(targets, self.modality.kind, [], options.skip_unreadable, self.caveat)

    def _explain(self, source: Source, first: int, options: ExplainOptions, teacher: object) -> Explanations:
        settings, kind, total = self.settings, type(self.modality), len(source)
        faults = self.modality.unreadable(source, settings) if options.skip_unreadable else {}
        id_column = options.id or settings.present_in(source.names).id
        readable, names, skipped = readable_rows(source, first, id_column, faults)
        unread = skipped_files(source, faults, settings, kind)
        source = source.take(readable) if faults else source
        inputs = self._encode(source)
        data = Dataset(source, readable, total, [], None, None)
        answers = (
            self.modality.predictions_of(teacher, data, self.target.task, self.facts.class_match)
            if options.full
            else None
        )
        other = decided = None
        if answers is not None:
            other, class_match = answers.as_target(self.target, None, self.facts.class_match)
            if options.threshold == self.facts.teacher_threshold or options.threshold is None:
                decided = answers.own_decisions(class_match)
        if options.full and other is None and self.facts.explains_a_model and not first:
            warn(
                f"The explained model's predictions are not available, so {Option('full')} compares with the "
                "surrogate model's prediction from the whole input. Add their columns to the data, or give your "
                f"model as {Option('teacher')}."
            )
        explain = partial(
            explaining.explain_rows,
            inputs=inputs,
            rows=np.arange(len(inputs)),
            options=options,
            other=other,
            decided=decided,
        )
        about = about_rows(source, settings, kind, len(self.heads))
        targets = {
            head.target.name: with_about(
                explain(head.explainer, head.target).named(names), about, labels_for(head.target, source)
            )
            for head in self.heads
        }
        return Explanations(targets, self.modality.kind, skipped, options.skip_unreadable, self.caveat, unread)


def stored_modality(header: dict[str, Any]) -> Modality:
    kind = modality_of(header["encoder"]["kind"])
    return kind(kind.encoder_type.model_validate(header["encoder"]), Settings.model_validate(header["settings"]))
