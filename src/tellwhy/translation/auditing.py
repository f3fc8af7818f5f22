"""``audit`` for translators: the findings for each, on the same rows and resamples."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tellwhy.core.intervals import Resampler, figure
from tellwhy.core.notices import notice
from tellwhy.data import splits
from tellwhy.data.request import Request, warn_of_lost
from tellwhy.data.tables.cells import counted
from tellwhy.options.audit import AuditOptions
from tellwhy.translation import checks as tests
from tellwhy.translation.attention import name_heads
from tellwhy.translation.held_out import groups_of, held_out
from tellwhy.translation.translator import Translator

_EXAMPLES, _FOR_HEADS = 5, 200


def audit_translators(request: Request[AuditOptions], models: Mapping[str, Translator]) -> tuple[dict[str, Any], str]:
    """The content of ``audit.json``, and the report."""
    from tellwhy.translation.pages import report_page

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
        found = translate(sources)
        scores = tests.quality([" ".join(t.words) for t in found], references, options.bleu_tokenizer, resampler)
        draws = {metric: score.draws for metric, score in scores.items()}
        draws["aer"] = tests.alignment_errors(decoder.force(sources, targets), wanted, resampler)
        probed = tests.link_test(found, translate, resampler, seed)
        verdict, reason = tests.judge_links(probed["effect"], resampler.groups)
        entries[name] = {
            "links_from": "operations" if decoder.operations else "attention",
            **{metric: figure(values) for metric, values in draws.items()},
            "signatures": {metric: score.signature for metric, score in scores.items()},
            "minus_first": {metric: figure(draws[metric] - values) for metric, values in first.items()} or None,
            "cut_short": resampler.mean([t.cut_short for t in found]),
            "controls": control,
            "link_test": probed,
            "heads": name_heads(translate(sources[:_FOR_HEADS], attention=True)) if decoder.operations else None,
            "verdicts": {"links": verdict},
            "reasons": {"links": reason},
        }
        examples[name], first = found[:_EXAMPLES], first or draws
    content: dict[str, Any] = {"format": 1, "rows": len(pairs), "full": None, "beam": options.beam}
    content |= {"reference_links": origin, "tolerances": {"links": tests.MARGIN}, "explanations": entries}
    return content, report_page(content, examples, references[:_EXAMPLES])
