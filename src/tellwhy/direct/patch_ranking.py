"""Ranking an image's patches by how much they support a decision: by gradients, or by calls from coarse to fine."""

from contextlib import suppress
from itertools import cycle, product

import numpy as np
import scipy

from tellwhy.adapters.caller import TRACE_CALLS
from tellwhy.direct.oracle import OutOfCalls, Queries, Row
from tellwhy.direct.scores import is_graded, is_saturated
from tellwhy.direct.search import FLIPS_WEIGHT, scaled
from tellwhy.modalities.image.masker import ImageMasker

MOST_REGIONS = 3
_SMOOTHING = 0.6
"""In patches."""
_FIRST_SHARE, _SHRINK, _GROW = 0.3, 0.72, 1.1
_SIZING_CALLS = 10
"""What the ranking leaves for finding the size, at least."""
_SHARE_OF_CALLS = 0.55
_BLOCKS_A_SIDE, _SPLIT = 4, (6, 4)
"""The first blocks that calls weigh; and how many of the best are split in four, at each finer scale."""


def regions_of(mask: np.ndarray, grid: tuple[int, int]) -> list[np.ndarray]:
    """The patches of each region. Those that share a side are connected."""
    labels, count = scipy.ndimage.label(mask.reshape(grid))
    return [np.flatnonzero(labels.ravel() == label) for label in range(1, count + 1)]


