"""``audit`` for translators: the findings for each, on the same pairs, which no model learnt from."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option, Resampler, figure, notice, warn
from tellwhy.data import splits
from tellwhy.data.request import Data, Request, warn_of_lost
from tellwhy.data.tables import keys
from tellwhy.data.tables.cells import counted
from tellwhy.fitted.fingerprints import Presented, TrainingFingerprints
from tellwhy.fitted.translation import checks as tests
from tellwhy.fitted.translation.aligner import align
from tellwhy.fitted.translation.attention import name_heads
from tellwhy.fitted.translation.links import ENOUGH_PAIRS, Links, read_links
from tellwhy.fitted.translation.pairs import Pairs
from tellwhy.fitted.translation.reading import Reader
from tellwhy.fitted.translation.trained import TrainedTranslator
from tellwhy.options import AuditOptions


def groups_of(pairs: Pairs, column: str | None) -> np.ndarray | None:
    return keys(pairs.table, column) if column and pairs.table.has(column) else None


def _opened(
    model: TrainedTranslator, pairs: Pairs, usable: np.ndarray, split: str | None
) -> TrainingFingerprints | None:
    """What the model learnt from, if it remembers that and the pairs let it tell."""
    if model.fingerprints is None:
        return None
    rows = Presented(pairs.fingerprints(), groups_of(pairs, model.settings.group))
    unmarked = usable if split is None else usable[splits.read_split(pairs.table, split)[usable] != splits.TEST]
    return model.fingerprints.opened([rows.take(usable), rows.take(unmarked)])


def _learnt(
    pairs: Pairs, models: Mapping[str, TrainedTranslator], records: Mapping[str, TrainingFingerprints | None]
) -> np.ndarray:
    """[N] whether a model learnt from the row's source sentence, or its group."""
    known, prints = np.zeros(len(pairs), bool), pairs.fingerprints()
    for name, record in records.items():
        if record is not None:
            known |= record.knows_rows(prints)
            if (groups := groups_of(pairs, models[name].settings.group)) is not None:
                known |= record.knows_groups(groups)
    return known


def _aligned(scored: Pairs, others: list[Pairs]) -> tuple[list[Links], str]:
    sources = [words for pairs in (scored, *others) for words in pairs.sources]
    targets = [words for pairs in (scored, *others) for words in pairs.targets]
    if len(sources) < ENOUGH_PAIRS:
        warn(
            f"The aligner has only {counted(len(sources), 'pair')} to learn from, so the alignment error is rough. "
            f"Audit the training data with the held-out pairs as {Option('test')}, or give {Option('alignments')}."
        )
    links = [Links(own, own) for own in align(sources, targets)[: len(scored)]]
    return links, f"fast_align, learnt from {counted(len(sources), 'pair')}"


