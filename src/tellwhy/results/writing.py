"""Explanations as files. They come in pieces, so that a table or a page of any length holds only one at a time."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core import InputError, PathLike, atomic, check_output, notice, progress
from tellwhy.data.tables.cells import spelling
from tellwhy.modalities import view_of
from tellwhy.reports.cases import Case
from tellwhy.reports.records import RECORDS, check_format, write_records
from tellwhy.results.columns import ROW_KEYS, ExplainedRows, padded

_FIGURES = (".pdf", ".svg", ".png")
_LISTED = 20
_PANELS = 12


def check_destination(path: PathLike, inputs: Iterable[PathLike] = ()) -> str:
    """Its suffix, which is empty for a folder."""
    suffix, known = Path(path).suffix.lower(), (*RECORDS, ".parquet", ".npz", *_FIGURES)
    if suffix in known or (suffix and not Path(path).is_dir()):
        check_output(path, inputs)
        return check_format(path, known, "; or for images, name a folder")
    check_output(path, inputs, folder=True)
    if Path(path).is_dir() and any(Path(path).iterdir()):
        raise InputError(f"{path} is a folder that already holds files. Name a new or empty one, or a file.")
    return ""


def write(pieces: Iterable[ExplainedRows], path: PathLike) -> None:
    suffix, pieces = check_destination(path), iter(pieces)
    if suffix in RECORDS:
        write_records(path, itertools.chain.from_iterable(pieces), _table(pieces), lambda: _page(pieces))
    elif suffix in _FIGURES:
        _figure(next(pieces), path)
    else:
        {".parquet": _parquet, ".npz": _arrays, "": _overlays}[suffix](pieces, path)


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
    """A PNG for each row and target, and the table of all their records."""

    def drawn(folder: Path) -> Iterator[ExplainedRows]:
        for piece in pieces:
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
                        (folder / f"{stem}.png").write_bytes(view_of(piece.kind).overlay_file(case))
                    advance(1)
            yield piece

    with atomic(path) as folder:
        folder.mkdir()
        write(drawn(folder), folder / "explanations.csv")


def _arrays(pieces: Iterator[ExplainedRows], path: PathLike) -> None:
    """Texts are stored as strings, so that it opens without pickle."""
    each = [dict(_arrays_of(piece)) for piece in pieces]
    arrays = {
        name: array if name.rpartition("/")[2] in ("classes", "units") else padded([one[name] for one in each])
        for name, array in each[0].items()
    }
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _arrays_of(piece: ExplainedRows) -> Iterator[tuple[str, np.ndarray]]:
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
        if part.units.scalar and len(part):
            every = np.arange(part.units.count or 0)
            yield prefix + "units", part.inputs.describe(0 * every, every)["unit"].astype(str)
        for key, values in {
            "masks": True,
            "effects": part.evidence.get("effect"),
            "weights": part.evidence.get("weight"),
        }.items():
            if values is not None:
                spread = part.by_unit(values)
                yield prefix + key, piece.with_skipped(spread if part.of_concepts else view.on_grid(spread, part.units))


def _parquet(pieces: Iterator[ExplainedRows], path: PathLike) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def column(name: str, cells: tuple[Any, ...]) -> pa.Array:
        """A row's first value may be a number and the next row's a word, so those columns are always text."""
        kinds = {float if type(cell) is int else type(cell) for cell in cells if cell is not None}
        if len(kinds) > 1 or re.search(r"(^|\.)value_\d+$", name):
            return pa.array([None if cell is None else spelling(cell) for cell in cells], pa.string())
        return pa.array(cells)

    header, parts = next(lines := _table(pieces)), list[pa.Table]()
    while (some := list(itertools.islice(lines, 20_000))) or not parts:
        columns = zip(*some, strict=True) if some else [()] * len(header)
        parts.append(pa.table(list(itertools.starmap(column, zip(header, columns, strict=True))), header))
    with atomic(path) as temporary:
        parquet.write_table(pa.concat_tables(parts, promote_options="permissive"), temporary)


def _table(pieces: Iterable[ExplainedRows]) -> Iterator[list[Any]]:
    """One line for each row. ``evidence`` holds all of it as JSON; the first units also get columns of their own."""
    header = None
    for piece in pieces:
        if header is None:
            yield (header := _csv_header(piece))
        for record in piece:
            cells = {key: record[key] for key in (*ROW_KEYS, "error") if key in record}
            for name, part in record.get("targets", {"": record}).items():
                cells |= _flat(part, name and f"{name}.")
            yield [cells.get(name) for name in header]


def _csv_header(piece: ExplainedRows) -> list[str]:
    header = [key for key in ROW_KEYS if key in piece._first.columns]
    for name, part in piece.targets.items():
        blank: dict[str, Any] = {
            key: dict.fromkeys(part.keys_of(key)) if column.ndim == 2 else None for key, column in part.columns.items()
        }
        most = min(_LISTED, part.most or int(np.diff(part.offsets).max(initial=0)))
        blank["evidence"] = [dict.fromkeys(part.evidence)] * most
        header += _flat(blank, f"{name}." if len(piece.targets) > 1 else "")
    return header + (["error"] if piece.skipping else [])


def _flat(record: dict[str, Any], prefix: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if key.endswith("probabilities") and value is not None:
            cells |= {f"{key.removesuffix('ies')}y_{label}": p for label, p in value.items()}
        elif key in ("attributions", "standard_errors"):
            cells |= {f"{key.removesuffix('s')}_{name}": number for name, number in value.items()}
        elif key == "evidence":
            for place, entry in enumerate(value[:_LISTED], 1):
                cells |= {f"{name}_{place}": item for name, item in entry.items() if name not in ("range", "values")}
            cells[key] = json.dumps(value, ensure_ascii=False)
        elif key not in ROW_KEYS:
            cells[key] = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
    return {prefix + key: value for key, value in cells.items()}
