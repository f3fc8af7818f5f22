"""Making a study from held-out rows and the methods' masks."""

import json
import os
import re
import secrets
import sqlite3
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from tellwhy.core import InputError, Option, PathLike, atomic, check_output, notice, warn
from tellwhy.modalities import view_of
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import StudyKeywords
from tellwhy.study import design, store
from tellwhy.study.material import Material

QUESTION = "Which highlight best shows what you need to decide this case?"
CONTROL = "random control"
_MOST_METHODS = 9  # A rank is one key press.
_TELLING_RATIO = 1.25

Kept = list[list[np.ndarray]]
"""For each case, for each method, the numbers of the units that it kept."""


def create(
    material: Material,
    out: PathLike,
    *,
    cases: int = 50,
    readers: int | Sequence[str] = 2,
    question: str = QUESTION,
    control: bool = False,
    repeats: int = 0,
    seed: int = 0,
) -> Path:
    """Write a study to ``out``, which must not exist.

    ``readers`` is a count or a list of names. ``control`` adds a random mask to the candidates. Each reader sees
    ``repeats`` of the cases a second time. The seed fixes everything but the secret links.
    """
    _refuse_existing(out)
    check_output(out)
    people = _reader_names(readers)
    methods = [*material.masks, *([CONTROL] if control else [])]
    _check_settings(methods, cases, question, seed)
    rng = np.random.default_rng(seed)
    drawn = _draw(material, cases, rng)
    if not 0 <= repeats <= len(drawn):
        raise InputError(
            f"Cannot repeat {repeats} of {len(drawn)} cases. Give {Option('repeats')} from 0 to {len(drawn)}."
        )

    kept = [[np.flatnonzero(mask[at, : material.units[at]]) for mask in material.masks.values()] for at in drawn]
    # The layouts depend on the evidence too, so that knowing the seed does not unblind a reader.
    rng = np.random.default_rng([seed, zlib.crc32(repr([[one.tolist() for one in case] for case in kept]).encode())])
    if control:
        for at, case in zip(drawn, kept, strict=True):
            case.append(design.random_control(case, int(material.units[at]), rng))
    counts = np.array([[len(one) for one in case] for case in kept])
    shares = (counts / np.asarray(material.units)[drawn, None]).mean(axis=0)
    _warn_of_tells(methods, kept, shares, question)

    with atomic(out) as temporary:
        temporary.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(temporary)) as db, db:
                db.executescript("PRAGMA journal_mode = MEMORY;" + store.SCHEMA)
                db.execute("INSERT INTO study VALUES (?, ?, ?)", (material.kind, question.strip(), seed))
                for method, name in enumerate(methods):
                    db.execute("INSERT INTO methods VALUES (?, ?, ?)", (method, name, float(shares[method])))
                _write_cases(db, material, drawn, kept)
                for reader, name in enumerate(people):
                    _write_reader(db, reader, name, design.schedule(len(drawn), len(methods), repeats, rng))
        except sqlite3.OperationalError as error:
            raise OSError(error) from None
        _refuse_existing(out)
        Path(out).touch(exist_ok=False)  # Claims the name, should another process be making the same study.
    notice(
        f"{out} embeds your data for {len(drawn)} cases, and the readers' secret links: keep it as you keep the data. "
        "Text burned into an image, or a name inside a document or a cell, is not removed, and readers will see it."
    )
    return Path(out)


def _refuse_existing(out: PathLike) -> None:
    for path in (os.fspath(out), f"{os.fspath(out)}-journal"):  # SQLite would play an old journal into the new file.
        if os.path.lexists(path):
            raise InputError(
                f"{path} exists and may hold readers' answers. Choose another {Option('out')}, or remove it first."
            )


def _reader_names(readers: int | Sequence[str]) -> list[str]:
    if isinstance(readers, int | np.integer):
        names = [f"reader-{number + 1}" for number in range(readers)]
    else:
        names = [name.strip() for name in ([readers] if isinstance(readers, str) else readers)]
    if not names:
        raise InputError(f"A study needs at least one reader. Give {Option('readers')} a count or names.")
    for name, times in Counter(names).items():
        if times > 1 or not name or not name.isprintable():
            raise InputError(f"The reader's name {name!r} is blank, repeated or not printable. Give each their own.")
    return names


def _check_settings(methods: list[str], cases: int, question: str, seed: int) -> None:
    if not 2 <= len(methods) <= _MOST_METHODS:
        raise InputError(
            f"Readers rank from 2 to {_MOST_METHODS} candidates, and there would be {len(methods)}. Each "
            f"{Option('model')}, {Option('masks')} and {Option('scores')} is one, and so is {Option('control')}."
        )
    if methods.count(CONTROL) > 1:
        raise InputError(f"{CONTROL!r} is the name of the control. Give the method another name.")
    if cases < 1:
        raise InputError(f"A study needs at least one case, not {cases}. Raise {Option('cases')}.")
    if not question.strip():
        raise InputError(f"The question is blank. Give {Option('question')} the words that readers should see.")
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed {seed} is out of range. Give a {Option('seed')} from 0 to 2**63 - 1.")


