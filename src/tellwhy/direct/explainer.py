"""``Explainer``: reasons for the predictions of the user's own model, with no fitting."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from tellwhy.adapters.meter import Meter
from tellwhy.core import InputError, Option, no_repeats, warn
from tellwhy.core.notices import no_progress
from tellwhy.core.processes import ALONE, ProcessGroup
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import as_image_rows, in_memory, is_path
from tellwhy.data.source import Source
from tellwhy.direct.calling import calls_for_a_row, dispatcher_for, resumable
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

    Threads can share it. It can be pickled, even while it works, wherever the model itself can.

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
            self._prepared()

    def _prepared(self) -> Self:
        """The set-up's answers also serve the first call after it."""
        with resumable(self._prepared), self._run(Meter("setting up", outputs=len(self._outputs)), finishes=False):
            self._set_up(DataReader(self._background, None, self._options), example=False)
        return self

    @classmethod
    def for_one_call(
        cls,
        model: Any,
        background: Any,
        device: str | None,
        options: dict[str, Any],
        proposer: FittedModel | None,
        answers: Path | None = None,
    ) -> Self:
        """Its set-up waits for the rows to explain, so that the background is brought into their form.

        A ``proposer``'s evidence is tried first. A command keeps the model's ``answers`` in a folder.
        """
        explainer = cls.__new__(cls)
        explainer._start(model, background, device, options, proposer, answers)
        return explainer

    def _start(
        self,
        model: Any,
        background: Any,
        device: str | None,
        given: dict[str, Any],
        proposer: FittedModel | None,
        answers: Path | None = None,
    ) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        outputs = list(dict.fromkeys(as_names(given.pop("output", None))))
        self._options = options = DirectOptions.of(given | {"output": outputs[:1]})
        each = (
            {name: options.model_copy(update={"output": name}) for name in outputs}
            if len(outputs) > 1
            else {"prediction": options}
        )
        self._outputs = {
            name: (dispatcher_for(model, adapter_for(model, one, device), one, answers), one)
            for name, one in each.items()
        }
        if isinstance(background, tuple) and len(background) == 2 and np.ndim(background[0]) > np.ndim(background[1]):
            raise InputError(f"{Option('background')} looks like the pair (X, y). Give X alone.")
        background = sampled_if_sparse(in_memory(background), options.seed)
        self._background, self._proposer = background if options.of_signals else as_image_rows(background), proposer
        self._setups: dict[str, Setup] = {}

    @contextmanager
    def _run(self, meter: Meter, *, finishes: bool = True) -> Iterator[None]:
        with meter, ExitStack() as stack:
            for dispatcher, _ in self._outputs.values():
                stack.enter_context(dispatcher.run(meter, finishes=finishes))
            yield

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
        return self._whole(data, dict(options))

    @no_repeats()
    def _whole(self, data: Any, given: dict[str, Any]) -> Explanations:
        (whole,) = self.chunks(data, given, None)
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
        with resumable(partial(self.attributions, data)), self._open(data, self._options) as (reader, setups, meter):
            return self._attributions(reader, setups, meter)

    @staticmethod
    def _attributions(reader: DataReader, setups: dict[str, Setup], meter: Meter) -> pd.DataFrame:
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
            meter.rows_finished(len(source))
        frame = pd.DataFrame(np.concatenate(parts), masker.rows.index, masker.names)
        bases = attributor.base.tolist()
        frame.attrs = {
            "scale": attributor.scale,
            "base": bases[-1] if len(form.classes) <= 2 else dict(zip(form.labels, bases, strict=False)),
        }
        return frame

    @contextmanager
    def _open(
        self, data: Any, options: DirectOptions, processes: ProcessGroup = ALONE
    ) -> Iterator[tuple[DataReader, dict[str, Setup], Meter]]:
        """One run on this data, from the statement of its calls to its last row."""
        data = in_memory(data)
        if getattr(data, "ndim", 0) == 3 and (getattr(self._background, "ndim", 0) == 4 or self._takes_stacks()):
            data = data[None]
        if options.layout() and not (is_path(data) or is_path(self._background) or self._setups):
            raise InputError(f"{Option(next(iter(options.layout())))} applies only to a file. Leave it out.")
        reader = DataReader(data, self._proposer, options)
        meter = Meter("explaining", reader.count, len(self._outputs), processes.size)
        with self._run(meter):
            first = next(iter((setups := self._set_up(reader, example=True)).values()))
            if reader.kind.kind != first.kind:
                raise InputError(
                    f"The background is of the kind {first.kind!r}, and these rows are {reader.kind.plural}. Give both "
                    "in one form."
                )
            dispatcher = first.caller.dispatcher
            aloud = dispatcher.is_costly and not dispatcher.is_local  # A set-up in this run has already spoken.
            meter.state(0, calls_for_a_row(first.caller.usual_calls, options), aloud=aloud)
            yield reader, setups, meter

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
        options, first, explained, not_held = self._for_call(given), 0, 0, 0
        finished: Callable[[], Explanations | None] = lambda: None  # noqa: E731
        with ExitStack() as stack:
            if rows is None:  # Otherwise the caller has the earlier chunks.
                stack.enter_context(resumable(partial(self._whole, data, given), lambda: finished()))
            reader, setups, meter = stack.enter_context(self._open(data, options, processes))
            for source in reader.chunks(rows):
                faults = reader.kind.unreadable(source, reader.settings) if options.skip_unreadable else {}
                explain = partial(self._chunk, reader, setups, options, source, first)
                finished = partial(_finished, explain, len(source), faults, len(setups), meter)
                yield (chunk := explain(len(source), faults, meter.rows_finished, processes))
                held = np.all([part.columns["held"] for part in chunk.targets.values()], 0)
                first, explained, not_held = first + len(source), explained + len(held), not_held + int((~held).sum())
        if not_held:
            limits = [Option("keep")] * bool(options.keep) + [Option("calls")] * (
                reader.kind.kind != "text" or bool(options.calls)
            )
            advice = f" A larger {' or '.join(limits)} may help." * bool(limits)
            warn(
                f"In {not_held:,} of {explained:,} rows, the evidence alone did not keep the prediction in "
                f"{options.goal:.0%} of its checks. Each record says so.{advice}"
            )

    def _chunk(
        self,
        reader: DataReader,
        setups: dict[str, Setup],
        options: DirectOptions,
        source: Source,
        first: int,
        count: int,
        faults: Mapping[int, str],
        advance: Callable[[int], None] = no_progress,
        processes: ProcessGroup = ALONE,
    ) -> Explanations:
        """Of the first ``count`` rows of a source, which has ``first`` rows of the data before it."""
        kind, settings = reader.kind, reader.settings
        index = source.given.index[:count] if isinstance(source.given, pd.DataFrame) else None
        readable, names, skipped = readable_rows(
            Dataset.of(source, np.arange(count)).source, first, settings.id, faults
        )
        if not len(readable):
            raise InputError(f"No file from {source.where(0)} on can be read. Check the paths.")
        if index is not None and kind.kind == "table":
            names = {"row": names["row"], "index": shown_index(index)} | names
        usable = Dataset.of(source, readable)
        about, targets = about_rows(usable.source, settings, kind, len(setups)), {}
        for name, setup in setups.items():
            found = setup.explain(self._proposer, usable, settings, options, advance, processes)
            targets[name] = with_about(found.named(names), about, setup.labels(usable.source, settings.target))
        files = skipped_files(source, faults, settings, kind)
        return Explanations(targets, kind.kind, skipped, options.skip_unreadable, None, files, index)


def _finished(
    explain: Callable[[int, Mapping[int, str]], Explanations],
    count: int,
    faults: Mapping[int, str],
    outputs: int,
    meter: Meter,
) -> Explanations | None:
    """Explain again the rows that were done for every output. A costly model's answers for them are all known."""
    readable = np.delete(np.arange(count), list(faults)) if faults else np.arange(count)
    if (done := meter.finished_rows - (outputs - 1) * len(readable)) <= 0:
        return None
    end = int(readable[done - 1]) + 1
    return explain(end, {row: fault for row, fault in faults.items() if row < end})
