"""The pairs that an audit scores, which no model learnt from, and the links to score against."""

from collections.abc import Mapping

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice, warn
from tellwhy.data import splits
from tellwhy.data.request import Data, Request
from tellwhy.data.tables import keys
from tellwhy.data.tables.cells import counted
from tellwhy.options.audit import AuditOptions
from tellwhy.translation.aligner import ENOUGH_PAIRS, align
from tellwhy.translation.links import Links, read_links
from tellwhy.translation.pairs import Pairs
from tellwhy.translation.reading import Reader
from tellwhy.translation.translator import Translator


def groups_of(pairs: Pairs, column: str | None) -> np.ndarray | None:
    return keys(pairs.table, column) if column and pairs.table.has(column) else None


def _learnt(pairs: Pairs, models: Mapping[str, Translator]) -> np.ndarray:
    """[N] whether a model remembers the row's source sentence, or its group."""
    known, prints = np.zeros(len(pairs), bool), pairs.fingerprints()
    for model in models.values():
        if model.fingerprints is not None:
            known |= model.fingerprints.knows_rows(prints)
            if (groups := groups_of(pairs, model.settings.group)) is not None:
                known |= model.fingerprints.knows_groups(groups)
    return known


def _aligned(scored: Pairs, others: list[Pairs]) -> tuple[list[Links], str]:
    sources = [words for pairs in (scored, *others) for words in pairs.sources]
    targets = [words for pairs in (scored, *others) for words in pairs.targets]
    if len(sources) < ENOUGH_PAIRS:
        warn(
            f"The aligner has only {counted(len(sources), 'pair')} to learn from, so the alignment error is rough. "
            "Audit the training data with the held-out pairs as --test, or give --alignments."
        )
    links = [Links(found, found) for found in align(sources, targets)[: len(scored)]]
    return links, f"fast_align, learnt from {counted(len(sources), 'pair')}"


def held_out(request: Request[AuditOptions], models: Mapping[str, Translator]) -> tuple[Pairs, list[Links], str]:
    """The pairs, their reference links, and where those came from. The aligner learns from all the pairs given."""
    options, own = request.options, next(iter(models.values())).settings
    reader = Reader(options.text or own.text, own.for_another_file(options.layout()))
    target, longest = (options.target or own.target)[0], min(model.settings.longest for model in models.values())
    scored = reader.pairs(request.data, target)
    usable, others = scored.usable(longest), []
    test = reader.test(request.test, options.test_target, target)
    if test is None and own.test is not None and _learnt(scored, models)[usable].all():
        notice(f"Scoring on {own.test}, which was held out at fit.")
        test = reader.test(Data(own.test), own.test_target, target)
    marked = None
    if test is not None:
        others, scored, usable = [scored.take(usable)], test, test.usable(longest)
    elif split := options.split or (own.split if own.split and scored.table.has(own.split) else None):
        marked = np.flatnonzero(splits.read_split(scored.table, split) == splits.TEST)
        if not len(marked) and not options.split:  # Then fit drew the held-out rows, and the models remember the rest.
            marked = None
    if test is None and marked is None and (name := next((n for n in models if models[n].fingerprints is None), None)):
        raise InputError(
            f"{name} does not remember the rows it learnt from. Name held-out ones with --split or --test."
        )

    offered = usable if marked is None else np.intersect1d(usable, marked)
    rows = offered[~_learnt(scored, models)[offered]]
    if not len(rows):
        raise InputError(f"{scored.table.name} has no held-out pair that is new to every model. Give some with --test.")
    if len(rows) < len(offered):
        notice(f"Leaving out {counted(len(offered) - len(rows), 'pair')} whose source a model learnt from.")
    pairs = scored.take(rows)
    if options.alignments is None:
        return pairs, *_aligned(pairs, [scored.take(np.setdiff1d(usable, rows)), *others])
    links = read_links(options.alignments, scored, marked)
    return pairs, [links[row] for row in rows], options.alignments
