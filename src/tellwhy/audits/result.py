"""A finished audit."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tellwhy.core import PathLike, check_output, is_main_process, write_text
from tellwhy.reports.wording import overall

FORMAT = 1
FILES = ("audit.json", "report.html")


class Audit(Mapping[str, Any]):
    """Reads as the dict that ``audit.json`` holds, and draws its report in a notebook."""

    def __init__(self, content: dict[str, Any], draw: Callable[[], str]) -> None:
        self._content, self._draw = {"format": FORMAT} | content, draw

    def __getitem__(self, key: str) -> Any:
        return self._content[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def _entries(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for target, part in self.get("targets", {"": self}).items():
            for name, entry in part["explanations"].items():
                yield f"{name} ({target})" if target else name, entry

    @property
    def verdict(self) -> str:
        """The worst of all the verdicts: fail, else inconclusive, else pass. With none at all, inconclusive."""
        return overall(*(entry for _, entry in self._entries()))

    def save(self, folder: PathLike) -> None:
        """Write ``audit.json`` and ``report.html``."""
        if is_main_process():
            check_output(folder, folder=True)
            contents = json.dumps(self._content, indent=1, allow_nan=False) + "\n", self._draw()
            for name, content in zip(FILES, contents, strict=True):
                write_text(Path(folder) / name, content)

    def __repr__(self) -> str:
        lines = []
        for name, entry in self._entries():
            lines += [
                name,
                *(f"  {test}: {verdict}. {entry['reasons'][test]}" for test, verdict in entry["verdicts"].items()),
                *(f"  {remark}" for remark in entry.get("remarks", ())),
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from tellwhy.reports.render import framed

        return framed(self._draw())
