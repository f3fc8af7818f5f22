"""Where the table lies among the rows of a file or a sheet: titles above it, its header, and notes below it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data.tables.cells import MISSING_QUANTITY, counted, fold, listed, quoted, spelling
from tellwhy.data.tables.dates import read_date
from tellwhy.data.tables.frames import column_names
from tellwhy.data.tables.limits import check_columns
from tellwhy.data.tables.numbers import read_number
from tellwhy.options import FileOptions

Record = tuple[int, list[Any]]
"""A row's line number and its cells."""
Reader = Callable[[], Iterator[Record]]
"""Each call starts from the top."""

_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 200_000
_TITLE_ROWS, _FOOTER_ROWS, _VOTING_COLUMNS = 50, 5, 100
_LEAST_TERMS = 3
_TOTALS = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计):?\s*", re.IGNORECASE)


def is_quantity(cell: Any) -> bool:
    """Whether a cell could be a number or a date."""
    text = spelling(cell)
    return any(map(math.isfinite, read_number(text)[:2])) or any(map(math.isfinite, read_date(text)[:2]))


def _empty(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip(" \t\r\n\xa0\x1a\0")


def _filled(cells: list[Any]) -> int:
    return sum(not _empty(cell) for cell in cells)


def _extent(cells: list[Any]) -> int:
    """The count of cells, without the empty ones at the end."""
    return next((at for at in range(len(cells), 0, -1) if not _empty(cells[at - 1])), 0)


def _folded(cells: Sequence[Any]) -> list[str]:
    return [fold(spelling(cell)) for cell in cells]


def _wordy(cells: list[Any]) -> bool:
    return not any(map(is_quantity, cells[:_VOTING_COLUMNS]))


def _votes(first: list[Any], below: list[list[Any]]) -> tuple[int, int, int]:
    """Columns where the first row is a word above numbers, a number above numbers, and a word that comes again."""
    words = numbers = repeats = 0
    for at, cell in enumerate(_folded(first[:_VOTING_COLUMNS])):
        column = [
            text
            for text in _folded([row[at] for row in below[:40] if at < len(row) and row != first])
            if text not in MISSING_QUANTITY
        ]
        if cell in MISSING_QUANTITY:
            continue
        if is_quantity(cell):
            numbers += 1
        elif cell in column:
            repeats += 1
        elif column and sum(map(is_quantity, column)) >= 0.7 * len(column):
            words += 1
    return words, numbers, repeats


def _named_row(rows: list[list[Any]], wanted: set[str], width: int) -> int | None:
    """The row that holds most of the expected names, if only titles stand above it."""
    scores = [(len(wanted.intersection(_folded(row))), _filled(row)) for row in rows[:_TITLE_ROWS]] if wanted else []
    if not scores or not max(scores)[0]:
        return None
    at = scores.index(max(scores))
    titles = all(_filled(row) < _filled(rows[at]) for row in rows[:at]) or (at == 1 and _wordy(rows[0])) or width == 1
    if at and not titles:
        return 0 if scores[0][0] else None
    return at if at == 0 or len(rows[at]) >= width - 1 else None


def _first_row(name: str, sample: list[Record], width: int) -> int:
    """Where the table starts, when no name is known: below any rows that are too short or too empty to belong."""
    rows = [cells for _, cells in sample]
    reach = min(width, max(map(_extent, rows)))
    most = 0
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        filled = _filled(row)
        if len(row) >= reach and filled >= max(reach - 1, min(reach, 2)) and filled > most and _wordy(row):
            # Among rows of text alone, a full row below a sparse one is no sign of a header.
            if all(len(title) < reach or _filled(title) <= 1 for title in rows[:at]) or _votes(row, rows[at + 1 :])[0]:
                return at
            break
        if len(row) >= reach and filled > max(2, reach * 2 / 3):
            break
        most = max(most, filled)
    at = next(at for at, row in enumerate(rows) if len(row) >= reach)
    for line, row in sample[:at]:
        if _filled(row) > 1 and not str(row[0]).startswith("#"):
            raise InputError(
                f"{name}, line {line} has {len(row)} cells, and the rows below it have {width}. If it is a title, "
                f"pass {Option('skip', sample[at][0] - 1)}; if not, check {Option('separator')} and give each column "
                "a name."
            )
    return at


def _is_header(name: str, line: int, first: list[Any], below: list[list[Any]], nameless: bool) -> bool:
    """Whether a row that holds no expected name is a header. ``nameless`` says that none is expected."""
    if len(first) > 2 and [text for text in _folded(first) if text] == list(map(str, range(_filled(first)))):
        return not nameless  # pandas numbers the columns of an array.
    words, numbers, repeats = _votes(first, below)
    if words and words <= repeats and numbers:
        raise InputError(
            f"{name}, line {line} could be column names or data. Pass {Option('header', True)} or "
            f"{Option('header', False)}."
        )
    if words:
        return True
    return not (nameless or numbers or repeats > _filled(first) / 2 or (repeats and len(first) == 2))


def _are_units(row: list[Any], below: list[list[Any]]) -> bool:
    """Whether a row has words where the table has numbers, and nothing that the rows below it have."""
    words, numbers, repeats = _votes(row, below)
    said = sum(text not in MISSING_QUANTITY for text in _folded(row[:_VOTING_COLUMNS]))
    return not numbers and not repeats and len(below) >= 3 and words >= max(1, min(2, said))


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: list[Any] | None
    start: int
    """The first line that may hold data."""


def _find(name: str, sample: list[Record], read: Reader, dialect: FileOptions, expect: Sequence[str]) -> Layout:
    rows = [cells for _, cells in sample]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda count: (widths[count] * (1 if count > 1 else 0.01), count))
    check_columns(name, width)
    known = [*expect, *dialect.names]
    searched = rows if dialect.skip is None else rows[:1]
    at = None if dialect.header is False else _named_row(searched, set(_folded(known)), width)
    header = dialect.header or at is not None
    own_names = at is not None and not (dialect.header and dialect.names)
    if at is None:
        at = _first_row(name, sample, width) if dialect.skip is None else 0
        if dialect.header is None:
            nameless = bool(dialect.names) or (bool(expect) and all(re.fullmatch(r"column\d+", n) for n in expect))
            header = _is_header(name, sample[at][0], rows[at], rows[at + 1 :], nameless)
            if not header and not nameless:
                notice(
                    f"{name} has no header, so its columns are column1, column2, ... (see {Option('names')} and "
                    f"{Option('header')})."
                )
    line, first = sample[at]
    if at:
        titles = f"{counted(at, 'title line')} above line {line}"
        notice(
            f"{name}: skipped {titles}, starting {quoted(next(c for c in rows[0] if not _empty(c)))} (see "
            f"{Option('skip')})."
        )

    reach = min(len(first), max(map(_extent, rows[at:])))
    if reach < len(first) and (header or dialect.names):  # Columns with no name may fill far down, or never.
        reach = min(len(first), max(_extent(cells) for below, cells in read() if below >= line))
        reach = max([reach, *(place for place in range(reach, len(first) + 1) if f"column{place}" in expect)])
    count = reach if header else len(first)
    if dialect.names and not own_names:
        names = _given_names(name, dialect.names, expect, reach, len(first))
        if header and dialect.header is None:
            notice(f"{name}, line {line} is a header, and {Option('names')} replaces it.")
    else:
        names = column_names(first[:count] if header else [""] * count, name)
        spare = {fold(spelling(wanted)): wanted for wanted in known if wanted not in names}
        names = [one if one in known else spare.pop(fold(one), one) for one in names]
    if header and len(rows) > at + 2 and len(names) > 1 and _are_units(rows[at + 1], rows[at + 2 :]):
        line, units = sample[at + 1]
        shown = listed([cell for cell in units if not _empty(cell)], 3)
        warn(f"{name}, line {line} ({shown}) is taken for a row of units below the header, and is skipped.")
    return Layout(names, first if header else None, line + header)


