"""Labels as they are published: findings joined by |, blanks and -1 with a meaning, and a row for each annotator."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data.readers import with_column
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import Cells, column_named, counted, fold, keys, listed, objects, quoted
from tellwhy.options import DataOptions

POSITIVE = {"yes", "y", "true", "t", "positive", "pos", "+", "present", "abnormal", "ja", "oui", "sí", "si"}
NEGATIVE = {"no", "n", "false", "negative", "neg", "-", "absent", "nein", "non"}
NEGATIVE |= {"other", "normal", "no finding", "none", "healthy", "control", "benign"}


def key_of(label: str) -> str:
    """Labels are one if they differ only in case, spaces or a full stop at the end."""
    folded = fold(label)
    return folded[:-1].rstrip() if folded.endswith(".") and folded[:-1].strip(". ") else folded


def parts_of(key: str) -> set[str]:
    """A label, and each of the findings that it joins with |."""
    return {key, *(key_of(part) for part in key.split("|"))}


UNCERTAIN = "-1"
_YES, _NO = POSITIVE | {"1"}, NEGATIVE | {"0"}
_LEAST_ROWS = 10
"""The fewest rows that a finding needs to be a target."""


def _counted(source: Source, column: str, options: DataOptions) -> Counter[str]:
    """The rows of each label, as it is spelt."""
    cells = keys(source, str(column_named(source, column).name), options.dialect())
    return Counter(cells[pd.notna(cells)].tolist())


def _is_yes_or_no(labels: Counter[str]) -> bool:
    return {key_of(label) for label in labels} <= _YES | _NO


def _no_finding(labels: Counter[str]) -> set[str]:
    """The keys that mean that nothing was found. Among findings that are numbered, 0 is one like the others."""
    found = {key_of(part) for label in labels for part in label.split("|")}
    is_numbered = any(key.isdigit() for key in found - {"0", "1"})
    is_joined = any("0" in parts_of(key_of(label)) for label in labels if "|" in label)
    return NEGATIVE if is_numbered or is_joined else _NO


def findings_in(source: Source, column: str, options: DataOptions) -> list[str]:
    """Those that a column joins with |, or that were gathered into it. None where it holds one label for each row."""
    if not options.gathers and not any("|" in str(cell) for cell in Cells.of(column_named(source, column)).items):
        return []
    labels, rows, spelt = _counted(source, column, options), Counter[str](), dict[str, str]()
    for label, count in labels.most_common():
        parts = {key_of(part): part.strip() for part in label.split("|") if part.strip()}
        rows.update(dict.fromkeys(parts, count))
        spelt = parts | spelt
    alone = {key_of(label) for label in labels}
    joined = {part for key in alone if "|" in key for part in parts_of(key) - {key}} & alone
    if (len(joined) < 2 and not options.gathers) or _is_yes_or_no(labels):
        return []
    found = sorted(rows.keys() - _no_finding(labels))
    if rare := [spelt[key] for key in found if rows[key] < _LEAST_ROWS]:
        source.warn(
            f"In {quoted(column)}, findings in under {_LEAST_ROWS} rows are not used as targets: {listed(rare, 20)}."
        )
    if not (common := [spelt[key] for key in found if rows[key] >= _LEAST_ROWS]):
        raise InputError(
            f"No finding in {quoted(column)} has {_LEAST_ROWS} rows. Choose one with {Option('positive')}."
        )
    source.notice(f"{quoted(column)} lists findings, and each is a target. For one alone, give {Option('positive')}.")
    return common


def check_uncertain(source: Source, column: str, options: DataOptions) -> None:
    """CheXpert writes -1 for "uncertain", among 1, 0 and blanks. With image files, the user must say what it means."""
    if options.uncertain or options.negative is not None or options.task == "regression":
        return
    labels = _counted(source, column, options)
    has_blanks = labels.total() < len(source)
    if not {UNCERTAIN, "1"} <= labels.keys() <= {UNCERTAIN, "0", "1"} or not ("0" in labels or has_blanks):
        return
    message = (
        f"{quoted(column)} has -1 in {counted(labels[UNCERTAIN], 'row')}. If that means uncertain, as in CheXpert, "
        f"say how to count it: {Option('uncertain', 'unknown')}, negative or positive. If it is a class like the "
        f"others, give {Option('uncertain', 'class')}."
    )
    if options.image:
        raise InputError(message)
    source.warn(message)


def meanings_of(source: Source, column: str, options: DataOptions) -> dict[str, str]:
    """The label that a blank, and -1, stand for, where the user has said. An empty one is unknown."""
    said = {"": options.blank, UNCERTAIN: None if options.uncertain == "class" else options.uncertain}
    if not (said := {cell: meaning for cell, meaning in said.items() if meaning}) or set(said.values()) == {"unknown"}:
        return dict.fromkeys(said, "")
    labels = [label for label in _counted(source, column, options) if label not in said]
    no = options.negative or next((label for label in labels if key_of(label) in _NO), None)
    others = [label for label in labels if label != no] or ["1"]
    if (yes := options.positive) is None and len({key_of(label) for label in others}) > 1:
        raise InputError(
            f"{Option('blank')} and {Option('uncertain')} need two classes, and {quoted(column)} has "
            f"{listed(labels)}. Give {Option('positive')}."
        )
    yes = yes or others[0]
    sides = {"positive": yes, "negative": no or ("0" if yes == "1" else f"not {yes}"), "unknown": ""}
    return {cell: sides[meaning] for cell, meaning in said.items()}


def recoded(source: Source, column: str, meanings: Mapping[str, str], missing: list[str]) -> Source:
    if not meanings:
        return source
    cells = Cells.of(named := column_named(source, column))
    own = dict(zip(cells.spellings, cells.items, strict=True))
    own |= {label: float(label) for label in "01" if named.dtype.kind == "f"}
    stands_for = (
        meanings.get("" if blank else text) for text, blank in zip(cells.spellings, cells.blank(missing), strict=True)
    )
    items = [item if new is None else own.get(new, new) for item, new in zip(cells.items, stands_for, strict=True)]
    return with_column(source, str(named.name), objects(items)[cells.codes])


def gathered(source: Source, options: DataOptions) -> Source:
    """One row for each file, in the order in which they first come. Its other columns are its first row's."""
    if not options.gathers:
        return source
    if (files := options.image or options.signal) is None:
        raise InputError(
            f"{Option('gather')} and {Option('rater')} join the rows that name one file. Name its column with "
            f"{Option('image')}."
        )
    file = pd.factorize(keys(source, files), use_na_sentinel=False)[0]
    first = np.unique(file, return_index=True)[1]
    for name in filter(None, [options.split, options.group, options.time, options.weight]):
        cells = keys(source, name) if source.has(name) else file
        if len(odd := np.flatnonzero(cells != cells[first][file])):
            raise InputError(
                f"{source.where(odd[0])}: {name!r} differs from an earlier row of the same file. Make them agree."
            )
    raters = None if options.rater is None else keys(source, options.rater)
    if raters is not None and len(blank := np.flatnonzero(pd.isna(raters))):
        raise InputError(
            f"{source.where(blank[0])}: {options.rater!r} is blank. Name the annotator, or use {Option('gather')}."
        )
    result = source.take(first)
    for name in filter(source.has, options.target):
        result = with_column(result, name, _voted(source, name, file, raters, options).reindex(range(len(first))))
    rule = "any of its rows gives" if raters is None else "more than half of its annotators give"
    notice(f"Merged {len(source):,} rows into {len(first):,}, one for each file. Each has the findings that {rule}.")
    return result


