"""CSV and its kin: find the separator and the use of quotes, then cut lines into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tellwhy.core import InputError, Option
from tellwhy.data.tables import limits
from tellwhy.data.tables.cells import fold, tidy
from tellwhy.data.tables.decoding import File
from tellwhy.data.tables.layout import Record, is_quantity
from tellwhy.options import FileOptions

_SEPARATORS = "\t;,|"
_NONE = "\x1f"  # The separator of a file with one column.
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _SAMPLE_ROWS = 5000, 1 << 19, 200
_WELL_QUOTED = re.compile(r' *"(?:[^"]|"")*+"|[^"]*')


def _sample(lines: Iterable[str]) -> list[str]:
    sample, size = [], 0
    for line in lines:
        if line.strip():
            sample.append(line)
            size += len(line)
        if len(sample) >= _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(sample) > 3):
            break
    return sample


def _with_spaces(lines: Iterable[str]) -> Iterator[str]:
    """For cells that are set apart by blank space: outside quotes, a tab is a space, and a line is not padded."""
    inside = False
    for line in lines:
        parts = (line if inside else line.lstrip()).split('"')
        parts[inside::2] = [part.replace("\t", " ") for part in parts[inside::2]]
        inside ^= len(parts) % 2 == 0
        yield '"'.join(parts) if inside else '"'.join(parts).rstrip() + "\n"


def _try(sample: list[str], separator: str) -> list[list[str]]:
    """The first rows, read leniently. If stray quotes swallow rows of a TSV, they are read as text."""
    rows: list[list[str]] = []
    lines = _with_spaces(sample) if separator == " " else sample
    try:
        rows.extend(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _SAMPLE_ROWS))
    except csv.Error:
        return rows
    if separator == "\t":
        bare = [line.rstrip("\r\n").split("\t") for line in sample[:_SAMPLE_ROWS]]
        if _regularity(bare) > _regularity(rows):
            return bare
    return rows


def _regularity(rows: list[list[str]]) -> float:
    """The share of rows that have the commonest count of cells, among counts above one."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values()) / len(rows) if widths else 0.0


def _plausibility(sample: list[str], rows: list[list[str]], separator: str) -> float:
    """Rows should be alike, and quotes should stand beside the separator. A tab is seldom there by chance."""
    cell = rf'(?: *"(?:[^"]|"")*+"|[^"{separator}]*+)'
    lines = [line.rstrip() for line in sample[:50] if line.count('"') % 2 == 0]
    stray = sum(not re.fullmatch(rf"{cell}(?:[{separator}]{cell})*+", line) for line in lines if '"' in line)
    return _regularity(rows) * (1 - stray / max(1, len(lines)) / 3) * (1.4 if separator == "\t" else 1)


def _cleanness(rows: list[list[str]]) -> float:
    """The share of cells that are numbers or hold no other separator."""
    cells = [cell for row in rows[:20] for cell in row[:100]]
    return sum(is_quantity(cell) or not any(mark in cell for mark in '\t;,|"') for cell in cells) / len(cells)


def _numbers_then_tab(line: str) -> bool:
    """Several before the first tab. Whole ones with single spaces may be one number, or a telephone's."""
    start, tab, _ = line.strip().partition("\t")
    cells = start.split()
    several = len(cells) > 1 and ("  " in start or "." in start) and not is_quantity(start)
    return bool(tab) and several and all(cell == "?" or is_quantity(cell) for cell in cells)


