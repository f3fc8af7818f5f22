"""Which cases are read, in which order, and where each method stands on the page."""

from typing import NamedTuple

import numpy as np


class Trial(NamedTuple):
    """One page that a reader sees."""

    case: int
    repeat: bool
    methods: list[int]
    """The method at each place on the page, from the left."""


def draw_cases(classes: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions of up to ``count`` rows. The classes take turns, and no group is used twice."""
    queues = [iter(rng.permutation(np.flatnonzero(classes == name))) for name in rng.permutation(np.unique(classes))]
    drawn: dict[int, int] = {}
    while queues and len(drawn) < count:
        queue = queues.pop(0)
        if (row := next((row for row in queue if groups[row] not in drawn), None)) is not None:
            drawn[groups[row]] = row
            queues.append(queue)
    return np.sort(np.array(list(drawn.values()), dtype=int))


def schedule(cases: int, methods: int, repeats: int, rng: np.random.Generator) -> list[Trial]:
    """One reader's pages. Over the first showings, a method stands in every place equally often, to within one.

    The layouts are rows of random Latin squares, shuffled together, so that one page says nothing of the next.
    A repeat comes at least a third of the cases later, where there is room, with every method in a new place.
    """
    turns = np.add.outer(np.arange(methods), np.arange(methods)) % methods
    squares = [rng.permutation(methods)[turns][:, rng.permutation(methods)] for _ in range(-(-cases // methods))]
    layouts = rng.permutation(np.concatenate(squares)[:cases])
    order = rng.permutation(cases)
    timed = [(float(at), Trial(int(order[at]), False, layouts[at].tolist())) for at in range(cases)]
    for at in rng.choice(max(repeats, cases // 2), repeats, replace=False):
        earliest = at + cases / 3 + 1
        moved = np.roll(layouts[at], rng.integers(1, methods))
        timed.append((rng.uniform(earliest, max(earliest, cases)), Trial(int(order[at]), True, moved.tolist())))
    return [trial for _, trial in sorted(timed)]


def random_control(kept: list[np.ndarray], units: int, rng: np.random.Generator) -> np.ndarray:
    """Random units of one case, as many as the methods' median there."""
    return np.sort(rng.choice(units, round(float(np.median([len(one) for one in kept]))), replace=False))