def held_out(request: Request[AuditOptions], models: Mapping[str, TrainedTranslator]) -> tuple[Pairs, list[Links], str]:
    """The pairs, their reference links, and where those came from. The aligner learns from all the pairs given."""
    options, own = request.options, next(iter(models.values())).settings
    reader = Reader(options.text or own.text, own.for_another_file(options.layout()))
    target, longest = (options.target or own.target)[0], min(model.settings.longest for model in models.values())
    scored = reader.pairs(request.data, target)
    usable, others = scored.usable(longest), []
    test = reader.test(request.test, options.test_target, target)
    split = options.split or (own.split if own.split and scored.table.has(own.split) else None)
    records = {name: _opened(model, scored, usable, split if test is None else None) for name, model in models.items()}
    if test is None and own.test is not None and _learnt(scored, models, records)[usable].all():
        notice(f"Scoring on {own.test}, which was held out at fit.")
        test = reader.test(Data(own.test), own.test_target, target)
    marked = None
    if test is not None:
        others, scored, usable = [scored.take(usable)], test, test.usable(longest)
    elif split:
        marked = np.flatnonzero(splits.read_split(scored.table, split) == splits.TEST)
        if not len(marked) and not options.split:  # Then fit drew the held-out rows, and the models remember the rest.
            marked = None
    for name in (name for name, record in records.items() if record is None):
        why = (
            "does not remember the rows it learnt from"
            if models[name].fingerprints is None
            else "recognises its training pairs only when all of them are given"
        )
        if test is None and marked is None:
            raise InputError(f"{name} {why}. Name held-out ones with {Option('split')} or {Option('test')}.")
        notice(f"{name} {why}, so the held-out pairs are taken on trust.")

    offered = usable if marked is None else np.intersect1d(usable, marked)
    rows = offered[~_learnt(scored, models, records)[offered]]
    if not len(rows):
        raise InputError(
            f"{scored.table.name} has no held-out pair that is new to every model. Give some with {Option('test')}."
        )
    if len(rows) < len(offered):
        notice(f"Leaving out {counted(len(offered) - len(rows), 'pair')} whose source a model learnt from.")
    pairs = scored.take(rows)
    if options.alignments is None:
        return pairs, *_aligned(pairs, [scored.take(np.setdiff1d(usable, rows)), *others])
    links = read_links(options.alignments, scored, marked)
    return pairs, [links[row] for row in rows], options.alignments


_EXAMPLES, _FOR_HEADS = 5, 200


def audit_translators(
    request: Request[AuditOptions], models: Mapping[str, TrainedTranslator]
) -> tuple[dict[str, Any], str]:
    """The content of ``audit.json``, and the report."""
    from tellwhy.fitted.translation.pages import report_page

    options, (pairs, wanted, origin) = request.options, held_out(request, models)
    sources, targets, seed = pairs.sources, pairs.targets, options.seed
    names = groups_of(pairs, options.group or next(iter(models.values())).settings.group)
    if names is None and (group := next(filter(None, (model.settings.group for model in models.values())), None)):
        warn_of_lost("group", group, pairs.table.name)
    resampler = Resampler(splits.number_groups(names, pairs.fingerprints()), seed=seed)
    references = [" ".join(words) for words in targets]
    by_position = [tests.diagonal(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]
    control = {"diagonal": {"aer": figure(tests.alignment_errors(by_position, wanted, resampler))}}
    entries, examples = {}, {}
    first: dict[str, np.ndarray] = {}
    for name, model in models.items():
        notice(f"Auditing {name} on {counted(len(pairs), 'pair')}.")
        decoder = model.decoder
        translate = partial(decoder.translate, beam=options.beam)
        translations = translate(sources)
        scores = tests.quality([" ".join(t.words) for t in translations], references, options.bleu_tokenizer, resampler)
        draws = {metric: score.draws for metric, score in scores.items()}
        draws["aer"] = tests.alignment_errors(decoder.force(sources, targets), wanted, resampler)
        probed = tests.link_test(translations, translate, resampler, seed)
        verdict, reason = tests.judge_links(probed["effect"], resampler.groups)
        entries[name] = {
            "links_from": "operations" if decoder.operations else "attention",
            **{metric: figure(values) for metric, values in draws.items()},
            "signatures": {metric: score.signature for metric, score in scores.items()},
            "minus_first": {metric: figure(draws[metric] - values) for metric, values in first.items()} or None,
            "cut_short": resampler.mean([t.cut_short for t in translations]),
            "controls": control,
            "link_test": probed,
            "heads": name_heads(translate(sources[:_FOR_HEADS], attention=True)) if decoder.operations else None,
            "verdicts": {"links": verdict},
            "reasons": {"links": reason},
        }
        examples[name], first = translations[:_EXAMPLES], first or draws
    content: dict[str, Any] = {
        "format": 1,
        "kind": "translation",
        "rows": len(pairs),
        "full": None,
        "beam": options.beam,
    }
    content |= {"reference_links": origin, "tolerances": {"links": tests.MARGIN}, "explanations": entries}
    return content, report_page(content, examples, references[:_EXAMPLES])