def find_separator(name: str, sample: list[str], expect: Sequence[str]) -> str:
    """The one that shows the expected names, and then the one that makes the rows most alike."""
    wanted = {fold(tidy(column)) for column in expect}
    tried = {separator: _try(sample, separator) for separator in _SEPARATORS + " " + _NONE}

    def hits(separator: str) -> int:
        rows = [row for row in tried[separator][:50] if len(row) > 1] if separator != _NONE else tried[_NONE][:1]
        return max((len(wanted & {fold(tidy(cell)) for cell in row}) for row in rows), default=0) if wanted else 0

    marks = [mark for mark in _SEPARATORS if _regularity(tried[mark])]
    scores = {mark: (hits(mark), _plausibility(sample, tried[mark], mark)) for mark in marks}
    best = max(scores.values(), default=(0, 0.0))
    if hits(_NONE) > best[0]:
        return _NONE
    if hits(" ") >= best[0] and _regularity(tried[" "]) == 1 and all(map(_numbers_then_tab, sample[1:50] or [""])):
        return " "
    headed = any(len(tried[mark][0]) > 1 for mark in scores if scores[mark] == best)
    if not best[0] and best[1] < 0.5 and not headed:
        cells = [cell for row in tried[" "][:20] for cell in row[:100]]
        numeric = sum(map(is_quantity, cells)) > len(cells) / 3 and not all(map(is_quantity, sample[1:20]))
        return " " if _regularity(tried[" "]) > 0.6 and (numeric or hits(" ") > 1) else _NONE
    tied = sorted(((_cleanness(tried[mark]), mark) for mark in scores if scores[mark] == best), reverse=True)
    if len(tied) > 1 and tied[0][0] == tied[1][0]:
        raise InputError(
            f"{name} could be separated by {tied[0][1]!r} or by {tied[1][1]!r}. Pass {Option('separator')}."
        )
    return tied[0][1]


def _quotes_are_text(lines: Iterable[str], separator: str) -> bool:
    """Whether a TSV, or a single column, was written with no quoting. It takes the whole file to tell."""
    if separator == _NONE:
        try:
            for _ in csv.reader(lines, delimiter=_NONE, strict=True):
                pass
        except csv.Error as error:
            return "field limit" not in str(error)
        return False
    width, stray = 0, False
    for line in lines:
        if not line.strip() or (not width and separator not in line and not line.startswith('"')):
            continue
        cells = line.rstrip("\r\n").split(separator)
        if not width and all(cell.startswith('"') and _WELL_QUOTED.fullmatch(cell) for cell in cells):
            return False
        if len(cells) != (width := width or len(cells)):
            return False
        stray = stray or ('"' in line and not all(map(_WELL_QUOTED.fullmatch, cells)))
    return stray


def _spaced(sample: list[str], separator: str) -> bool:
    """Whether a space follows every separator, and so is part of it."""
    lines = [re.sub(r'"[^"]*"', "q", line).strip() for line in sample[:20] if line.count('"') % 2 == 0]
    cut = [line for line in lines if separator in line[:-1]]
    spaced = [line[:-1].count(separator) == line.count(separator + " ") for line in cut]
    return bool(cut) and (all(spaced) or (spaced[0] and sum(spaced) > len(cut) / 2))


def records(file: File, encoding: str, dialect: FileOptions, expect: Sequence[str]) -> Iterator[Record]:
    """Each row with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    skip, separator = dialect.skip or 0, dialect.separator
    if told := re.fullmatch(r'"?sep=([^"\r\n])"?[;,\t]*\s*', next(file.lines(encoding), ""), re.IGNORECASE):
        skip, separator = max(skip, 1), separator or told[1]

    def lines() -> Iterator[str]:
        return islice(file.lines(encoding), skip, None)

    sample = _sample(lines())
    for line in sample[:4]:
        unquoted = re.sub(r'"[^"]*"', "", line)
        limits.check_columns(file.name, max(map(unquoted.count, separator or _SEPARATORS)) + 1)
    sample = [line[: 2 * limits.CELL_CHARACTERS] for line in sample]
    separator = separator or find_separator(file.name, sample, [*expect, *dialect.names])
    bare = separator in ("\t", _NONE) and _quotes_are_text(lines(), separator)
    at, size = skip + 1, 0

    def measured() -> Iterator[str]:
        nonlocal size
        for line in _with_spaces(lines()) if separator == " " else lines():
            if (size := size + len(line)) > limits.LINE_CHARACTERS:
                raise limits.long_row(f"{file.name}, line {at}")
            yield line

    reader = csv.reader(
        measured(),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
        skipinitialspace=separator == " " or _spaced(sample, separator),
        strict=True,
    )
    try:
        for cells in reader:
            yield at, cells
            at, size = skip + reader.line_num + 1, 0
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.long_cell(f"{file.name}, line {at}") from None
        raise InputError(
            f"{file.name}, line {at} has a quote that is not closed at the end of its cell. "
            'Inside a quoted cell, write each quote twice ("").'
        ) from None
