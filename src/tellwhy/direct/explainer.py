"""``Explainer``: reasons for the predictions of the user's own model, with no fitting."""

from collections.abc import Iterator
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, no_repeats, progress, warn
from tellwhy.core.processes import ALONE, ProcessGroup
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import as_image_rows, in_memory, is_path
from tellwhy.direct.fitted_model import FittedModel
from tellwhy.direct.reader import CHUNK, DataReader, adapter_for, sampled_if_sparse
from tellwhy.direct.setup import Setup
from tellwhy.direct.tables.reasoner import TableReasoner
from tellwhy.modalities.table.cells import shown_index
from tellwhy.options import DirectOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.direct import ChangeOptions
from tellwhy.options.keywords import ExplainerCallKeywords, ExplainerKeywords
from tellwhy.options.values import as_names
from tellwhy.results.about import about_rows, readable_rows, skipped_files, with_about
from tellwhy.results.explanations import Explanations

_ATTRIBUTED_TOGETHER = 20_000


@shows_options
class Explainer:
    """Explains your own model's predictions. The set-up is done once, so each later call is quick.

    It can be pickled, wherever the model itself can.

    Args:
        model: A model, a pipeline or a function; or the name or folder of a Hugging Face classifier.
        background: The rows from which hidden columns, patches or windows are taken, such as the training data.
            Without it, the rows of each call are their own background, and each call does its own set-up.
        device: Where a torch model runs.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.ensemble import GradientBoostingClassifier
        >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
        >>> model = GradientBoostingClassifier(random_state=0).fit(X, y)
        >>> explainer = tellwhy.Explainer(model, background=X)
        >>> explainer.explain(X[:1])[0]["prediction"]
        0
        >>> explainer.attributions(X[:5]).shape
        (5, 30)
    """

    def __init__(
        self, model: Any, background: Any = None, *, device: str | None = None, **options: Unpack[ExplainerKeywords]
    ) -> None:
        self._start(model, background, device, dict(options), None)
        if background is not None:
            self._set_up(DataReader(self._background, None, self._options), example=False)

    @classmethod
    def for_one_call(
        cls, model: Any, background: Any, device: str | None, options: dict[str, Any], proposer: FittedModel | None
    ) -> Self:
        """Its set-up waits for the rows to explain, so that the background is brought into their form.

        A ``proposer``'s evidence is tried first.
        """
        explainer = cls.__new__(cls)
        explainer._start(model, background, device, options, proposer)
        return explainer

    def _start(
        self, model: Any, background: Any, device: str | None, given: dict[str, Any], proposer: FittedModel | None
    ) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        outputs = list(dict.fromkeys(as_names(given.pop("output", None))))
        self._options = options = DirectOptions.of(given | {"output": outputs[:1]})
        each = (
            {name: options.model_copy(update={"output": name}) for name in outputs}
            if len(outputs) > 1
            else {"prediction": options}
        )
        self._outputs = {name: (adapter_for(model, one, device), one) for name, one in each.items()}
        if isinstance(background, tuple) and len(background) == 2 and np.ndim(background[0]) > np.ndim(background[1]):
            raise InputError(f"{Option('background')} looks like the pair (X, y). Give X alone.")
        background = sampled_if_sparse(in_memory(background), options.seed)
        self._background, self._proposer = background if options.of_signals else as_image_rows(background), proposer
        self._setups: dict[str, Setup] = {}

    @no_repeats()
    def _set_up(self, reader: DataReader, example: bool) -> dict[str, Setup]:
        if self._setups:
            return self._setups
        setups = {name: Setup(reader, self._background, *one, example) for name, one in self._outputs.items()}
        if self._background is not None:
            self._setups, self._background = setups, None
        return setups

    @shows_options
    def explain(self, data: Any, **options: Unpack[ExplainerCallKeywords]) -> Explanations:
        """Find the evidence for each row's prediction, and check it on the model.

        Args:
            data: A path (table, image manifest, folder of images), a DataFrame, an array, or a list of texts or images.

        Returns:
            One record for each row, in order.
        """
        with no_repeats():
            (whole,) = self.chunks(data, dict(options), None)
        return whole

    @shows_options
    def explain_in_pieces(
        self, data: Any, *, rows: int = CHUNK, **options: Unpack[ExplainerCallKeywords]
    ) -> Iterator[Explanations]:
        """Yield ``Explanations`` in chunks of ``rows`` rows, so that memory does not grow with the size of a file."""
        return self.chunks(data, dict(options), rows)

    @no_repeats()
    def attributions(self, data: Any) -> pd.DataFrame:
        """Each column's Shapley value in each row of a table, with no search for a rule. That is much faster.

        Returns:
            A line for each row, with the table's own index. With two classes the values are for the positive one, and
            with more, for each row's predicted class. ``attrs`` has their ``scale``, and each class's ``base``.
        """
        reader, setups = self._open(data, self._options)
        (setup, *others), parts = setups.values(), []
        if others or not isinstance(reasoner := setup.reasoner, TableReasoner):
            raise InputError("Only a table, and one output at a time, has attributions. Use explain.")
        form = setup.caller.format
        for source in reader.chunks(_ATTRIBUTED_TOGETHER):
            masker, every = reasoner.background.masker(Dataset.of(source), reader.settings), np.arange(len(source))
            own = setup.caller.own(masker, every)
            attributor, found = reasoner.attributions(masker, own, every)
            classes = np.ones_like(own.decided) if len(form.classes) == 2 else own.decided
            parts.append(
                masker.groups.by_column(
                    attributor.for_classes(found.values, classes, len(form.classes) == 2)[0], masker.rows.cells
                )
            )
        frame = pd.DataFrame(np.concatenate(parts), masker.rows.index, masker.names)
        bases = attributor.base.tolist()
        frame.attrs = {
            "scale": attributor.scale,
            "base": bases[-1] if len(form.classes) <= 2 else dict(zip(form.labels, bases, strict=False)),
        }
        return frame

    def _open(self, data: Any, options: DirectOptions) -> tuple[DataReader, dict[str, Setup]]:
        data = in_memory(data)
        if getattr(data, "ndim", 0) == 3 and (getattr(self._background, "ndim", 0) == 4 or self._takes_stacks()):
            data = data[None]
        if options.layout() and not (is_path(data) or is_path(self._background) or self._setups):
            raise InputError(f"{Option(next(iter(options.layout())))} applies only to a file. Leave it out.")
        reader = DataReader(data, self._proposer, options)
        setups = self._set_up(reader, example=True)
        if reader.kind.kind != (kind := next(iter(setups.values())).kind):
            raise InputError(
                f"The background is of the kind {kind!r}, and these rows are {reader.kind.plural}. Give both in one "
                "form."
            )
        return reader, setups

    def _takes_stacks(self) -> bool:
        """Whether the background was an array of images with channels, so that three axes are one image."""
        return any(setup.stacked_images for setup in self._setups.values())

    def _for_call(self, given: dict[str, Any]) -> DirectOptions:
        options, given = self._options, {name: value for name, value in given.items() if value is not None}
        if given:
            options = DirectOptions.of(options.chosen(DirectOptions.model_fields) | given)
            if settled := next((name for name in given if name not in DirectOptions.for_each_call), None):
                raise InputError(f"{Option(settled)} is settled in the set-up. Give it to Explainer itself.")
        if not options.change and (limit := next(iter(options.chosen(ChangeOptions.limits)), None)):
            raise InputError(f"{Option(limit)} applies only to {Option('change')}. Add that, or leave it out.")
        return options

    def chunks(
        self, data: Any, given: dict[str, Any], rows: int | None, processes: ProcessGroup = ALONE
    ) -> Iterator[Explanations]:
        """Explanations of ``rows`` rows at a time, whose work is divided among ``processes``."""
        reader, setups = self._open(data, options := self._for_call(given))
        kind, settings = reader.kind, reader.settings
        total = next(iter(setups.values())).total or sum(map(len, reader.chunks(CHUNK)))
        first = explained = not_held = 0
        with progress("explaining", total * len(setups)) as advance:
            for source in reader.chunks(rows):
                faults = kind.unreadable(source, settings) if options.skip_unreadable else {}
                readable, names, skipped = readable_rows(source, first, settings.id, faults)
                if not len(readable):
                    raise InputError(f"No file from {source.where(0)} on can be read. Check the paths.")
                index = source.given.index if isinstance(source.given, pd.DataFrame) else None
                if index is not None and kind.kind == "table":
                    names = {"row": names["row"], "index": shown_index(index)} | names
                usable = Dataset.of(source, readable)
                about, targets = about_rows(usable.source, settings, kind, len(setups)), {}
                for name, setup in setups.items():
                    found = setup.explain(self._proposer, usable, settings, options, advance, processes)
                    targets[name] = with_about(found.named(names), about, setup.labels(usable.source, settings.target))
                yield Explanations(
                    targets,
                    kind.kind,
                    skipped,
                    options.skip_unreadable,
                    None,
                    skipped_files(source, faults, settings, kind),
                    index,
                )
                held = np.all([part.columns["held"] for part in targets.values()], 0)
                first, explained, not_held = first + len(source), explained + len(held), not_held + int((~held).sum())
        if not_held:
            larger = f"{Option('keep')} or {Option('calls')}" if options.keep else Option("calls")
            warn(
                f"In {not_held:,} of {explained:,} rows, the evidence does not hold the decision in "
                f"{options.goal:.0%} of trials. Each record says so. A larger {larger} may help."
            )