def _given_names(name: str, names: list[str], expect: Sequence[str], least: int, width: int) -> list[str]:
    """All of ``--names`` or, for a file without the target, just those that are expected."""
    for choice in names, [column for column in names if column in expect]:
        if least <= len(choice) <= width:
            return column_names(choice, Option("names"))
    raise InputError(
        f"{name} has {width} columns, and {Option('names')} gives {len(names)}: {listed(names)}. Give one for each."
    )


def table_rows(
    name: str, read: Reader, dialect: FileOptions, expect: Sequence[str]
) -> tuple[list[str], Iterator[Record]]:
    """The column names, and the rows of data, each with one cell for each name."""
    seen: list[Record] = []
    sample: list[Record] = []
    size, records = 0, read()
    for record in records:
        if _filled(record[1]):
            sample.append(record)
        if record[1]:
            seen.append(record)
        size += len(record[1]) + 1
        if len(sample) >= _SAMPLE_ROWS or (size > _SAMPLE_CELLS and len(sample) > 3) or len(seen) > 1_000_000:
            break
    if not sample:
        skipped = f" below the lines that {Option('skip')} leaves out" if dialect.skip else ""
        raise InputError(f"{name} is empty{skipped}.")
    layout = _find(name, sample, read, dialect, expect)
    below = chain((record for record in seen if record[0] >= layout.start), records)
    if len(layout.names) == 1:
        return layout.names, _single_column(name, _with_gaps(below, layout.start))
    return layout.names, _without_sums(name, _without_totals(name, _columns(name, below, layout)), read, layout.start)


def _with_gaps(records: Iterator[Record], line: int) -> Iterator[Record]:
    """Give a row to each empty line that has a row somewhere below it."""
    for at, cells in records:
        if cells:
            yield from ((gap, [""]) for gap in range(line, at))
            yield at, cells
            line = at + 1 + (len(re.findall(r"\r\n?|\n", cells[0])) if isinstance(cells[0], str) else 0)


