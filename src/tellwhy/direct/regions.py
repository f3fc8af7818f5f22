"""An image's evidence: a few connected regions, as small as still keeps the decision under neutral fills.

The patches are ranked first (``patch_ranking.py``), and then the fewest of the best are kept. With calls to spare, the
evidence also grows a little, towards holding against other images and flipping the decision, and is then trimmed.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tellwhy.core import Amount, Explanation
from tellwhy.core.budget import ladder
from tellwhy.data.tables.cells import objects
from tellwhy.direct.effects import against, mask_of
from tellwhy.direct.oracle import Oracle, OutOfCalls, Queries, Row
from tellwhy.direct.patch_ranking import MOST_REGIONS, Ranking, corners_of, regions_of
from tellwhy.direct.reasoner import UnitReasoner
from tellwhy.direct.reasons import Against, Reasons, calls_for_checks, reasons_by_fills
from tellwhy.direct.records import rounded
from tellwhy.direct.search import NO_GAIN, SURE_ENOUGH, limits_of, objective_of, scaled

_THOROUGH = 120
"""Calls, from which a search can afford other images, flipping and trimming."""
_COMPARED = 4
"""Other images under which whole sets are compared."""
_SAFETY, _MOST_SAFETY = 0.25, 2.5
"""The margin that the smallest evidence must have in the search: a share of what the whole image has over an empty
one, and at most so many log-odds."""
_LARGE = 1 / 2
"""Of the image."""
_AGAINST_CALLS = 6
_MAP_WEIGHTS, _MAP_COST = (2.0, 0.6), 0.1
"""The weights that a class activation map is tried with, and how much of the objective it may cost."""
_REGION_GAIN = 0.03
"""What a second or third region must add to the objective."""


class RegionSearch:
    """``kept`` is always usable, so that any step may stop at the limit of calls."""

    def __init__(self, row: Row, keep: Amount | None) -> None:
        self.row, self.thorough = row, row.limit >= _THOROUGH
        self.most, self.within = limits_of(row, keep)
        self.kept, self.neutral = np.zeros(row.count, bool), row.masker.fill_numbers(checking=False)

    def run(self, proposal: np.ndarray | None) -> Queries[None]:
        yield from self._survey()
        self.ranking = ranking = Ranking(self.row, self.neutral, self.guides, self.fill, self.safety)
        with suppress(OutOfCalls):
            yield from ranking.rank(max(1, self.within // (2 - self.thorough)), self.thorough)
            if self.thorough and ranking.is_traced:
                yield from self._lean_on_activations()
        self.kept = ranking.best(min(ranking.size, self.most))
        with suppress(OutOfCalls):
            if proposal is not None and proposal.sum() <= self.most and (yield from self._holds(proposal)):
                self.kept = proposal
            else:
                yield from self._smallest()
                if self.thorough:
                    yield from self._grow_towards_flipping()
            if self.thorough:
                yield from self._drop_regions()
                yield from self._trim()

    def _survey(self) -> Queries[None]:
        """What the model says of empty images. Other images that get another decision become guides."""
        row, own = self.row, self.row.own[0]
        others = row.rng.permutation(row.masker.other_rows(row.number))[: row.masker.effort.search * self.thorough]
        tried = self.neutral if self.thorough else self.neutral[:1]
        empty, theirs = np.split((yield from row.ask(self.kept, np.append(tried, others))).margin[0], [len(tried)])
        self.neutral[: len(tried)], self.guides = tried[np.argsort(empty, kind="stable")], others[theirs <= 0]
        self.holds_empty = bool(np.median(empty) > 0)
        if self.holds_empty and (suspicious := int((empty <= 0).sum())):  # The model sees something in such a fill.
            self.neutral, empty = self.neutral[suspicious:], np.sort(empty)[suspicious:]
        self.fill = int(self.guides[0] if self.holds_empty and len(self.guides) else self.neutral[0])
        """The one under which the image makes the most difference."""
        self.scale = max(abs(own - np.append(empty, theirs).min()) / 2, abs(own) / 4, 1e-9)
        ceiling = own / 2 if row.oracle.caller.format.regression else _MOST_SAFETY
        self.safety = 0.0 if self.holds_empty else float(np.clip(_SAFETY * (own - empty.min()), 0, max(0, ceiling)))

    def _lean_on_activations(self) -> Queries[None]:
        """Gradients under fills also reward the edges that hiding makes, which scatters the best patches. What the
        network responds to in the image itself is preferred, where that does nearly as well.
        """
        ranking, size = self.ranking, max(self.ranking.size, self.within)
        activations, by_gradients = ranking.activation_map(), scaled(ranking.scores)
        enough = min(SURE_ENOUGH, (yield from self._objective(ranking.best(size), self._compared)) - _MAP_COST)
        for weight in _MAP_WEIGHTS:
            scores = by_gradients + weight * activations
            if (yield from self._objective(ranking.best(size, scores), self._compared)) >= enough:
                ranking.scores = scores
                return

    @property
    def _least(self) -> int:
        """A network's evidence of a patch or two hangs on the fill around it. Less is kept only where that changes
        nothing at all.
        """
        tenth = min(self.within, self.most, int(self.ranking.visible.sum()) // 10)
        return self.ranking.is_traced * tenth // (4 if self.thorough else 2)

    def _holds(self, mask: np.ndarray) -> Queries[bool]:
        """Safely, under every neutral fill. One under which it fails is tried first from then on.

        Large evidence may fail under one that the others outweigh. A near tie would otherwise need the whole image.
        """
        leads, allowed = [], mask.sum() > _LARGE * self.ranking.visible.sum()
        for fill in self.neutral.tolist():
            leads.append((yield from self.row.outcome(mask, fill))[0] - self.ranking.needed_margin(mask))
            if sum(lead <= 0 for lead in leads) > allowed:
                break
        self.neutral = np.append(self.neutral[np.argsort(leads, kind="stable")], self.neutral[len(leads) :])
        return sum(lead <= 0 for lead in leads) <= allowed and sum(leads) > 0

    def _smallest(self) -> Queries[None]:
        """It steps ever further from the ranking's own size, and then bisects."""
        ranking, largest = self.ranking, min(self.most, int(self.ranking.visible.sum()))
        if self.row.own[0] <= 0:  # For a class that the whole image does not get, more is not surer.
            largest = min(largest, max(self.within, largest // 3))
        sizes = [size for size in ladder(largest) if size >= min(self._least, largest)]
        if self.holds_empty and (self.thorough or not ranking.is_traced):
            sizes.insert(0, 0)
        self.neutral = np.array(sorted(self.neutral, key=lambda fill: ranking.leads.get(fill, 0)))
        failed, passed, step = -1, len(sizes), 2
        at = min(int(np.searchsorted(sizes, ranking.size)), passed - 1)
        while failed + 1 < passed:
            if passed == len(sizes):  # Until one passes, the best guess is the next.
                self.kept = ranking.best(sizes[at])
            if (yield from self._holds(mask := ranking.best(sizes[at]))):
                self.kept, passed, at = mask, at, max(at - step, (failed + at) // 2)
            else:
                failed, at = at, min(at + step, passed - 1) if passed == len(sizes) else (at + passed) // 2
            step += 1

    def _objective(self, mask: np.ndarray, fills: np.ndarray) -> Queries[float]:
        margins = (yield from self.row.ask(np.stack([mask, ~mask]), fills)).margin
        return float(objective_of(margins, self.scale))

    @property
    def _compared(self) -> np.ndarray:
        return np.append(self.neutral, self.guides[:_COMPARED])

    def _grow_towards_flipping(self) -> Queries[None]:
        sizes = sorted({-(-self.within // part) for part in (1, 2, 4, 8, 32)})
        if not (larger := [size for size in sizes if size > self.kept.sum()]):
            return
        best = yield from self._objective(self.kept, self._compared)
        for mask in map(self.ranking.best, larger):
            if best >= SURE_ENOUGH:
                return
            objective = yield from self._objective(mask, self._compared)
            if objective > best + NO_GAIN and (yield from self._decides(mask)) and (yield from self._holds(mask)):
                self.kept, best = mask, objective

    def _decides(self, mask: np.ndarray) -> Queries[bool]:
        """Where an empty image will do, a higher margin may only show where a fill happens to look suspicious."""
        if not self.holds_empty or ((yield from self.row.ask(~mask, self.neutral)).margin <= 0).any():
            return True
        guides = self.guides[:_COMPARED]
        return bool(len(guides) and ((yield from self.row.ask(mask, guides)).margin > 0).all())

    def _drop_regions(self) -> Queries[None]:
        """Those that add next to nothing to the strongest."""
        regions = sorted(regions_of(self.kept, self.ranking.grid), key=lambda units: self.ranking.scores[units].sum())
        for units in regions[:-1]:
            mask = self.kept & ~mask_of(self.row, [units])
            before = yield from self._objective(self.kept, self._compared)
            is_as_good = (yield from self._objective(mask, self._compared)) >= before - _REGION_GAIN
            if mask.sum() >= self._least and is_as_good and (yield from self._holds(mask)):
                self.kept = mask

    def _trim(self) -> Queries[None]:
        """The weakest corners go first, several at a time while that works. Large evidence need only decide alike."""
        ranking, tested, step = self.ranking, np.zeros_like(self.kept), max(1, int(self.kept.sum()) // 8)
        while len(units := np.flatnonzero(corners_of(self.kept, ranking.grid) & ~tested)):
            weakest = units[np.argsort(ranking.scores[units], kind="stable")[:step]]
            mask = self.kept & ~np.isin(np.arange(len(tested)), weakest)
            regions = [len(regions_of(one, ranking.grid)) for one in (mask, self.kept)]
            if regions[0] <= max(MOST_REGIONS, regions[1]) and (yield from self._as_good(mask)):
                self.kept, step = mask, step * 2
            else:
                tested[weakest], step = len(weakest) == 1, max(1, len(weakest) // 2)

    def _as_good(self, mask: np.ndarray) -> Queries[bool]:
        if mask.sum() < self._least:
            return (yield from self._changes_nothing(mask))
        if self.kept.sum() <= self.within:
            for fills in np.array([self.fill]), self._compared:
                before = yield from self._objective(self.kept, fills)
                if (yield from self._objective(mask, fills)) < min(before - NO_GAIN, SURE_ENOUGH):
                    return False
            if not (yield from self._holds(self.kept)):
                return True
        else:
            before, after = (yield from self.row.ask(np.stack([~self.kept, ~mask]), self.neutral)).margin <= 0
            if after.sum() < before.sum():
                return False
        return (yield from self._holds(mask)) or (yield from self._changes_nothing(mask))

    def _changes_nothing(self, mask: np.ndarray) -> Queries[bool]:
        """Larger evidence needs a smaller margin, which is no reason to keep patches that the model ignores."""
        for fill in self.neutral.tolist():
            before, after = (yield from self.row.ask(np.stack([self.kept, mask]), np.array([fill]))).margin[:, 0]
            if before <= 0 or not np.isclose(before, after, 1e-6, 0):
                return False
        return True


class ImageReasoner(UnitReasoner):
    """Effects are those of whole regions, whose patches share them equally."""

    def reasons(self, row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None) -> Queries[Reasons]:
        search, limit = RegionSearch(row, keep), row.limit
        row.limit -= calls_for_checks(row) + search.thorough * (_AGAINST_CALLS + len(row.masker.for_checks))
        yield from search.run(proposal)
        row.limit, ranking, fill = limit, search.ranking, int(search.neutral[0] if search.fill >= 0 else search.fill)
        others: Against = []
        if search.thorough:
            others = yield from against(row, search.kept, ranking.scores, np.array([fill]), _AGAINST_CALLS)
        pieces = [
            units[np.argsort(-ranking.scores[units], kind="stable")] for units in regions_of(search.kept, ranking.grid)
        ]
        return (yield from reasons_by_fills(row, pieces, fill, others, goal))._replace(heat=ranking.heat())

    def listed(self, oracle: Oracle, pieces: list[list[np.ndarray]], effects: list[np.ndarray]) -> Explanation:
        sizes = [np.array(list(map(len, some)), np.intp) for some in pieces]
        patches = [[piece[[at]] for piece in some for at in range(len(piece))] for some in pieces]
        return super().listed(
            oracle, patches, [(one / size).repeat(size) for one, size in zip(effects, sizes, strict=True)]
        )

    def with_evidence(self, oracle: Oracle, found: list[Reasons]) -> Explanation:
        listed, regions, numbers = super().with_evidence(oracle, found), [], []
        for row, one in enumerate(found):
            boxes = listed.evidence["box"][slice(*listed.offsets[row : row + 2])]
            owners = np.repeat(np.arange(len(one.pieces)), list(map(len, one.pieces))).astype(np.intp)
            pixels = int(listed.inputs.sizes[row].prod())  # type: ignore[attr-defined]
            effects = rounded(one.effects, 4).tolist()
            regions.append([_region(at + 1, boxes[owners == at], pixels, effect) for at, effect in enumerate(effects)])
            numbers.append(owners + 1)
        return replace(
            listed,
            evidence={**listed.evidence, "region": np.concatenate(numbers)},
            columns={"regions": objects(regions)},
            heat=np.stack([one.heat for one in found if one.heat is not None]),
        )


def _region(number: int, boxes: np.ndarray, pixels: int, effect: float) -> dict[str, object]:
    start, end = boxes[:, :2].min(0), (boxes[:, :2] + boxes[:, 2:]).max(0)
    area = round(float(boxes[:, 2:].prod(1).sum() / pixels), 4)
    valued = {} if np.isnan(effect) else {"effect": effect}
    return {"region": number, "box": [*start.tolist(), *(end - start).tolist()], "area": area} | valued
