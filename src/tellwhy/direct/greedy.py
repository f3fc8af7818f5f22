"""Growing evidence one unit at a time, for cheap models of few units whose effects depend on one another.

The aim is the precision of Ribeiro et al.'s anchors (2018). Candidates race on the perturbed inputs under which the
decision is nearest to being lost, since the others say little about what is missing.
"""

import numpy as np
import scipy

from tellwhy.direct.oracle import Queries
from tellwhy.direct.search import Search

_FIRST_BACKGROUND_ROWS = 48
"""The rest are asked about only once the decision nearly holds on these."""
_SURVEY_BACKGROUND_ROWS = 6
_CANDIDATES, _FINALISTS = 24, 4
_FIRST_ROUND = 8
"""Number of background rows in the first elimination round. The finalists get three times as many more."""
_USUAL_STEP = 500
_SOFTNESS = 0.3
"""As a share of the spread of margins."""
_NOTHING = 1e-6


class Greedy(Search):
    margins: np.ndarray = np.zeros(0)
    """Of the evidence so far, under the first of the background rows."""

    def survey(self) -> Queries[None]:
        row, eye = self.row, np.eye(self.row.count, dtype=bool)
        self.background_rows = self.background_rows[: max(4, row.left // 12)]
        first = self.background_rows[: min(_FIRST_BACKGROUND_ROWS, max(4, row.left // 24))]
        empty = yield from row.ask(self.kept, first)
        whole = yield from row.ask(~self.kept, first[:1])
        self.priority = np.zeros(row.count)
        self.margins, self.scale = empty.margin[0], max(float(np.append(empty.margin, whole.margin).std()), 1e-9)
        few = int(np.clip(row.left // (12 * row.count), 1, _SURVEY_BACKGROUND_ROWS))
        alone, without = (yield from row.ask(eye, first[:few])), (yield from row.ask(~eye, first[: (few + 1) // 2]))
        self.priority = (alone.margin - empty.margin[:, :few]).mean(1) + (whole.margin - without.margin).mean(1)
        self.estimates = (alone.output - empty.output[:, :few]).mean(1) + (whole.output - without.output).mean(1)

    def grow(self, aim: float) -> Queries[None]:
        while True:
            if self._share(self.margins) >= aim - 0.1:
                yield from self._widen()
            if self._share(self.margins) >= aim or self.kept.sum() >= self.most:
                break
            yield from self._add()
        if self._share(self.margins) < aim:
            yield from self._swap(aim)

    def adopt(self, kept: np.ndarray) -> Queries[None]:
        self.kept, self.margins = (
            kept,
            (yield from self.row.ask(kept, self.background_rows[: len(self.margins)])).margin[0],
        )

    def learn(self, background_rows: np.ndarray, margins: np.ndarray) -> float:
        self.background_rows = np.concatenate([self.background_rows[: len(self.margins)], background_rows])
        self.margins = np.concatenate([self.margins, margins])
        return self._share(self.margins)

    @staticmethod
    def _share(margins: np.ndarray) -> float:
        return np.count_nonzero(margins > 0) / len(margins)

    def _widen(self) -> Queries[None]:
        more = yield from self.row.ask(self.kept, self.background_rows[len(self.margins) :])
        self.margins = np.concatenate([self.margins, more.margin[0]])

    def _objective(self, margins: np.ndarray, last: bool) -> np.ndarray:
        """At the last step only crossing the line counts. Before it, so does every step towards the line."""
        x = margins / (_SOFTNESS * self.scale)
        return scipy.special.expit(2 * x) if last else -np.logaddexp(0, -x)

    def _hard(self, count: int) -> np.ndarray:
        """Places of background rows, spread evenly over those that fail or nearly do."""
        order = np.argsort(self.margins, kind="stable")
        near = max(min(count, len(order)), int((self.margins < _SOFTNESS * self.scale / 2).sum()))
        return order[((np.arange(min(count, near)) + 0.5) * near / min(count, near)).astype(int)]

    def _gains(self, units: np.ndarray, places: np.ndarray, last: bool) -> Queries[np.ndarray]:
        masks = self.kept | (units[:, None] == np.arange(self.row.count))
        after = (yield from self.row.ask(masks, self.background_rows[places])).margin
        return (self._objective(after, last) - self._objective(self.margins[places], last)).sum(1)

    def _add(self) -> Queries[None]:
        free, last = np.flatnonzero(~self.kept), self.kept.sum() + 1 >= self.most
        # Under a low limit the race shrinks, so that a few more steps still fit.
        effort = min(1, (self.row.left / min(4, self.most - self.kept.sum()) / _USUAL_STEP)) ** 0.5
        ranked, hard = (
            free[np.argsort(-self.priority[free], kind="stable")],
            self._hard(4 * max(1, int(effort * _FIRST_ROUND))),
        )
        first_round, units = (
            np.arange(len(hard)) % 4 == min(2, len(hard) - 1),
            ranked[: max(2, int(effort * _CANDIDATES))],
        )
        gains = yield from self._gains(units, hard[first_round], False)
        if gains.max() > _NOTHING:
            earlier = self.priority[units].clip(0)
            self.priority[units] = (2 * gains.clip(0) / gains.max() * (earlier.max() or 1) + earlier) / 3
            best = np.argsort(-self.priority[units], kind="stable")[: max(2, int(effort * _FINALISTS))]
            units, gains = units[best], gains[best]
            if effort > 0.3 and not first_round.all():
                gains = (0 if last else gains) + (yield from self._gains(units, hard[~first_round], last))
        else:
            units, hard = ranked, hard[:: max(1, 8 * len(ranked) * len(hard) // max(1, self.row.left))]
            gains = yield from self._gains(units, hard, False)
            if gains.max() <= _NOTHING:
                # No unit helps by itself. One that the whole row cannot do without will, along with others.
                without = yield from self.row.ask(
                    units[:, None] != np.arange(self.row.count), self.background_rows[hard]
                )
                gains = -without.margin.sum(1)
        yield from self.adopt(self.kept | (np.arange(self.row.count) == units[gains.argmax()]))

    def _swap(self, aim: float) -> Queries[None]:
        """At the ceiling, an early choice may be worth less than one that was passed over."""
        count = self.row.count
        for _ in range(2):
            kept, free = np.flatnonzero(self.kept), np.flatnonzero(~self.kept)
            if not len(free) or self._share(self.margins) >= aim:
                return
            yield from self._widen()
            free = free[np.argsort(-self.priority[free], kind="stable")[:5]]
            masks = (self.kept & (kept[:, None, None] != np.arange(count))) | (free[:, None] == np.arange(count))
            masks = masks.reshape(-1, count)
            margins = np.zeros((len(masks), 0))
            for end, survivors in (16, 6), (64, 2), (len(self.margins), 1):
                more = yield from self.row.ask(
                    masks, self.background_rows[margins.shape[1] : min(end, len(self.margins))]
                )
                margins = np.concatenate([margins, more.margin], 1)
                best = np.argsort(-self._objective(margins, True).sum(1), kind="stable")[:survivors]
                masks, margins = masks[best], margins[best]
            if self._objective(margins[0], True).sum() <= self._objective(self.margins, True).sum() + _NOTHING:
                return
            self.kept, self.margins = masks[0], margins[0]

    def prune(self, aim: float) -> Queries[None]:
        """A unit goes if the decision holds as often without it, or often enough."""
        tested = ~self.kept
        while (units := np.flatnonzero(self.kept & ~tested)).size:
            allowed = max(int((self.margins <= 0).sum()), int((1 - aim) * len(self.margins) + 1e-9))
            near = np.argsort(np.abs(self.margins), kind="stable")[:24]
            others = np.delete(np.arange(len(self.margins)), near)
            masks = self.kept & (units[:, None] != np.arange(self.row.count))
            first = (yield from self.row.ask(masks, self.background_rows[near])).margin
            losses = (first <= 0).sum(1) + np.count_nonzero(self.margins[others] <= 0)
            tested[units[losses > allowed]] = True
            for at in np.lexsort([-first.sum(1), losses])[: np.count_nonzero(losses <= allowed)]:
                tested[units[at]] = True
                margins = np.empty_like(self.margins)
                margins[near], margins[others] = (
                    first[at],
                    (yield from self.row.ask(masks[at], self.background_rows[others])).margin[0],
                )
                if np.count_nonzero(margins <= 0) <= allowed:
                    self.kept, self.margins = masks[at], margins
                    break