def _ragged(name: str, line: int, cells: int, width: int) -> InputError:
    cause = "Put quotes round any cell that holds the separator" if cells > width else "Complete the row or remove it"
    return InputError(
        f"{name}, line {line} has {counted(cells, 'cell')}, and the table has {counted(width, 'column')}. {cause}, or "
        f"check {Option('separator')} and {Option('skip')}."
    )


def _single_column(name: str, records: Iterator[Record]) -> Iterator[Record]:
    for line, cells in records:
        if len(cells) > 1 and _extent(cells) > 1:
            raise _ragged(name, line, len(cells), 1)
        yield line, cells[:1]


def _columns(name: str, records: Iterator[Record], layout: Layout) -> Iterator[Record]:
    width, header = len(layout.names), layout.header
    footer: list[Record] = []
    skipped = {"empty row": [0, 0], "repeated header": [0, 0]}
    last = None
    for record in records:
        line, cells = record
        if cells == header or not cells or (_empty(cells[0]) and not _filled(cells)):
            if len(cells) > 1:
                tally = skipped["repeated header" if cells == header else "empty row"]
                tally[:] = tally[0] + 1, tally[1] or line
            continue
        if len(cells) != width:
            if len(cells) == 1 and last and len(footer) < _FOOTER_ROWS and (width > 2 or cells[0].startswith("```")):
                footer.append(record)
                continue
            if len(cells) < width or _extent(cells) > width:
                raise _ragged(name, *((footer[0][0], 1) if footer else (line, len(cells))), width)
            record = line, cells[:width]
        if footer:
            raise _ragged(name, footer[0][0], 1, width)
        yield (last := record)
    for what, (count, line) in skipped.items():
        if count:
            notice(f"{name}: skipped {counted(count, what)}, from line {line}.")
    if footer:
        warn(
            f"{name}, line {footer[0][0]}: {quoted(footer[0][1][0])} and what follows is not a full row, and is "
            "skipped."
        )


def _total_label(cells: list[Any]) -> str | None:
    """In the first two cells, or the first that is filled."""
    for at, cell in enumerate(cells):
        if isinstance(cell, str) and _TOTALS.fullmatch(cell):
            return fold(cell)
        if at and (not _empty(cell) or not _empty(cells[0])):
            break
    return None


def _holds_sums(last: Record, read: Reader, start: int) -> bool:
    """Whether a row has an empty cell, and every other is the sum of its column. Only then is the file read again."""
    line, cells = last
    totals = {at: read_number(spelling(cell))[:2] for at, cell in enumerate(cells) if not _empty(cell)}
    if len(totals) == len(cells) or not all(any(map(math.isfinite, total)) for total in totals.values()):
        return False
    sums, terms = {at: [0.0, 0.0] for at in totals}, Counter[int]()
    for row in (row for number, row in read() if start <= number < line and len(row) >= len(cells)):
        for at, so_far in sums.items():  # Each is read with a decimal point, and with a decimal comma.
            values = [value if math.isfinite(value) else 0.0 for value in read_number(spelling(row[at]))[:2]]
            so_far[:] = map(sum, zip(so_far, values, strict=True))
            terms[at] += any(values)
    # Zeros, or a few numbers, add up to a row of data by chance.
    return any(terms[at] >= _LEAST_TERMS and any(sums[at]) for at in totals) and all(
        any(map(math.isclose, sums[at], total)) for at, total in totals.items()
    )


def _without_sums(name: str, records: Iterator[Record], read: Reader, start: int) -> Iterator[Record]:
    """Leave out a last row of totals that has no label."""
    if (last := next(records, None)) is None:
        return
    for record in records:
        yield last
        last = record
    if _holds_sums(last, read, start):
        notice(f"{name}, line {last[0]} is a row of totals, and is left out. If it is data, move it higher up.")
    else:
        yield last


def _without_totals(name: str, records: Iterator[Record]) -> Iterator[Record]:
    """Leave out the last rows if they are labelled as totals, unless a row of data above has the same label."""
    pending: list[tuple[str, Record]] = []
    labels_above, has_data = set[str](), False
    for record in records:
        label = _total_label(record[1])
        if pending and (label is None or len(pending) == _FOOTER_ROWS):
            labels_above.update(one for one, _ in pending)
            yield from (row for _, row in pending)
            pending = []
        if label is None:
            has_data = True
            yield record
        else:
            pending.append((label, record))
    for label, record in pending:
        if has_data and label not in labels_above:
            notice(f"{name}, line {record[0]} is a row of totals, and is left out. If it is data, move it higher up.")
            continue
        if has_data and record is pending[-1][1]:
            warn(f"{name}, line {record[0]} and rows above it are labelled {label!r}. If they are totals, remove them.")
        yield record