def _voted(source: Source, column: str, file: np.ndarray, raters: np.ndarray | None, options: DataOptions) -> pd.Series:
    """By file: its findings joined by |, or for a column of yes and no, one of those."""
    source = recoded(source, column, meanings_of(source, column, options), options.dialect().missing)
    labels = _counted(source, column, options)
    if UNCERTAIN in labels and _is_yes_or_no(labels - Counter({UNCERTAIN: labels[UNCERTAIN]})):
        raise InputError(
            f"{quoted(column)} holds -1, which cannot be voted on. Say what it means with {Option('uncertain')}."
        )
    nothing = _no_finding(labels)
    none = next((label for label in labels if key_of(label) in nothing), "0" if _is_yes_or_no(labels) else "No finding")
    cells = pd.Series(keys(source, column, options.dialect()), dtype=object).str.split("|")
    votes = pd.DataFrame({"file": file, "rater": "" if raters is None else raters, "label": cells}).dropna()
    votes = votes.explode("label")
    votes["key"] = votes["label"].map(key_of)
    votes = votes.drop_duplicates(["file", "rater", "key"])
    votes["raters"] = votes.groupby("file")["rater"].transform("nunique")
    found = votes[
        ~votes["key"].isin(nothing) & (2 * votes.groupby(["file", "key"])["key"].transform("size") > votes["raters"])
    ]
    joined = found.drop_duplicates(["file", "key"]).sort_values("key").groupby("file")["label"].agg("|".join)
    return joined.astype(object).reindex(votes["file"].unique(), fill_value=none)


def warn_of_ungathered(source: Source, options: DataOptions) -> None:
    files, targets = options.image or options.signal, list(filter(source.has, options.target))
    if files and targets and pd.api.types.is_string_dtype(source.column(files)):
        distinct = source.frame[[files, *targets]].drop_duplicates()[files]
        if count := distinct[distinct.duplicated()].nunique():
            warn(
                f"{count:,} files are named by rows with different labels, and each row is taken as an example. If "
                f"there is a row for each finding or annotator, give {Option('gather')}, or name the annotators' "
                f"column with {Option('rater')}."
            )
