"""A finished audit."""

from collections.abc import Iterator
from typing import Any

from tellwhy.reports.saved import Saved
from tellwhy.reports.verdicts import overall

FORMAT = 1


class Audit(Saved):
    """The result of ``tellwhy.audit``. It reads as the dict in ``audit.json``, and draws its report in a notebook.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> result = tellwhy.audit(X, tellwhy.fit(X, y, keep=2, epochs=2), y=y, epochs=2)
        >>> result.verdict in ("pass", "fail", "inconclusive")
        True
        >>> result.save("audit")  # Writes report.html and audit.json.
    """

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
