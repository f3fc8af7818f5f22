"""What a translator's ``explain`` returns."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tellwhy.core.errors import InputError
from tellwhy.core.files import PathLike, atomic, spreadsheet_safe, write_text
from tellwhy.core.notices import notice
from tellwhy.translation.attention import name_heads
from tellwhy.translation.operations import Translation, spell

_ON_A_PAGE, _IN_A_NOTEBOOK = 200, 5


@dataclass(frozen=True, repr=False, eq=False)
class Translations:
    translations: Sequence[Translation]
    operations: bool
    """False for the plain-text control, whose links come from its attention."""
    ids: Sequence[str | None] | None
    skipped: Mapping[int, str]
    """Why a row was not translated."""

    def __len__(self) -> int:
        return len(self.translations)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: Any) -> Any:
        """One row as ``explain`` writes it in JSON Lines, or a list for a slice."""
        at = range(len(self))[row]
        if isinstance(at, range):
            return [self[i] for i in at]
        found = self.translations[at]
        record: dict[str, Any] = {"row": at} if self.ids is None else {"row": at, "id": self.ids[at]}
        record["prediction"], record["links"] = " ".join(found.words), [list(link) for link in found.links]
        record["operations"] = spell(found.program)
        if at in self.skipped:
            record["skipped"] = self.skipped[at]
        if found.cut_short:
            record["cut_short"] = True
        if found.attention is not None:
            record["attention"] = found.attention.astype(float).round(3).tolist()
        return record

    def __repr__(self) -> str:
        return f"<Translations of {len(self):,} rows>"

    def heads(self) -> dict[str, dict[str, float]] | None:
        """The attention heads that best follow the read head and look ahead of it. It needs ``attention=True``."""
        return name_heads(self.translations)

    def _page(self, most: int) -> str:
        from tellwhy.translation.pages import translations_page

        shown = list(zip(self[:most], self.translations, strict=False))
        return translations_page(shown, len(self), self.operations, self.heads())

    def _repr_html_(self) -> str:
        from tellwhy.translation.pages import framed

        return framed(self._page(_IN_A_NOTEBOOK))

    def save(self, path: PathLike) -> None:
        """Write ``.jsonl``, ``.csv`` (links in the Pharaoh format) or ``.html``."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".jsonl", ".csv", ".html"):
            raise InputError(f"{path} names no format for translations. End it in .jsonl, .csv or .html.")
        if suffix == ".html":
            if len(self) > _ON_A_PAGE:
                notice(f"The page shows the first {_ON_A_PAGE} of {len(self):,} rows. A .jsonl or .csv file holds all.")
            return write_text(path, self._page(_ON_A_PAGE))
        with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            if suffix == ".jsonl":
                file.writelines(json.dumps(record) + "\n" for record in self)
            else:
                csv.writer(file).writerows(self._table())

    def _table(self) -> Iterator[list[object]]:
        names = ["row", *(() if self.ids is None else ("id",)), "source", "prediction", "links", "operations", "note"]
        yield list(names)
        for record, found in zip(self, self.translations, strict=True):
            cells = record | {
                "source": " ".join(found.source),
                "links": " ".join(f"{source}-{target}" for source, target in found.links),
                "operations": " ".join(record["operations"]),
                "note": "cut short" if found.cut_short else record.get("skipped", ""),
            }
            yield [spreadsheet_safe(cells[name]) for name in names]
