"""A finished audit."""

from collections.abc import Iterator
from typing import Any

from tellwhy.reports.saved import Saved
from tellwhy.reports.verdicts import overall

FORMAT = 1


class Audit(Saved):
    """Reads as the dict that ``audit.json`` holds, and draws its report in a notebook."""

    _json, _format = "audit.json", FORMAT

    def _entries(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for target, part in self.get("targets", {"": self}).items():
            for name, entry in part["explanations"].items():
                yield f"{name} ({target})" if target else name, entry

    @property
    def verdict(self) -> str:
        """The worst of all the verdicts: fail, else inconclusive, else pass. With none at all, inconclusive."""
        return overall(*(entry for _, entry in self._entries()))

    def __repr__(self) -> str:
        lines = []
        for name, entry in self._entries():
            lines += [
                name,
                *(f"  {test}: {verdict}. {entry['reasons'][test]}" for test, verdict in entry["verdicts"].items()),
                *(f"  {remark}" for remark in entry.get("remarks", ())),
            ]
        return "\n".join(lines)
