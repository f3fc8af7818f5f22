"""What ``explain`` and ``overview`` do about the cost of calls: state it, keep the set-up small, and resume."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.adapters.answers import Answers
from tellwhy.adapters.base import Adapter
from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.checks import check_model, most_calls_of_checks
from tellwhy.adapters.dispatch import Dispatcher
from tellwhy.adapters.masker import Background
from tellwhy.adapters.outputs import Predictions
from tellwhy.adapters.resuming import answers_file
from tellwhy.core import TellwhyError
from tellwhy.direct.background import sample_rows
from tellwhy.direct.tables.attributions import Estimated, most_set_up_calls
from tellwhy.modalities.table.background import TableBackground
from tellwhy.options import DirectOptions


def dispatcher_for(given: Any, adapter: Adapter, options: DirectOptions, folder: Path | None) -> Dispatcher:
    """A command keeps the answers of the model that it names, ``given``, in its ``folder``."""
    return Dispatcher(adapter, Answers(folder and answers_file(folder, given, adapter)), options.workers)


def calls_for_a_row(usual: int, options: DirectOptions) -> int:
    """The search for a change has as many again."""
    return (options.calls or usual) * (1 + options.change)


def set_up_caller(
    dispatcher: Dispatcher,
    background: Background,
    options: DirectOptions,
    threshold: float | None,
    *,
    is_the_data: bool = False,
) -> tuple[ModelCaller, Predictions]:
    """Settle what the model's outputs mean, and check that it can be explained. Also gives the predictions seen.

    ``is_the_data`` says that the background's rows are those to explain, whose answers are needed in any case.
    """
    adapter, masker = dispatcher.adapter, background.own_masker()
    caller = ModelCaller(adapter, dispatcher=dispatcher)
    caller.set_up_rows = None if dispatcher.is_local else options.calls
    caller.usual_calls = masker.effort.calls
    size = (
        background.sample_size if is_the_data else min(background.sample_size, caller.set_up_rows or len(masker.data))
    )
    rows = sample_rows(len(masker.data), size, np.random.default_rng(0))
    most = len(rows) + most_calls_of_checks(caller, background)
    if isinstance(background, TableBackground):
        most += most_set_up_calls(caller, len(masker.data))
        if not dispatcher.is_local:  # Too low a limit is refused before anything is paid for.
            Estimated.pairs_within(background.groups.count, options.calls or caller.usual_calls)
    dispatcher.meter.state(
        most, calls_for_a_row(caller.usual_calls, options), masker.data.total if is_the_data else None
    )
    form = caller.settle(raw := caller.raw_own(masker, rows), options.task)
    if options.classes and options.classes != adapter.classes:
        form.rename(options.classes)
    if options.positive is not None:
        form.choose_positive(options.positive)
    if threshold is not None:
        form.set_threshold(threshold)
    check_model(caller, background)
    return caller, form.decode(raw)


@contextmanager
def resumable(resume: Callable[[], Any], finished: Callable[[], Any] = lambda: None) -> Iterator[None]:
    """An error in the block, or Ctrl-C, gets these two methods, which ``TellwhyError`` describes."""
    try:
        yield
    except (TellwhyError, KeyboardInterrupt) as error:
        vars(error).update(resume=resume, finished=finished)
        raise
