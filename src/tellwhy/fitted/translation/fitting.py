"""``fit`` for translation: read, split, align, train."""

import numpy as np

from tellwhy.core import InputError, Option, PathLike, notice, warn
from tellwhy.data import splits
from tellwhy.data.dataset import Dataset
from tellwhy.data.request import Request
from tellwhy.data.tables.cells import counted
from tellwhy.fitted.fingerprints import Presented, TrainingFingerprints
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.translation.aligner import align
from tellwhy.fitted.translation.decoder import Decoder
from tellwhy.fitted.translation.learning import DESIGNS, as_rows, growth, train
from tellwhy.fitted.translation.links import ENOUGH_PAIRS, read_links
from tellwhy.fitted.translation.operations import Link
from tellwhy.fitted.translation.pairs import Pairs
from tellwhy.fitted.translation.pieces import Pieces
from tellwhy.fitted.translation.reading import Reader
from tellwhy.options import FileOptions, Settings, TranslationOptions

_COLUMNS = "id", "split", "time", "group"
_APPLY = {
    *TranslationOptions.model_fields,
    *FileOptions.model_fields,
    *_COLUMNS,
    *("method", "text", "target", "ignore", "test", "holdout", "seed", "remember_rows"),
    *("network", "epochs", "batch_size", "learning_rate", "device"),
}
_MOST_HELD_OUT = 2000


def _check(settings: Settings) -> None:
    if name := next((name for name in settings.given() if name not in _APPLY), None):
        raise InputError(f"{Option(name)} does not apply to translation. Leave it out.")
    if len(settings.target) > 1:
        raise InputError(f"A translator has one target language. Give {Option('target')} once.")
    if settings.network not in (None, *DESIGNS):
        raise InputError(
            f"{Option('network')} is {settings.network!r}. For translation, give one of {', '.join(DESIGNS)}."
        )
    if settings.text is None and (name := next((name for name in _COLUMNS if getattr(settings, name)), None)):
        raise InputError(f"{Option(name)} names a column, so it needs a table of pairs, with {Option('text')}.")


def _links(given: Pairs, rows: np.ndarray, path: str | None) -> list[set[Link]]:
    """For the ``rows`` that are learnt from. Held-out pairs are kept even from the aligner."""
    if path is None:
        notice(f"Aligning {counted(len(rows), 'pair')} with fast_align.")
        if len(rows) < ENOUGH_PAIRS:
            warn(
                "With so few pairs the aligner's links are rough. Add pairs, or give better links with "
                f"{Option('alignments')}."
            )
        return align([given.sources[row] for row in rows], [given.targets[row] for row in rows])
    read = read_links(path, given)
    links = [read[row].sure or read[row].possible for row in rows]
    if bare := [row for row, own in zip(rows, links, strict=True) if not own]:
        warn(
            f"{path} has no links for {counted(len(bare), 'pair')}, so all words go to the first: {given.where(bare)}."
        )
    return links


def fit_translator(
    request: Request[Settings], checkpoints: PathLike | None
) -> tuple[Settings, Decoder, dict[str, int], TrainingFingerprints | None]:
    """The fields of a translator."""
    settings = request.options.model_copy(update={"holdout": 0.0} if request.test_in_memory else {})
    _check(settings)
    if request.teacher is not None:
        raise InputError(f"A translator cannot explain another model. Give the other language as {Option('target')}.")
    loop = Trainer(settings.seed, settings.device, checkpoints, settings.overrides())
    given = Reader(settings.text, [settings.dialect()]).pairs(
        request.data, settings.target[0] if settings.target else None
    )
    if settings.id is not None:
        given.table.column(settings.id)
    # Only the audit scores these, but a wrong path should fail now.
    Reader(settings.text, settings.for_another_file({})).test(request.test, settings.test_target, settings.target[0])
    usable = given.usable(settings.longest)
    pairs = given.take(usable)
    dataset, prints = Dataset.read(pairs.table, settings, []), pairs.fingerprints()
    holdout = settings.given().get("holdout", min(settings.holdout, _MOST_HELD_OUT / len(pairs)))
    parts = dataset.split(settings.model_copy(update={"holdout": holdout}), lambda *_: prints, splits.TEST)
    parts = dataset.with_validation(parts, settings, lambda *_: prints[parts != splits.TEST])
    counts = dict(zip(("train", "val", "test"), np.bincount(parts, minlength=3).tolist(), strict=True))
    if not counts["val"]:
        raise InputError(f"{given.table.name} has too few different pairs to keep any for validation. Add more.")
    notice("Pairs: {train:,} to train on, {val:,} to validate, {test:,} held out.".format(**counts))

    learning, validating = (np.flatnonzero(parts == part) for part in (splits.TRAIN, splits.VAL))
    learnt = np.concatenate([learning, validating])
    links, edge = _links(given, usable[learnt], settings.alignments), len(learning)
    first, second, operations = pairs.take(learning), pairs.take(validating), not settings.plain_text
    pieces = Pieces.learn(first.sources, first.targets, settings.pieces)
    rows = as_rows(pieces, first.sources, first.targets, links[:edge] if operations else None)
    val = as_rows(pieces, second.sources, second.targets, links[edge:] if operations else None)
    decoder = Decoder(train(loop, pieces, settings.network or "small", operations, rows, val), pieces, growth(rows))
    if not operations:
        decoder.choose_link_heads(second.sources, second.targets, links[edge:])
    record = TrainingFingerprints.at_fit(Presented(prints, dataset.group_names), parts != splits.TEST)
    return settings, decoder, counts, record if settings.remember_rows else None
