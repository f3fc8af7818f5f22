"""What a translator's ``explain`` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tellwhy.core import InputError, PathLike, notice
from tellwhy.fitted.translation.attention import name_heads
from tellwhy.fitted.translation.operations import Translation, spell
from tellwhy.reports.records import write_records

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IN_A_NOTEBOOK, _ON_A_PAGE = 5, 200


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
        one = self.translations[at]
        record: dict[str, Any] = {"row": at} if self.ids is None else {"row": at, "id": self.ids[at]}
        record["prediction"], record["links"] = " ".join(one.words), [list(link) for link in one.links]
        record["operations"] = spell(one.program)
        if at in self.skipped:
            record["skipped"] = self.skipped[at]
        if one.cut_short:
            record["cut_short"] = True
        if one.attention is not None:
            record["attention"] = one.attention.astype(float).round(3).tolist()
        return record

    def __repr__(self) -> str:
        return f"<Translations of {len(self):,} rows>"

    def heads(self) -> dict[str, dict[str, float]] | None:
        """The attention heads that best follow the read head and look ahead of it. It needs ``attention=True``."""
        return name_heads(self.translations)

    def plot(self, row: int = 0) -> "Figure":
        """A matplotlib figure: the source down the left, the translation down the right, and their links."""
        from tellwhy.reports.figures import figure_of_links

        if not -len(self) <= row < len(self):
            raise InputError(f"There is no row {row} to plot. Give one from 0 to {len(self) - 1:,}.")
        one = self.translations[row]
        return figure_of_links(one.source, one.words, one.links)

    def _page(self, most: int) -> str:
        from tellwhy.fitted.translation.pages import translations_page

        shown = list(zip(self[:most], self.translations, strict=False))
        return translations_page(shown, len(self), self.operations, self.heads())

    def _repr_html_(self) -> str:
        from tellwhy.reports.render import framed

        return framed(self._page(_IN_A_NOTEBOOK))

    def save(self, path: PathLike) -> None:
        """Write ``.jsonl``, ``.csv`` (links in the Pharaoh format) or ``.html``."""
        write_records(path, self, self._table(), lambda: self._page(_ON_A_PAGE))
        if len(self) > _ON_A_PAGE and str(path).lower().endswith(".html"):
            notice(f"The page draws the first {_ON_A_PAGE} of {len(self):,} rows. Write .jsonl or .csv for them all.")

    def _table(self) -> Iterator[list[object]]:
        names = ["row", *(() if self.ids is None else ("id",)), "source", "prediction", "links", "operations", "note"]
        yield list(names)
        for record, one in zip(self, self.translations, strict=True):
            cells = record | {
                "source": " ".join(one.source),
                "links": " ".join(f"{source}-{target}" for source, target in one.links),
                "operations": " ".join(record["operations"]),
                "note": "cut short" if one.cut_short else record.get("skipped", ""),
            }
            yield [cells[name] for name in names]