def corners_of(mask: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """The patches whose removal makes no outline longer."""
    neighbours = scipy.ndimage.convolve(
        mask.reshape(grid).astype(int), [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="constant"
    )
    return mask & (neighbours.ravel() <= 2)


class Ranking:
    """``scores`` are always usable, so that any step may stop at the limit of calls.

    Args:
        neutral: The fills under which the decision must hold.
        guides: Background rows that get another decision.
        fill: The one of those by which calls weigh blocks.
        safety: The margin from which a decision holds safely on the smallest evidence.
    """

    def __init__(self, row: Row, neutral: np.ndarray, guides: np.ndarray, fill: int, safety: float) -> None:
        masker = row.masker
        assert isinstance(masker, ImageMasker)
        self.row, self.neutral, self.guides, self.fill, self.safety = row, neutral, guides, fill, safety
        self.masker = masker
        self.grid, self.visible, self.scores = masker.units.grid, masker.visible(row.number), np.zeros(row.count)
        self.size = max(1, int(_FIRST_SHARE * self.visible.sum()))
        """About how many patches the decision needs."""
        self.leads: dict[int, float] = {}
        """By how much the last step under each fill held."""
        self.is_traced = False
        self._places = np.indices(self.grid).reshape(2, -1)

    def heat(self) -> np.ndarray:
        return scaled(self._smoothed(self.scores).clip(0) * self.visible).astype(np.float32)

    def needed_margin(self, mask: np.ndarray) -> float:
        """The less is hidden, the less another fill can change."""
        return self.safety * (1 - (mask & self.visible).sum() / self.visible.sum()) ** 3

    def _smoothed(self, values: np.ndarray) -> np.ndarray:
        return scipy.ndimage.gaussian_filter(values.reshape(self.grid), _SMOOTHING * max(self.grid) / 16).ravel()

    def best(self, size: int, scores: np.ndarray | None = None) -> np.ndarray:
        """So many of the best patches, in a few regions. Specks give way to the neighbours of the strongest regions."""
        # Among equals, those in the middle come first, so that they lie together.
        off_centre = np.square(self._places - (np.array(self.grid)[:, None] - 1) / 2).sum(0)
        scores = self.scores if scores is None else scores
        order = np.lexsort([off_centre, -self._smoothed(scores), -scores, ~self.visible])
        places, size = order.argsort(), min(size, int(self.visible.sum()))
        regions = sorted(regions_of(places < size, self.grid), key=lambda units: (places[units] - size).sum())
        mask = np.zeros(len(places), bool)
        for number, units in enumerate(regions[:MOST_REGIONS]):
            mask[units] = not number or len(units) >= size // 8
        while (missing := size - mask.sum()) > 0:
            beside = scipy.ndimage.binary_dilation(mask.reshape(self.grid)).ravel() & self.visible & ~mask
            mask[order[(beside if beside.any() else ~mask)[order]][: -(-missing // 4)]] = True
        return mask

    def rank(self, least: int, thorough: bool) -> Queries[None]:
        """``least`` is the smallest size that is worth tuning for."""
        row, limit = self.row, self.row.limit
        row.limit -= int((1 - _SHARE_OF_CALLS) * row.left) if thorough else min(_SIZING_CALLS, row.left // 2)
        try:
            if not (yield from self._follow_gradients(least, thorough)):
                yield from self._weigh_blocks()
        finally:
            row.limit = limit

    def activation_map(self) -> np.ndarray:
        """Where a network's last layer supports the decision in the whole image. Zeros where that is not known."""
        tracer = self.masker.tracer(of_layers=True)
        values = None if tracer is None else self.row.trace(tracer, np.ones(self.row.count, bool), self.fill)
        return np.zeros(self.row.count) if values is None else scaled(np.nan_to_num(values))

    def _follow_gradients(self, least: int, thorough: bool) -> Queries[bool]:
        """Each step keeps the best patches, adds that input's map to the scores, and then tries fewer if it held."""
        row, tracer = self.row, self.row.masker.tracer()
        whole = None if tracer is None else row.trace(tracer, np.ones(row.count, bool), self.fill)
        if tracer is None or whole is None or not np.nan_to_num(whole[self.visible]).any():
            return False
        self.is_traced, self.visible = True, self.visible & np.isfinite(whole)
        self.scores = scaled(self._smoothed(np.nan_to_num(whole)))
        if thorough and not whole[self.visible].all():
            yield from self._find_crop()
        others = row.masker.other_rows(row.number)
        for step, fill in enumerate(cycle(self.neutral.tolist())):
            mask = self.best(self.size)
            inputs = [(mask, fill), (~mask, fill)][: 1 + thorough]
            if len(self.guides):
                guide = int(self.guides[step % len(self.guides)] if step % 2 else row.rng.choice(others))
                inputs += [(mask, guide), (~mask, guide)]
            if row.left < TRACE_CALLS * len(inputs):
                break
            for shown, hidden_by in inputs:
                if (values := row.trace(tracer, shown, hidden_by)) is None:
                    return True
                self.scores = self.scores + scaled(self._smoothed(np.nan_to_num(values)))
            self.leads[fill] = lead = (yield from row.outcome(mask, fill))[0] - self.needed_margin(mask)
            size = int(self.size * _SHRINK) if lead > 0 else int(np.ceil(self.size * _GROW))
            self.size = int(np.clip(size, min(least, self.size), max(1, self.visible.sum() // 2)))
        return True

    def _weigh_blocks(self) -> Queries[None]:
        """Each block is weighed twice: by what it adds to the best so far, and by what the rest loses without it."""
        is_short = self.row.left < 2 * _BLOCKS_A_SIDE**2  # Then it follows only the best of four blocks.
        across, splits = (2, (1, 1)) if is_short else (_BLOCKS_A_SIDE, _SPLIT)
        sides, context = -(-np.array(self.grid) // across)[:, None], np.zeros(self.row.count, bool)
        cells = self._places // sides
        halves = [np.isin(cells - [[down], [across]], (0, 1)).all(0) for down, across in product(range(3), repeat=2)]
        blocks = self._blocks(sides, self.visible)
        outputs = yield from self._weigh(blocks, context)
        with suppress(OutOfCalls):
            if is_graded(outputs) and not is_short:
                yield from self._find_crop()
            if max(self.grid) >= 2 * _BLOCKS_A_SIDE and not is_short:
                yield from self._weigh(np.array(halves) & self.visible, context, weight=0.25)
        for level in range(int(sides.max() - 1).bit_length()):
            means = blocks @ self.scores / blocks.sum(1)
            context = blocks[np.argsort(-means, kind="stable")[: splits[min(level, 1)]]].any(0) & self.visible
            if not len(blocks := self._blocks(sides := -(-sides // 2), context)):
                return
            yield from self._weigh(blocks, context)

    def _blocks(self, sides: np.ndarray, among: np.ndarray) -> np.ndarray:
        labels = np.ravel_multi_index(tuple(self._places // sides), self.grid)
        return (labels == np.unique(labels[among])[:, None]) & among

    def _weigh(self, blocks: np.ndarray, context: np.ndarray, weight: float = 1) -> Queries[np.ndarray]:
        """Add to the blocks' scores. With few calls, the first weighing alone is done. Gives the outputs seen."""
        row, sign, outputs = self.row, -1 if context.any() else 1, list[float]()
        masks, gains = np.vstack([context, context ^ blocks]), np.zeros(len(blocks))
        for shown, share in (masks, sign), (~masks, -sign * FLIPS_WEIGHT):
            if row.left < len(masks) and gains.any():
                break
            margins, output = (part[:, 0] for part in (yield from row.ask(shown, np.array([self.fill]))))
            gains, outputs = gains + share * scaled(margins[1:] - margins[0]), [*outputs, *output]
        self.scores = self.scores + weight * scaled(gains @ blocks / blocks.sum(0).clip(1))
        return np.array(outputs)

    def _find_crop(self) -> Queries[None]:
        """A function may crop the image itself. From each side, bisect for the lines whose hiding changes nothing."""
        if is_saturated(own := self.row.own[1]):
            return
        for lines in *self._places, *(np.array(self.grid)[:, None] - 1 - self._places):
            unread, read, depth = 0, int(lines.max()) + 1, 1
            while unread + 1 < read:
                _, output = yield from self.row.outcome(lines >= depth, self.fill)
                unread, read = (depth, read) if np.isclose(output, own, 1e-6, 1e-7) else (unread, depth)
                depth = (unread + read) // 2
            if (self.visible & (lines >= unread)).any():
                self.visible = self.visible & (lines >= unread)
