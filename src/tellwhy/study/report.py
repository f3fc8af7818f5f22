"""A study's results: the figures as JSON, the raw answers as CSV, and a page."""

import csv
import io
import json
import os
import sqlite3
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from tellwhy.core import PathLike, check_output, spreadsheet_safe, warn
from tellwhy.core.files import write_together
from tellwhy.reports.render import page, render
from tellwhy.study import statistics, store
from tellwhy.study.audited import read_audits

_FILES = "results.json", "answers.csv", "report.html"
_COLUMNS = "reader page repeat case row id class method place given rank none_adequate seconds revision saved"
_LATEST = """
SELECT reader, readers.name, page, repeat, number, row, id, class, methods, ranks, none_adequate, saved,
    max(revision) AS revision, sum(seconds) AS seconds  -- SQLite takes the other columns from the row with the max.
FROM answers JOIN trials USING (reader, page) JOIN readers USING (reader) JOIN cases USING (number)
GROUP BY reader, page ORDER BY reader, page
"""


def results(
    study: PathLike,
    out: PathLike,
    *,
    audit: PathLike | Iterable[PathLike] = (),
) -> dict[str, Any]:
    """Compute the mean ranks, tests and agreement of a study. It may be unfinished, and may still be being served.

    Args:
        study: A study file.
        out: The folder for ``report.html``, ``results.json`` and ``answers.csv``.
        audit: An ``audit.json`` or its folder, or several, to show beside the ranks.

    Returns:
        The content of ``results.json``.

    Example:
        >>> import numpy as np, tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> rng = np.random.default_rng(0)
        >>> scores = {"one": rng.random(X.shape), "other": rng.random(X.shape)}
        >>> split = np.resize(["train", "test"], len(X))
        >>> path = tellwhy.study.new(X, y=y, split=split, scores=scores, keep=2, cases=6, out="iris.study")
        >>> figures = tellwhy.study.results(path, "results")
    """
    with store.opened(study) as db:
        about = dict(db.execute("SELECT kind, question, seed FROM study").fetchone())
        kept = dict(db.execute("SELECT name, kept FROM methods ORDER BY method").fetchall())
        readers = [name for (name,) in db.execute("SELECT name FROM readers ORDER BY reader")]
        classes = np.array([name for (name,) in db.execute("SELECT class FROM cases ORDER BY number")], dtype=object)
        (pages,) = db.execute("SELECT max(page) FROM trials").fetchone()
        answers = db.execute(_LATEST).fetchall()
    check_output(out, folder=True)
    for name in _FILES:
        check_output(Path(out, name), [study])
    methods = list(kept)
    audited = read_audits(
        [audit] if isinstance(audit, str | os.PathLike) else audit,
        methods,
    )

    first, again = showings = np.full((2, len(classes), len(readers), len(methods)), np.nan)
    for answer in answers:
        showings[answer["repeat"], answer["number"], answer["reader"], json.loads(answer["methods"])] = _ranks(answer)
    means = statistics.case_means(first)
    ranks = _mean_ranks(first, methods)
    figures = {
        "format": 1,
        "finished": len(answers) == pages * len(readers),
        **about,
        "cases": len(classes),
        "cases_read": len(means),
        "pages": pages * len(readers),
        "answered": len(answers),
        "methods": {name: {"rank": ranks[name], "kept": kept[name], "audit": audited.get(name)} for name in methods},
        "friedman": statistics.friedman(means),
        "pairs": statistics.pairs(means, methods),
        "agreement": _agreement(first, readers),
        "readers": {
            name: {
                "pages": pages,
                "answered": sum(answer["reader"] == at for answer in answers),
                "none_adequate": sum(a["none_adequate"] for a in answers if a["reader"] == at and not a["repeat"]),
                "ranks": _mean_ranks(first[:, [at]], methods),
                "repeats": statistics.agreement(first[:, [at]], again[:, [at]]),
            }
            for at, name in enumerate(readers)
        },
        "classes": {name: _mean_ranks(first[classes == name], methods) for name in sorted(set(classes))},
    }
    texts = json.dumps(figures, indent=1, allow_nan=False) + "\n", _raw(answers, methods), _page(figures)
    write_together({Path(out, name): text for name, text in zip(_FILES, texts, strict=True)})
    if not figures["finished"]:
        warn(f"The study is unfinished: {len(answers)} of {figures['pages']} answers are in. Results are provisional.")
    return figures


def _given(answer: sqlite3.Row) -> list[int | None]:
    return json.loads(answer["ranks"]) or [None] * len(json.loads(answer["methods"]))


def _ranks(answer: sqlite3.Row) -> np.ndarray:
    """[places]: only the order of the reader's numbers counts, and no numbers at all is a tie of all."""
    return rankdata([number or 1 for number in _given(answer)])


def _mean_ranks(ranks: np.ndarray, methods: list[str]) -> dict[str, Any]:
    return dict(zip(methods, map(statistics.mean_and_error, statistics.case_means(ranks).T), strict=True))


def _agreement(ranks: np.ndarray, readers: list[str]) -> dict[str, Any] | None:
    if len(readers) < 2:
        return None
    left, right = map(list, zip(*combinations(range(len(readers)), 2), strict=True))
    return {
        "tau": statistics.agreement(ranks[:, left], ranks[:, right]),
        "pairs": [
            {"first": readers[a], "second": readers[b], "tau": statistics.agreement(ranks[:, [a]], ranks[:, [b]])}
            for a, b in zip(left, right, strict=True)
        ],
    }


def _raw(answers: list[sqlite3.Row], methods: list[str]) -> str:
    """One line for each method on each answered page."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS.split(), extrasaction="ignore")
    writer.writeheader()
    for answer in answers:
        shown = {**answer, "reader": answer["name"], "case": answer["number"], "seconds": round(answer["seconds"], 1)}
        for place, method, given, rank in zip(
            "ABCDEFGHI", json.loads(answer["methods"]), _given(answer), _ranks(answer), strict=False
        ):
            line = {**shown, "method": methods[method], "place": place, "given": given, "rank": float(rank)}
            writer.writerow({column: spreadsheet_safe(cell) for column, cell in line.items()})
    return text.getvalue()


def _page(figures: dict[str, Any]) -> str:
    order = sorted(figures["methods"], key=lambda name: figures["methods"][name]["rank"]["value"] or 0)
    return page("Reader study", render("study/templates/results.html", **figures, order=order))
