"""A text's evidence: the words of a short one, and the sentences of a long one, cut down to what the model reads.

The search finds pieces that are enough for the decision. While the rest still gets that decision without them, it adds
more, up to a few. It only ever deletes, so that the check can hide words in other ways.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from tellwhy.adapters.base import Tracer
from tellwhy.core import Amount, Explanation
from tellwhy.data.tables.cells import objects
from tellwhy.direct.effects import mask_of
from tellwhy.direct.oracle import Oracle, OutOfCalls, Queries, Row
from tellwhy.direct.pieces import DELETED, Piece, PieceSearch
from tellwhy.direct.reasoner import UnitReasoner
from tellwhy.direct.reasons import Against, Reasons, calls_for_checks, reasons_by_fills
from tellwhy.direct.scores import is_graded, is_saturated
from tellwhy.direct.search import scaled
from tellwhy.modalities.text.masker import LONGEST_BLOCK, TextMasker

_MOST_PIECES = 5
"""Evidence has more only where the decision needs them, or ``keep`` allows them."""
_AGAINST, _CLEARLY_AGAINST = 3, 0.3
_SAFETY = 0.25, 0.6
"""The share of the whole text's margin that evidence must keep in the search: for a class, and for a value."""
_SAME = 1e-4
"""Outputs that differ by less, as a share of their size, are the same but for rounding."""


def _units(pieces: list[Piece]) -> list[Piece]:
    return [range(unit, unit + 1) for unit in chain(*pieces)]


def _size(pieces: list[Piece]) -> int:
    return sum(map(len, pieces))


