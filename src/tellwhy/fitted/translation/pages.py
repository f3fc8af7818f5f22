"""Pages for translators: the translations with their links and programs, and the audit's report."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tellwhy.fitted.translation.checks import CONCLUSIONS
from tellwhy.fitted.translation.operations import Translation, spell
from tellwhy.reports.render import page, render
from tellwhy.reports.verdicts import answer


def _card(title: str, translation: Translation, skipped: str | None = None) -> dict[str, Any]:
    data: dict[str, Any] = {"words": translation.words, "operations": spell(translation.program)}
    if translation.attention is not None:
        data["attention"] = (100 * translation.attention).round().astype(int).tolist()
    note = (
        f"Not translated: {skipped}."
        if skipped
        else "This ran on, and was cut short."
        if translation.cut_short
        else None
    )
    script = json.dumps(data, separators=(",", ":"))
    return {"title": title, "note": note, "translation": translation, "operations": data["operations"], "data": script}


def translations_page(
    shown: Sequence[tuple[Mapping[str, Any], Translation]],
    total: int,
    operations: bool,
    heads: Mapping[str, Any] | None,
) -> str:
    """``shown`` pairs each row's record with its translation."""
    cards = [_card(record.get("id") or f"Row {record['row']}", one, record.get("skipped")) for record, one in shown]
    return page(
        "Translations",
        render(
            "fitted/translation/templates/translations.html",
            cards=cards,
            total=total,
            operations=operations,
            heads=heads,
        ),
    )


def report_page(
    content: Mapping[str, Any], examples: Mapping[str, Sequence[Translation]], references: Sequence[str]
) -> str:
    """``examples`` holds each model's translations of the pairs whose ``references`` are given."""
    shown = [
        (reference, [_card(name, translations[row]) for name, translations in examples.items()])
        for row, reference in enumerate(references)
    ]
    answers = {name: answer(content, name, CONCLUSIONS) for name in content["explanations"]}
    body = render(
        "fitted/translation/templates/translation_report.html", audit=content, examples=shown, answers=answers
    )
    return page("Audit of translations", body)
