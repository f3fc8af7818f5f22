"""A result that reads as a dict, saves as JSON with a page beside it, and draws that page in a notebook."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from tellwhy.core import PathLike, check_output, is_main_process
from tellwhy.core.files import write_together


class Saved(Mapping[str, Any]):
    _json: ClassVar[str]
    _format: ClassVar[int]

    def __init__(self, content: dict[str, Any], draw: Callable[[], str]) -> None:
        self._content, self._draw = {"format": self._format} | content, draw

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the finished page, and not the data or the model that it is drawn from."""
        return {**vars(self), "_draw": partial(str, self._draw())}

    def __getitem__(self, key: str) -> Any:
        return self._content[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def save(self, folder: PathLike) -> None:
        """Write the JSON, and ``report.html``."""
        if is_main_process():
            check_output(folder, folder=True)
            content = json.dumps(self._content, indent=1, allow_nan=False) + "\n"
            write_together({Path(folder, self._json): content, Path(folder, "report.html"): self._draw()})

    def _repr_html_(self) -> str:
        from tellwhy.reports.render import framed

        return framed(self._draw())
