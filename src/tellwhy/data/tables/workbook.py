"""xlsx workbooks. A small one can stand for a vast grid, so its size is measured before it is opened."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data.tables import limits
from tellwhy.data.tables.cells import fold, listed, quoted, spelling
from tellwhy.data.tables.layout import Record
from tellwhy.options import FileOptions

_PREFIX = rb"<(?:[\w.-]{1,40}:)?"
_FILLED_CELL = re.compile(_PREFIX + rb"""c\s(?:[^<>]*?\s)?r\s*=\s*["']([A-Za-z]+)([0-9]+)["'][^<>]*(?<!/)>""")
_ANY_CELL = re.compile(_PREFIX + rb"c(?:\s[^<>]*)?(?<!/)>")
_ROW = re.compile(_PREFIX + rb"""row\s(?:[^<>]*?\s)?r\s*=\s*["']([0-9]+)""")
_SHARED_USE = re.compile(rb"""t\s*=\s*["']s["'][^<>]{0,300}>\s*+""" + _PREFIX + rb"v>\s*([0-9]{1,12})")
_SHARED_TEXT = re.compile(_PREFIX + rb"si[\s/>]")
_LONG_TAG = re.compile(_PREFIX + rb"(?:c\s[^<>]{300}|row\s[^<>]{2000})")
_UNCOMPUTED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_TEXT_FORMULA = re.compile(rb't="str"[^<>]{0,300}><f[^<>]{0,300}>[^<>]*+</f>(?:<v ?/>|<v></v>)?</c>')
_CELL_END = re.compile(rb".*</(?:[\w.-]{1,40}:)?(?:c|si|row)>", re.DOTALL)


def _pieces(name: str, stream: IO[bytes]) -> Iterator[bytes]:
    """A part of the workbook in pieces that end between cells."""
    rest = b""
    while block := stream.read(1 << 22):
        rest += block
        if whole := _CELL_END.match(rest):
            yield whole[0]
            rest = rest[whole.end() :]
        elif len(rest) > limits.LINE_CHARACTERS:
            raise limits.long_cell(name)
    yield rest


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper()[:8])))


def _inspect(name: str, stream: IO[bytes], packed: int) -> None:
    """Refuse a workbook past the limits, and warn of formulas that have no value."""
    with zipfile.ZipFile(stream) as archive:
        parts = [part for part in archive.infolist() if part.filename.lower().startswith("xl/")]
        if not any(part.filename.lower() == "xl/workbook.xml" for part in parts):
            raise InputError(
                f"{name} is a zip archive, but not an xlsx workbook. Unpack it, or save it as xlsx or CSV."
            )
        size = sum(part.file_size for part in parts)
        limits.check_unpacked(name, packed, size=size)
        if size > limits.SHEET_BYTES:
            raise InputError(f"{name} unpacks to more than {limits.SHEET_BYTES:,} bytes, the limit. Save it as CSV.")
        shared: list[int] = []
        uncomputed = 0
        for part in sorted(parts, key=lambda part: "sharedstrings" not in part.filename.lower()):
            if re.match(r"xl/(media|embeddings|pivotcache|drawings|calcchain|styles)", part.filename.lower()):
                continue
            rows = columns = unplaced = 0
            with archive.open(part) as xml:
                for piece in _pieces(name, xml):
                    if _LONG_TAG.search(piece):
                        raise ValueError("a cell's address is malformed")
                    texts = list(map(len, _SHARED_TEXT.split(piece)[1:]))
                    if max(texts, default=0) > limits.CELL_BYTES:
                        raise limits.long_cell(name)
                    shared += texts
                    uncomputed += len(_UNCOMPUTED.findall(piece)) - len(_TEXT_FORMULA.findall(piece))
                    places = _FILLED_CELL.findall(piece)
                    if loose := len(_ANY_CELL.findall(piece)) - len(places):
                        # Cells may leave out their address. Each row is then as wide as it has cells.
                        unplaced += loose
                        lines = re.split(_PREFIX + rb"row[\s>]", piece)
                        columns = max(columns, *(len(re.findall(_PREFIX + rb"c[\s/>]", line)) for line in lines))
                        rows = max([rows + len(lines) - 1, *(int(row[:12]) for row in _ROW.findall(piece))])
                    rows = max([rows, *(int(row[:12]) for row in {row for _, row in places})])
                    columns = max([columns, *map(_column_number, {letters for letters, _ in places})])
                    size += sum(shared[at] for at in map(int, _SHARED_USE.findall(piece)) if at < len(shared))
                    limits.check_unpacked(name, packed, size=size)
                    if max(rows * columns, unplaced) > limits.SHEET_CELLS:
                        raise InputError(
                            f"{name} has a sheet that spans {rows:,} rows by {columns:,} columns, and the limit is "
                            f"{limits.SHEET_CELLS:,} cells. Clear any stray cell far from the table, or save it as CSV."
                        )
    if uncomputed:
        warn(f"{name} has formulas with no saved value, which read as empty. Open it in a spreadsheet and save it.")


def _sheet(name: str, book: Any, wanted: str | None, expect: Sequence[str]) -> Any:
    """The sheet that was asked for, or else the first visible one that has most of the expected names."""
    sheets = [sheet for sheet in book.sheets_metadata if str(sheet.typ).endswith("WorkSheet")]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        alike = [title for title in names if title.strip().casefold() == wanted.strip().casefold()]
        numbered = [title for number, title in enumerate(names, 1) if str(number) == wanted]
        if not alike + numbered:
            raise InputError(f"{name} has no sheet {quoted(wanted)}. Its sheets are {listed(names, 12)}.")
        return book.get_sheet_by_name((alike + numbered)[0])
    visible = [sheet.name for sheet in sheets if str(sheet.visible).endswith(".Visible")]
    known, best, most = {fold(column) for column in expect}, None, -1
    for title in visible:
        if (sheet := book.get_sheet_by_name(title)).height:
            top = {fold(spelling(cell)) for row in sheet.to_python(nrows=50) for cell in row} if known else set()
            if len(known & top) > most:
                best, most = sheet, len(known & top)
            if most == len(known):
                break
    if best is None:
        raise InputError(f"{name} is empty: no visible sheet has any cells.")
    if len(visible) > 1:
        notice(f"{name}: reading sheet {quoted(best.name)} of {listed(visible)} (see {Option('sheet')}).")
    return best


def records(name: str, stream: IO[bytes], packed: int, dialect: FileOptions, expect: Sequence[str]) -> Iterator[Record]:
    """Each row with its number. Cells keep their types, and formulas give the value that was last saved."""
    from python_calamine import CalamineWorkbook

    try:
        _inspect(name, stream, packed)
        stream.seek(0)
        sheet = _sheet(name, CalamineWorkbook.from_filelike(stream), dialect.sheet, expect)
        rows = sheet.to_python(skip_empty_area=True)
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in the Rust reader is not an Exception.
        reason = " ".join(str(error).split())[:100]
        raise InputError(f"{name} is a damaged workbook ({reason}). Save it again as xlsx or CSV.") from None
    top = sheet.start[0] + 1 if rows else 1
    return ((line, cells) for line, cells in enumerate(rows, top) if line > (dialect.skip or 0))
