"""Explanations as files. They come in pieces, so that a table or a page of any length holds only one at a time."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tellwhy.core import Explanation, InputError, Option, PathLike, atomic, check_output, notice, progress
from tellwhy.data.tables.cells import spelling
from tellwhy.modalities import view_of
from tellwhy.reports.cases import Case
from tellwhy.reports.records import RECORDS, check_format, write_records
from tellwhy.results.columns import ROW_KEYS, ExplainedRows, padded
from tellwhy.results.reason_codes import FIELDS, ReasonCodes
from tellwhy.results.tables import Table

_FIGURES = (".pdf", ".svg", ".png")
_PANELS = 12
_OUR_MARK = b"tEXtSoftware\0tellwhy"
"""As ``save_figure`` leaves it near the start of a PNG."""
_SAME_IN_EVERY_PIECE = ("classes", "units", "scale", "settings")


def check_destination(path: PathLike, inputs: Iterable[PathLike] = ()) -> str:
    """Its suffix, which is empty for a folder."""
    suffix, known = Path(path).suffix.lower(), (*RECORDS, ".parquet", ".npz", *_FIGURES)
    if suffix in known or (suffix and not Path(path).is_dir()):
        check_output(path, inputs)
        _refuse_foreign_image(Path(path))
        return check_format(path, known, "; or for images, name a folder")
    check_output(path, inputs, folder=True)
    if Path(path).is_dir() and any(Path(path).iterdir()):
        raise InputError(f"{path} is a folder that already holds files. Name a new or empty one, or a file.")
    return ""


def _refuse_foreign_image(path: Path) -> None:
    """Any row of the data or of the background might name it, so only a figure of ours is replaced."""
    if path.suffix.lower() == ".png" and path.is_file():
        with path.open("rb") as file:
            start = file.read(1024)
        if start and _OUR_MARK not in start:
            raise InputError(
                f"{path} exists and is not a figure that tellwhy drew, so it may be an input. Choose another "
                f"{Option('out')}, or remove it first."
            )


def rows_at_a_time(path: PathLike, usual: int, skipping: bool) -> int:
    """A figure needs the rows that it draws, one more to tell that there are others, and spares for any skipped."""
    return (_PANELS + 1) * (4 if skipping else 1) if Path(path).suffix.lower() in _FIGURES else usual


def write(pieces: Iterable[ExplainedRows], path: PathLike, codes: ReasonCodes | None = None) -> None:
    suffix, pieces = check_destination(path), iter(pieces)
    if codes is not None:
        if suffix in ("", *_FIGURES):
            raise InputError(f"A figure or a folder has no place for {Option('reason_codes')}. Write a .csv or a page.")
        pieces = (
            replace(piece, targets={name: codes.added_to(part) for name, part in piece.targets.items()})
            for piece in pieces
        )
    reasons = 0 if codes is None else codes.count
    if suffix in RECORDS:
        write_records(path, itertools.chain.from_iterable(pieces), _lines(pieces, reasons), lambda: _page(pieces))
    elif suffix in _FIGURES:
        _figure(next(pieces), path)
    elif suffix == ".parquet":
        Table(pieces, reasons).write_parquet(path)
    elif suffix == ".npz":
        _arrays(pieces, path, reasons)
    else:
        _overlays(pieces, path)


def _lines(pieces: Iterator[ExplainedRows], reasons: int) -> Iterator[Iterable[object]]:
    yield (table := Table(pieces, reasons)).kinds
    yield from table.lines()


def _page(pieces: Iterator[ExplainedRows]) -> str:
    from tellwhy.reports.explanations import explanations_page

    return explanations_page(first := next(pieces), pieces, view_of(first.kind))


def _figure(piece: ExplainedRows, path: PathLike) -> None:
    from tellwhy.reports.figures import save_figure

    readable = np.flatnonzero(piece.with_skipped(np.ones(len(piece._first), bool)))
    if not len(rows := readable[: max(1, _PANELS // len(piece.targets))]):
        raise InputError(f"No row could be explained, so there is nothing to draw in {path}.")
    if len(rows) < len(readable):
        notice(f"The figure draws the first {len(rows)} readable rows. Explain only those that you want to show.")
    save_figure(piece.plot(rows.tolist()), path)


def _overlays(pieces: Iterator[ExplainedRows], path: PathLike) -> None:
    """PNGs for each row and target, and the table of all their records."""
    from tellwhy.modalities.image.files import save_images

    def drawn(folder: Path) -> Iterator[ExplainedRows]:
        for piece in pieces:
            if piece.kind != "image":
                raise InputError("Only images can be written to a folder. End the name in .html, .csv or .pdf.")
            with progress("drawing", len(piece._first)) as advance:
                for row in range(len(piece._first)):
                    for target, part in piece.targets.items():
                        case = Case(part, row)
                        file, own = case.about.get("file"), case.record.get("id")
                        names = [
                            Path(file or "").stem if own in (None, file) else own,
                            *[target] * (len(piece.targets) > 1),
                        ]
                        names = [re.sub(r"[^\w.]+", "_", name)[-40:] for name in names]
                        stem = "-".join(filter(None, [f"{case.record['row']:06}", *names]))
                        save_images(case, folder, f"{stem}.png")
                    advance(1)
            yield piece

    with atomic(path) as folder:
        folder.mkdir()
        write(drawn(folder), folder / "explanations.csv")


def _arrays(pieces: Iterator[ExplainedRows], path: PathLike, reasons: int) -> None:
    """Texts are stored as strings, so that it opens without pickle."""
    each = [dict(_arrays_of(piece, reasons)) for piece in pieces]
    arrays = {
        name: array if name.rpartition("/")[2] in _SAME_IN_EVERY_PIECE else padded([one[name] for one in each])
        for name, array in each[0].items()
    }
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _arrays_of(piece: ExplainedRows, reasons: int) -> Iterator[tuple[str, np.ndarray]]:
    view, first = view_of(piece.kind), piece._first
    for key in (key for key in ROW_KEYS if key in first.columns):
        names = piece.with_skipped(first.columns[key], [record[key] for record in piece.skipped])
        yield key, names if key == "row" else np.array(["" if name is None else name for name in names], str)
    if piece.skipping:
        yield "skipped", piece.with_skipped(np.zeros(len(first), bool), True)
    for target, part in piece.targets.items():
        prefix, predictions = f"{target}/" * (len(piece.targets) > 1), part.columns["prediction"]
        if part.labels:
            predictions = np.array(list(map(spelling, predictions.tolist())), str)
            yield prefix + "classes", np.array(part.labels, str)
        yield prefix + "prediction", piece.with_skipped(predictions, "" if part.labels else np.nan)
        for key in (key for key in ("probabilities", "base", "holds", "flips") if key in part.columns):
            yield prefix + key, piece.with_skipped(part.columns[key], np.nan)
        if "glance" in part.columns:
            yield prefix + "glance", piece.with_skipped(part.columns["glance"])
        if "effects_on" in part.columns:
            yield prefix + "effects_on", piece.with_skipped(part.columns["effects_on"].astype(str), "")
        yield from ((prefix + key, array) for key, array in _of_your_model(part, reasons))
        if part.units.scalar and len(part):
            every = np.arange(part.units.count or 0)
            yield prefix + "units", part.inputs.describe(0 * every, every)["unit"].astype(str)
        for key, values in {
            "masks": True,
            "effects": part.evidence.get("effect"),
            "weights": part.evidence.get("weight"),
            "regions": part.evidence.get("region"),
        }.items():
            if values is not None:
                spread = part.by_unit(values)
                yield prefix + key, piece.with_skipped(spread if part.of_concepts else view.on_grid(spread, part.units))
        if part.heat is not None:
            yield prefix + "heat", piece.with_skipped(view.on_grid(part.heat.astype(np.float32), part.units))


def _of_your_model(part: Explanation, reasons: int) -> Iterator[tuple[str, np.ndarray]]:
    """How the explanations were made; and a table's attributions and reason codes, of which no row is skipped."""
    columns = part.columns
    if "settings" in columns:
        yield "settings", np.array(json.dumps(columns["settings"][0]))
    if "attributions" in columns:
        yield "scale", np.array(columns["scale"][0])
        yield "attributions", columns["attributions"]
        yield "standard_errors", columns.get("standard_errors", np.zeros_like(columns["attributions"]))
    if reasons:
        blank = {"reason": "", "code": "", "effect": np.nan}
        filled = [some + [blank] * (reasons - len(some)) for some in columns["reason_codes"]]
        for field, name in FIELDS.items():
            yield name, np.array([[reason[field] for reason in some] for some in filled])