class SpanSearch(PieceSearch):
    def __init__(self, row: Row, keep: Amount | None) -> None:
        super().__init__(row, keep, _SAFETY[row.oracle.caller.format.regression] * max(0, row.own[0]))
        self.is_limited = keep is not None
        self.first_support = self.support
        """The same, of the first pieces that covered the whole text."""
        self._tracer: Tracer | None = None

    def _same(self, one: float, other: float) -> bool:
        return abs(one - other) <= _SAME * max(abs(other), abs(self.row.own[1] - self.empty[1]))

    def run(self, proposal: np.ndarray | None) -> Queries[None]:
        row, words = self.row, _units([range(self.row.count)])
        self.empty = yield from self.outcome([])
        edges = [
            np.flatnonzero(np.diff(labels, prepend=-1, append=-1)).tolist() for labels in row.masker.blocks(row.number)
        ]
        self.blocks = blocks = list(map(range, edges[0], edges[0][1:])) if edges else words
        proposed = [] if proposal is None else [words[at] for at in np.flatnonzero(proposal).tolist()]
        with suppress(OutOfCalls):
            if proposed and len(proposed) <= self.most and (yield from self.holds(proposed)):
                self.sets = [(yield from self.pruned(proposed, self.holds))]
            elif words:
                yield from self._choose_among(blocks, is_last=blocks is words)
                if blocks is not words:
                    yield from self._cut_down()
                    if _size(self.kept) > self.most:
                        yield from self._choose_among(_units(self.kept), is_last=True)
        if _size(self.kept) > self.most:
            self.sets = [_units(self.kept)[: self.most]]

    def _choose_among(self, pieces: list[Piece], *, is_last: bool) -> Queries[None]:
        """Where there are too many pieces to weigh each, neighbours are weighed together first."""
        if len(pieces) == self.row.count and self._follow_gradient([]):
            return (yield from self._choose(pieces, is_last=is_last))
        while len(pieces) > (affordable := max(2, self.row.left // 3)):
            some, step = sorted(pieces, key=min), -(-len(pieces) // affordable)
            groups = [range(some[at].start, some[at : at + step][-1].stop) for at in range(0, len(some), step)]
            yield from self._choose((yield from self._weighed(groups)), is_last=False)
            if (pieces := [one for one in some if any(one.start in group for group in self.kept)]) == some:
                self.sets = [(yield from self.pruned(pieces, self.holds))]
                return
        if pieces:
            yield from self._choose((yield from self._weighed(pieces)), is_last=is_last)

    def _follow_gradient(self, hidden: list[Piece]) -> bool:
        """Whether the words now have their support from the gradient of the text without these."""
        tracer = self._tracer or (self.row.masker.tracer() if self.row.masker.units.noun == "word" else None)
        values = None if tracer is None else self.row.trace(tracer, ~self.mask(hidden), DELETED)
        if values is None or not np.isfinite(values).all() or not values.any():
            return False
        self._tracer = tracer
        self.support = dict(zip(_units([range(len(values))]), scaled(values).tolist(), strict=True))
        self.first_support = self.first_support if hidden else self.support
        return True

    def _weighed(self, pieces: list[Piece]) -> Queries[list[Piece]]:
        """Find their support, and give those that may be evidence.

        Each is weighed alone. In a short text, whose every input is cheap, it is also taken out of the whole.
        """
        row, masks = self.row, np.array([self.mask([piece]) for piece in pieces])
        margins, outputs = (part[:, 0] for part in (yield from row.ask(masks, np.array([DELETED]))))
        support = scaled(margins - self.empty[0])
        if (is_short := len(self.blocks) == row.count <= 2 * LONGEST_BLOCK) and row.left > 2 * len(pieces):
            support = support / 2 + scaled(row.own[0] - (yield from row.ask(~masks, np.array([DELETED]))).margin[:, 0])
        self.support = dict(zip(pieces, support.tolist(), strict=True))
        if _size(pieces) == row.count:
            self.first_support = self.support
            if not is_short or row.masker.units.noun != "word":
                return (yield from self._read(pieces, graded=is_graded(outputs)))
        return pieces

    def _read(self, pieces: list[Piece], *, graded: bool) -> Queries[list[Piece]]:
        """Many models cut a long text short, and what they never read is no evidence, however strong it is alone."""
        own, needed, enough = self.row.own[1], 0, len(pieces)
        if is_saturated(own):
            return pieces
        while needed + 1 < enough:
            count = enough - 1 if enough == len(pieces) else (needed + enough) // 2
            _, output = yield from self.outcome(pieces[:count])
            needed, enough = (needed, count) if abs(output - own) <= 1e-6 * max(1, abs(own)) else (count, enough)
        for piece in pieces[enough:]:  # A model with few outputs may just have had no more use for them.
            self.support[piece] = 0.0 if graded else float(np.sign(self.support[piece])) * 1e-9
        return pieces[:enough] if graded else pieces

    def _choose(self, pieces: list[Piece], *, is_last: bool) -> Queries[None]:
        def ranked() -> list[Piece]:
            return sorted((one for one in pieces if one not in self.kept), key=lambda one: -self.support[one])

        order = sorted(pieces, key=lambda one: -self.support[one])
        self.sets = [order[:1]]  # In case the calls run out.
        self.sets = list(filter(None, [(yield from self.sufficient(order))]))
        if is_last and _size(self.kept) > self.most:
            self.sets = [self.kept[: self.most]]
            return
        room = self.within if self.is_limited else max(self.within, LONGEST_BLOCK * (not is_last))
        room = room if is_last else max(room, _size(order[:1]))
        with suppress(OutOfCalls):
            while True:
                if self._tracer and 0 < _size(self.kept) < room:
                    self._follow_gradient(self.kept)
                if (self.kept and not (yield from self.rest_holds())) or not (
                    more := (yield from self._next(ranked()))
                ):
                    break
                is_crowded = len(self.kept + more) > _MOST_PIECES and not self.is_limited
                if self.kept and (is_crowded or _size(self.kept + more) > room):
                    break
                self.sets.append(more)
        while len(self.sets) > 1 and not (yield from self.holds(self.kept)):
            self.sets.pop()
        if (
            self.empty[0] > 0 and self.kept and ranked() and not (yield from self.holds(self.kept))
        ):  # As "not" without "bad".
            whole = yield from self.sufficient(ranked(), self.kept, must_hold=True)
            self.sets = [whole] if whole and (_size(whole) <= self.most or not is_last) else self.sets

    def _next(self, order: list[Piece]) -> Queries[list[Piece]]:
        """What to add, where the rest still gets the decision."""
        if order and self.support[order[0]] > 0:
            return order[:1]
        return [] if self._tracer else (yield from self.sufficient(order, must_hold=True))

    def _cut_down(self) -> Queries[None]:
        """Drop the words that make no difference. From large evidence, drop all that the decision can do without."""
        if _size(self.kept) > max(self.within, 2 * LONGEST_BLOCK):
            self.sets = [self._joined((yield from self.pruned(_units(self.kept), self.holds)))]
            return
        shorter = []
        for pieces in self.sets:
            shorter.append((yield from self._without_idle_words(pieces)))
        if len(list(chain(*shorter))) > max(_MOST_PIECES, len(self.kept)):
            shorter = [self._joined(pieces, across_gaps=True) for pieces in shorter]
        if (kept := list(chain(*shorter))) == self.kept or not (yield from self.holds(kept)):
            return
        still_flips = (yield from self.row.outcome(~self.mask(kept), DELETED))[0] <= 0
        if still_flips or (yield from self.rest_holds()):
            self.sets = shorter

    def _without_idle_words(self, pieces: list[Piece]) -> Queries[list[Piece]]:
        _, output = yield from self.outcome(pieces)

        def is_same(words: list[Piece]) -> Queries[bool]:
            return self._same((yield from self.outcome(words))[1], output)

        return self._joined((yield from self.pruned(_units(pieces), is_same, patient=False)))

    def _joined(self, pieces: list[Piece], *, across_gaps: bool = False) -> list[Piece]:
        """Neighbours within a sentence become one phrase."""
        starts, phrases = [block.start for block in self.blocks], list[Piece]()
        for piece in sorted(pieces, key=min):
            last = phrases[-1] if phrases else None
            if (
                last
                and (across_gaps or last.stop == piece.start)
                and len(set(np.searchsorted(starts, [last.start, piece.start], "right"))) == 1
            ):
                piece = range(phrases.pop().start, piece.stop)
            phrases.append(piece)
        return phrases

    def against(self) -> Queries[Against]:
        """A word's effect is what the text gains without it. A longer piece's is what it adds to an empty text."""
        kept, found = self.mask(self.kept), Against()
        support, least = self.first_support, _CLEARLY_AGAINST if self._tracer else _SAME
        pieces = [
            one for one in sorted(support, key=support.__getitem__) if support[one] < -least and not kept[one].any()
        ]
        with suppress(OutOfCalls):
            for piece in pieces[:_AGAINST]:
                if len(self.blocks) == self.row.count and self.row.masker.units.noun == "word":
                    without = yield from self.row.outcome(~self.mask([piece]), DELETED)
                    gain, effect = np.subtract(self.row.own, without)
                else:
                    (piece,) = self._joined((yield from self._without_idle_words([piece])), across_gaps=True)[:1]
                    gain, effect = np.subtract((yield from self.outcome([piece])), self.empty)
                if gain < 0 and not self._same(self.empty[1] + effect, self.empty[1]):
                    found.append((np.asarray(piece), float(effect)))
        return sorted(found, key=lambda one: -abs(one[1]))


class TextReasoner(UnitReasoner):
    """An entry is a whole piece: a word, a phrase or a sentence."""

    def reasons(self, row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None) -> Queries[Reasons]:
        search, limit = SpanSearch(row, keep), row.limit
        row.limit -= calls_for_checks(row)
        yield from search.run(proposal)
        others = yield from search.against()
        row.limit = limit
        found = yield from reasons_by_fills(row, list(map(np.asarray, search.kept)), DELETED, others, goal)
        found.facts["flipped_by"] = None
        with suppress(OutOfCalls):
            if (found.facts["deleted"] or {}).get("flips"):
                found.facts["flipped_by"] = "deleting the evidence"
            elif found.facts["holds_empty"] and others:
                margin, _ = yield from row.outcome(mask_of(row, (piece for piece, _ in others)), DELETED)
                found.facts["flipped_by"] = "keeping only what is against" if margin <= 0 else None
        return found

    def listed(self, oracle: Oracle, pieces: list[list[np.ndarray]], effects: list[np.ndarray]) -> Explanation:
        masker = oracle.masker
        assert isinstance(masker, TextMasker)
        listed = super().listed(oracle, [[piece[:1] for piece in some] for some in pieces], effects)
        extents = np.array([len(piece) for some in pieces for piece in some], np.intp)
        spans = listed.evidence["span"].copy()
        spans[:, 1] = masker.inputs.describe(listed.owners, listed.positions + extents - 1)["span"][:, 1]
        written = [masker.texts[row][start:end] for row, (start, end) in zip(listed.owners, spans, strict=True)]
        return replace(listed, evidence={**listed.evidence, "unit": objects(written), "span": spans}, extents=extents)
