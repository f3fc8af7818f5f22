"""Which rows train, which validate, and which are held out. What is not given is drawn, stratified and by group."""

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, warn
from tellwhy.data.source import Source
from tellwhy.data.tables import keys

TRAIN, VAL, TEST = 0, 1, 2
NAMES = "train", "val", "test"
SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}


def read_split(source: Source, column: str) -> np.ndarray:
    cells = pd.Series(keys(source, column), dtype=object)
    parts = cells.str.lower().map(SPELLINGS)
    if len(wrong := np.flatnonzero(parts.isna())):
        fault = "is blank" if cells[wrong[0]] is None else f"is {cells[wrong[0]]!r}"
        raise InputError(f"{source.where(wrong[0])}: the split column {column!r} {fault}. Give train, val or test.")
    return parts.to_numpy(np.int8).copy()


def warn_of_unused_split(source: Source, roles: list[str]) -> None:
    for name, first in source.frame.iloc[0].items():
        if isinstance(first, str) and first.strip().lower() in SPELLINGS and name not in roles:
            values = {str(value).strip().lower() for value in source.frame[name].dropna().unique()}
            if len(values) > 1 and values <= SPELLINGS.keys():
                warn(
                    f"Column {name!r} marks training and held-out rows, but the rows are divided without it. Name it "
                    f"with {Option('split')}, or leave it out with {Option('ignore')}."
                )


def number_groups(names: np.ndarray | None, copies: np.ndarray) -> np.ndarray:
    """[N] group numbers. Rows that share a name, or a number in ``copies``, are one group. Blanks join nothing."""
    same = pd.factorize(copies)[0]
    if names is None:
        return same
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    named = pd.factorize(names)[0]
    known, size = named >= 0, len(same) + named.max() + 1
    links = coo_array((np.ones(known.sum()), (same[known], len(same) + named[known])), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][same])[0]


def strata_of(y: np.ndarray) -> np.ndarray:
    """[N] the class, or for a number its fifth of the range of rows. Rows with no label form one more stratum."""
    blank = np.isnan(y[:, 0])
    if y.shape[1] > 1:
        return np.where(blank, y.shape[1], np.nan_to_num(y).argmax(1))
    return np.where(blank, 5, np.searchsorted(np.nanquantile(y, [0.2, 0.4, 0.6, 0.8]), y[:, 0]))


def draw(among: np.ndarray, share: float, strata: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """About ``share`` of the rows ``among``, in whole groups. A group counts in its rarest stratum.

    Each stratum leaves at least one group behind.
    """
    if not len(among):
        return among
    rng = np.random.default_rng(seed)
    group, stratum = pd.factorize(groups[among])[0], strata[among]
    rarity = np.bincount(stratum).argsort(kind="stable").argsort()
    home = np.full(group.max() + 1, len(rarity))
    np.minimum.at(home, group, rarity[stratum])
    sizes, chosen = np.bincount(group), np.zeros(len(home), bool)
    for place in np.unique(home):
        members = rng.permutation(np.flatnonzero(home == place))
        middles = np.cumsum(sizes[members]) - sizes[members] / 2
        chosen[members[:-1]] = (middles <= share * sizes[members].sum())[:-1]
    return among[chosen[group]]


def latest(among: np.ndarray, share: float, times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """About the last ``share`` of ``among``. Equal times stay together, and a group goes where its last row does."""
    last = pd.Series(times[among]).groupby(groups[among]).transform("max").to_numpy()
    border = np.quantile(last, 1 - share, method="lower")
    later = last > border
    return among[later if later.any() or border == last.min() else last == border]


def validation_share(rows: int) -> float:
    """A fifth of a small set, falling to a tenth, and never more than 10,000 rows."""
    return min(max(0.1, min(0.2, 600 / max(rows, 1))), 10_000 / max(rows, 1))


def complete(
    parts: np.ndarray,
    part: int,
    share: float | None,
    strata: np.ndarray,
    groups: np.ndarray,
    times: np.ndarray | None,
    seed: int,
) -> np.ndarray:
    """Take ``part`` from the training rows, unless some rows are in it. The ``share`` for validation is known."""
    parts, train = parts.copy(), np.flatnonzero(parts == TRAIN)
    share = validation_share(len(train)) if share is None else share
    if share and len(train) and not (parts == part).any():
        taken = (
            draw(train, share, strata, groups, seed + part) if times is None else latest(train, share, times, groups)
        )
        parts[taken] = part
    return parts


def balanced(strata: np.ndarray, seed: int) -> np.ndarray:
    """Positions, in order, of equally many rows from each stratum."""
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    return np.sort(np.concatenate([rng.permutation(rows)[: min(map(len, members))] for rows in members]))
