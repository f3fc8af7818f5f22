"""The set-up checks: a model must give one answer for one input, however and with whatever it is sent."""

from contextlib import suppress

import numpy as np

from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.failures import ModelFailure, Outage
from tellwhy.adapters.masker import Background, Masker
from tellwhy.adapters.outputs import Predictions
from tellwhy.core import InputError, warn

_ROUNDING = 1e-3
"""Of a probability, or of the spread of a model's values. Smaller differences are the arithmetic's own."""
_HALF_PRECISION = 0.02
"""Half-precision and quantised networks differ by up to this much between batches."""
_LABELS_COMPARED = 24
"""Labels show no small differences, so they are compared on more inputs."""
_SHARE_OF_SET_UP = 8
"""The checks send each of their rows three or four times, so under a limit they take one row in this many."""


def _rows_checked(caller: ModelCaller, background: Background, labels_only: bool) -> int:
    usual = max(background.checked_rows, _LABELS_COMPARED * labels_only)
    return usual if caller.set_up_rows is None else min(usual, max(2, caller.set_up_rows // _SHARE_OF_SET_UP))


def most_calls_of_checks(caller: ModelCaller, background: Background) -> int:
    """Before anything is known of the model: it may give labels, and may need its inputs built another way."""
    if not caller.adapter.needs_checks:
        return 0
    rows = _rows_checked(caller, background, labels_only=True)
    return 2 * rows + 2 * (rows + 2) + sum(2 * len(differing) for _, differing, _ in background.other_readings())


def check_model(caller: ModelCaller, background: Background) -> None:
    """Refuse a model that is random, or that depends on its batch. One that changes its input is harmless."""
    if not caller.adapter.needs_checks:
        return
    masker = background.own_masker()
    count = _rows_checked(caller, background, caller.format.labels_only)
    rows = np.resize(np.arange(len(masker.data)), count if caller.format.labels_only else min(count, len(masker.data)))
    first, second = (caller.format.decode(caller.raw_own(masker, rows, afresh=True)) for _ in range(2))
    if (gap := _gap(caller, first, second)) > _ROUNDING:
        raise InputError(
            f"The model is random: it gave different answers for the same rows{_by(caller, gap)}. A reason could not "
            "be checked on it. Fix its seed, turn off dropout and sampling, or wrap it in a function that gives one "
            "answer for each input."
        )
    for other, differing, doubt in background.other_readings():
        with suppress(ModelFailure):  # Then it was not trained on that reading.
            if _gap(caller, caller.own(masker, differing), caller.own(other, differing)) > _ROUNDING:
                raise InputError(doubt)
    try:
        _check_perturbed_inputs(caller, masker, rows, first)
    except InputError as error:
        if isinstance(error, Outage) or not background.try_another_way():
            raise
        caller.dispatcher.reads_index = background.with_index
        _check_perturbed_inputs(caller, background.own_masker(), rows, first)


def _check_perturbed_inputs(caller: ModelCaller, masker: Masker, rows: np.ndarray, own: Predictions) -> None:
    """The same rows with nothing hidden: in reverse, after an input with everything hidden; and the last one alone."""
    width = max(map(masker.count, rows.tolist()))
    sent, masks = np.append(rows[0], rows[::-1]), np.ones((len(rows) + 1, width), bool)
    masks[0], others = False, np.full(len(sent), masker.background_size - 1)
    together = Predictions(*(part[:0:-1] for part in caller.perturbed(masker, sent, masks, others, afresh=True)))
    try:
        alone = caller.perturbed(masker, sent[1:2], masks[1:2], others[1:2], afresh=True)
    except ModelFailure as failure:
        raise InputError(f"The model cannot answer for one row alone. {failure.message}") from failure
    by_batch = _gap(caller, alone, Predictions(*(part[-1:] for part in together)))
    gap = max(by_batch, _gap(caller, own, together))
    if gap > _HALF_PRECISION:
        cause = (
            "depends on the other rows in its batch, as batch statistics do. Wrap it in a function that treats each "
            "row by itself"
            if by_batch > _ROUNDING or not masker.units.scalar
            else (
                "depends on a row's position or its batch, or reads something besides its cells, such as the index. "
                "Put all that it needs into columns"
            )
        )
        raise InputError(f"The model gave different answers for the same rows{_by(caller, gap)}. It {cause}.")
    if gap > _ROUNDING:
        warn(
            f"The model's answers differ between batches{_by(caller, gap)}, so decisions that close may go either way."
        )


def _gap(caller: ModelCaller, one: Predictions, other: Predictions) -> float:
    form = caller.format
    if form.labels_only:
        return float((one.decided != other.decided).any())
    gaps = np.abs(one.values - other.values)
    if not form.regression:
        return float(gaps.max())
    beyond_rounding = (gaps - max(1e-5, form.precision) * np.abs(one.values)).max()
    return float(max(0, beyond_rounding) / (form.spread or np.abs(one.values).max() or 1))


def _by(caller: ModelCaller, gap: float) -> str:
    if caller.format.labels_only:
        return ""
    return f", by up to {gap:.2%} of its values' spread" if caller.format.regression else f", by up to {gap:.2g}"
