"""The sentences of a context on which each sentence of a generated answer rests.

Attention, or else shared words, proposes sentences. A model that can score its answer weighs the best few in short
prompts. Evidence is then whatever the model really gives the answer from; and while it still gives it without that
evidence, another source is looked for.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.dispatch import Dispatcher
from tellwhy.adapters.families import function_of
from tellwhy.adapters.masker import Masker
from tellwhy.adapters.outputs import GeneratedText, Predictions
from tellwhy.core import Amount, Explanation, InputError, Option
from tellwhy.data.tables.cells import objects
from tellwhy.direct.answers import SameAnswer, gives, sentences_of, words_of
from tellwhy.direct.claims import Sources, explanation_of
from tellwhy.direct.oracle import Oracle, OutOfCalls, Queries, Row
from tellwhy.direct.pieces import PieceSearch
from tellwhy.direct.reasoner import Job, UnitReasoner
from tellwhy.modalities.text.encoder import strings
from tellwhy.modalities.text.prompts import GENERATED, SCORED, Claim, PromptMasker, Prompts
from tellwhy.options import DirectOptions

_WEIGHED = 5
_MOST_SOURCES = 3
_CHECKS = 2
_FOR_A_LATER_SOURCE = 4
"""The best remaining sentences, among which a model's attention is trusted to have any other source."""


class SourceSearch(PieceSearch):
    def __init__(self, row: Row, keep: Amount | None, hints: np.ndarray) -> None:
        super().__init__(row, keep, 0)
        self.order = [range(at, at + 1) for at in np.argsort(-hints, kind="stable").tolist()]
        self.is_scored = row.oracle.caller.adapter.scores_answers

    def sources(self) -> Queries[Sources]:
        """What the calls did not suffice to check stays None, and gets no evidence."""
        row, is_given = self.row, self.row.own[0] > 0
        facts: dict[str, Any] = {"holds": None, "flips": None, "rests_on_context": None, "given_by_model": is_given}
        facts |= {"without_context": None, "pruned": True}
        with suppress(OutOfCalls):
            self.empty = yield from self.outcome([])
            facts["rests_on_context"], limit = self.empty[0] <= 0 if is_given or self.empty[0] > 0 else None, row.limit
            assert isinstance(row.oracle.score, SameAnswer)
            facts["without_context"] = row.oracle.score.replies[int(self.empty[1])].strip()
            row.limit -= _CHECKS
            with suppress(OutOfCalls):
                if self.empty[0] <= 0 and row.count and (is_given or self.is_scored):
                    yield from self._find(is_given)
            facts["pruned"] = row.left > 0 or all(len(some) == 1 for some in self.sets)
            row.limit, self.sets = limit, [self.kept[: self.most]] if len(self.kept) > self.most else self.sets
            kept = self.mask(self.kept)
            held, rest = (yield from row.ask(np.stack([kept, ~kept]), np.array([GENERATED]))).margin[:, 0]
            facts |= {"holds": bool(held > 0), "flips": bool(rest <= 0 and is_given)}
            ranked = {one.start: self.support.get(one, np.nan) for one in self.order[: _WEIGHED * bool(self.sets)]}
            return Sources([[one.start for one in some] for some in self.sets], ranked, facts)
        return Sources([], {}, facts)

    def _find(self, is_given: bool) -> Queries[None]:
        if self.is_scored and self.row.left > 3 * _WEIGHED:
            yield from self._weigh()
        if not is_given:  # No prompt is known to give it, so the evidence is what makes it likelier.
            self.sets = [[one] for one in self.order[:1] if self.support.get(one, 0) > 1]
            return
        self.sets = [self.order[:1]]  # In case the calls run out.
        self.sets = [(yield from self.sufficient(self.order))]
        while len(self.sets) < _MOST_SOURCES and (yield from self.rest_holds()):
            rest = [one for one in self.order if one not in self.kept][
                : _FOR_A_LATER_SOURCE if self.is_scored else None
            ]
            if not rest or not (more := (yield from self.sufficient(rest, must_hold=True))):
                return
            self.sets.append(more)

    def _weigh(self) -> Queries[None]:
        """An effect is what a sentence adds to no context. Where the best is not enough alone, some count only
        together, so that is averaged with what each adds to the other proposed sentences."""
        best, scored = self.order[:_WEIGHED], np.array([SCORED])
        masks = np.array([self.mask([]), *(self.mask([one]) for one in best)])
        nothing, *alone = (yield from self.row.ask(masks, scored)).output[:, 0]
        effects = np.array(alone) - nothing
        if not (yield from self.holds([best[effects.argmax()]])):
            together, *without = (yield from self.row.ask(self.mask(best) & ~masks, scored)).output[:, 0]
            effects = (effects + together - np.array(without)) / 2
        self.support = dict(zip(best, effects.tolist(), strict=True))
        self.order[:_WEIGHED] = sorted(best, key=lambda one: -self.support[one])


def _shared_words(sentences: list[set[str]], claim: str, question: str) -> np.ndarray:
    """Rare words count for more, and the answer's for more than the question's."""
    counts, asked = Counter(chain(*sentences)), words_of(question)
    weights = dict.fromkeys(asked, 1) | dict.fromkeys(words_of(claim) - asked, 4)
    return np.array([sum(weights.get(word, 0) / counts[word] ** 0.5 for word in sorted(words)) for words in sentences])