def _draw(material: Material, cases: int, rng: np.random.Generator) -> np.ndarray:
    usable = np.flatnonzero(np.asarray(material.units) > 0)
    if not len(usable):
        raise InputError(
            "There are no held-out rows with anything to show. Give data that the models did not learn from."
        )
    if empty := len(material.rows) - len(usable):
        notice(f"Held-out rows that are empty cannot be cases: {empty} left out.")
    classes = np.asarray(material.classes, dtype=str)
    drawn = usable[design.draw_cases(classes[usable], np.asarray(material.groups)[usable], cases, rng)]
    if len(drawn) < cases:
        warn(f"The study has {len(drawn)} cases, not {cases}: that is every held-out group, with one case from each.")
    tally = sorted(Counter(classes[drawn].tolist()).items())
    notice("Cases by class: " + ", ".join(f"{name}: {count}" for name, count in tally[:12]) + "..." * (len(tally) > 12))
    return drawn


def _warn_of_tells(methods: list[str], kept: Kept, shares: np.ndarray, question: str) -> None:
    """Warn of what would let a reader recognise a method without being told its name."""
    least, most = int(shares.argmin()), int(shares.argmax())
    if shares[most] > 0 and round(shares[most] - _TELLING_RATIO * shares[least], 9) >= 0:
        warn(
            f"{methods[most]!r} keeps {shares[most]:.1%} of a case and {methods[least]!r} keeps {shares[least]:.1%}: "
            f"readers could tell them apart, or rank by amount. Give every method the same {Option('keep')}."
        )
    for method, name in enumerate(methods):
        if len(kept) > 2 and all(np.array_equal(case[method], kept[0][method]) for case in kept):
            warn(f"{name!r} keeps the same units in every case, so readers could recognise it.")
        if len(name) > 2 and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", question, re.IGNORECASE):
            warn(f"The question names the method {name!r}, and readers will see it.")


def _write_cases(db: sqlite3.Connection, material: Material, drawn: np.ndarray, kept: Kept) -> None:
    ids = None if material.ids is None else np.asarray(material.ids, dtype=object)
    classes, view = np.asarray(material.classes, dtype=object), view_of(material.kind)
    for number, (at, case) in enumerate(zip(drawn, kept, strict=True)):
        row = int(material.rows[at])
        shown, image = view.for_reader(material.inputs, row, int(material.units[at]))
        marks = [view.marks(material.inputs, row, units) if len(units) else [] for units in case]
        about = row, None if ids is None else str(ids[at]), str(classes[at])
        values = number, *about, json.dumps(shown), json.dumps(marks), image
        db.execute("INSERT INTO cases VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def _write_reader(db: sqlite3.Connection, reader: int, name: str, trials: list[design.Trial]) -> None:
    db.execute("INSERT INTO readers VALUES (?, ?, ?)", (reader, name, secrets.token_hex(16)))
    for page, trial in enumerate(trials, 1):
        values = reader, page, trial.case, trial.repeat, json.dumps(trial.methods)
        db.execute("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", values)


@shows_options
def new(
    data: Any,
    model: Any = None,
    *,
    out: PathLike,
    y: Any = None,
    masks: Any = None,
    scores: Any = None,
    cases: int = 50,
    readers: int | list[str] = 2,
    question: str | None = None,
    control: bool = False,
    repeats: int = 0,
    **options: Unpack[StudyKeywords],
) -> Path:
    """Write a blinded study, in which people rank the evidence of several methods on held-out cases.

    Args:
        data: As for ``tellwhy.audit``. So are ``model``, ``y``, ``masks`` and ``scores``.
        out: The study file to write, which must not exist. It embeds the cases.
        cases: How many cases each reader ranks.
        readers: How many readers there are, or their names.
        question: What the readers are asked.
        control: Add a random mask to the candidates.
        repeats: How many cases each reader sees a second time.

    Returns:
        The path of the study file, for ``serve`` and ``results``.

    Example:
        >>> import numpy as np, tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> rng = np.random.default_rng(0)
        >>> scores = {"one": rng.random(X.shape), "other": rng.random(X.shape)}
        >>> split = np.resize(["train", "test"], len(X))
        >>> path = tellwhy.study.new(X, y=y, split=split, scores=scores, keep=2, cases=6, out="iris.study")
        >>> path.name
        'iris.study'
    """
    check_output(out)
    from tellwhy.study.held_out import held_out_material  # It imports torch, which serving and results do without.

    material, seed = held_out_material(data, y, model, masks, scores, options)
    if not question:
        warn(
            f"Readers will be asked only {QUESTION!r}, and told nothing of the task. Name it with {Option('question')}."
        )
    asked = question or QUESTION
    return create(
        material, out, cases=cases, readers=readers, question=asked, control=control, repeats=repeats, seed=seed
    )