def set_up_generation(
    dispatcher: Dispatcher, prompts: Prompts, options: DirectOptions, rows: int | None
) -> ModelCaller:
    """A function is asked about one prompt twice. ``rows`` are those to explain, where that is known."""
    caller, masker = ModelCaller(dispatcher.adapter, dispatcher=dispatcher), prompts.own_masker()
    caller.format, caller.usual_calls, checks = GeneratedText(), masker.effort.calls, caller.adapter.needs_checks
    dispatcher.meter.state(checks * (1 + (rows is None)), options.calls or caller.usual_calls, rows)
    if checks:
        first, second = (_texts(caller.raw_own(masker, np.arange(1), afresh=True).values)[0] for _ in range(2))
        same = function_of(options, "same_answer") or (lambda claim, new: gives(claim, new, "".join(masker.around(0))))
        if first != second and not all(same(claim.strip(), second) for claim in sentences_of(first)):
            raise InputError(
                f"The model is random: for {masker.data.where(0)} it answered {first[:80]!r}, and then "
                f"{second[:80]!r}. Set its temperature to 0. If those are the same answer, give "
                f"{Option('same_answer')}."
            )
    return caller


def _texts(values: np.ndarray) -> list[str]:
    if values.shape[1] != 1 or not all(isinstance(one, str) for one in values[:, 0]):
        raise InputError(f"The model gave {values[0].tolist()[:3]} for a prompt. Return one string for each prompt.")
    return [str(one).strip() for one in values[:, 0]]


class SourceReasoner(UnitReasoner):
    """A row's claims are searched one after another, and share its calls."""

    def __init__(self, options: DirectOptions) -> None:
        super().__init__("text")
        self.column, self.rule = options.answer, function_of(options, "same_answer")

    def oracle(self, caller: ModelCaller, masker: Masker, options: DirectOptions) -> Oracle:
        """Its rows are the claims of all the answers."""
        assert isinstance(masker, PromptMasker)
        rows, adapter = np.arange(len(masker.data)), caller.adapter
        given = None if self.column is None else [one.strip() for one in strings(masker.data.source, self.column)]
        for row in rows.tolist():
            if given is not None and not given[row]:
                raise InputError(
                    f"{masker.data.where(row)} has no {self.column!r}. Give an answer, or leave the row out."
                )
            adapter.check_prompt(masker.prompt(row), None if given is None else given[row], masker.data.where(row))
        own = _texts(caller.own(masker, rows).values) if given is None or not adapter.scores_answers else None
        claims = [
            Claim(row, "".join(parts[:at]), part)
            for row, parts in enumerate(map(sentences_of, given or own or []))
            for at, part in enumerate(parts)
        ]
        owners = np.array([claim.row for claim in claims])
        data = masker.data.take(owners)
        by_claim = PromptMasker(replace(data, source=data.source.unreported()), masker.prompts, claims)
        replies = caller.own(by_claim, np.arange(len(claims))).values if own is None else objects(own)[owners, None]
        score = SameAnswer(claims, ["".join(masker.around(row)) for row in owners.tolist()], self.rule)
        return Oracle(caller, by_claim, Predictions(replies, np.zeros(len(claims), np.intp)), score)

    def explain(self, job: Job) -> Explanation:
        oracle, masker = job.oracle, job.oracle.masker
        assert isinstance(masker, PromptMasker) and masker.claims is not None
        owners = np.array([claim.row for claim in masker.claims])
        by_row = np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)

        def work(run: np.ndarray) -> list[list[Sources]]:
            return oracle.run(run.tolist(), lambda row: _of_a_row(job, masker, by_row[row].tolist()))

        return explanation_of(masker, by_row, list(chain(*job.in_runs(work, 1, len(by_row)))))


def _of_a_row(job: Job, masker: PromptMasker, numbers: list[int]) -> Queries[list[Sources]]:
    """A claim may use twice an even share of the calls that are left. A function's answer serves every claim."""
    assert masker.claims is not None
    first, (before, after), adapter = numbers[0], masker.around(numbers[0]), masker.adapter
    claims, spans, hints = [masker.claims[at].text for at in numbers], masker.inputs.spans(first), None
    if len(spans) > 1 and claims[0]:
        hints = adapter.attention(masker.prompt(first), claims, spans + len(before))
    if hints is None:
        sentences = [words_of(masker.texts[first][start:end]) for start, end in spans]
        hints = np.array([_shared_words(sentences, claim, before + after) for claim in claims])
    left = (job.options.calls or masker.effort.calls) - 1 - adapter.scores_answers * len(numbers)
    found, paid = [], set[tuple[bytes, int]]()
    for at, number in enumerate(numbers):
        row = Row(
            job.oracle,
            number,
            (0,),
            1 + min(left, max(2 + _CHECKS, 2 * left // (len(numbers) - at + 1) if at + 1 < len(numbers) else left)),
        )
        row.paid = set() if adapter.scores_answers else paid
        found.append((yield from SourceSearch(row, job.keep, hints[at]).sources()))
        left -= row.spent - 1
    return found
