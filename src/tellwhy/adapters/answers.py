"""The answers that one run has had from a model, and those that it takes over from a run that was interrupted."""

import json
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.adapters.memory import Store
from tellwhy.adapters.outputs import RawOutput
from tellwhy.core.pickling import PickledAsSnapshot

_CONFIRMATIONS = 24
_WORTH_OF_A_NEW_ANSWER = 5
"""A changed model often gives the same label again, and hardly ever the same number. So of an interrupted run's
answers, five are confirmed where all differ, and up to twenty where they are alike."""
_ROUNDING = 1e-4


class Answers(PickledAsSnapshot):
    """Each is a ``RawOutput`` of one row, under its input's digest. With a ``path``, they outlast the process."""

    def __init__(self, path: Path | None = None) -> None:
        self._store, self._is_lasting = Store(path), path is not None
        self.are_inherited = path is not None and path.exists()
        """Whether some come from an interrupted run, since which the model may have changed."""
        self._begin()

    def _begin(self) -> None:
        self._run, self._doubt = secrets.token_hex(4), _CONFIRMATIONS
        self._confirmed: dict[bytes, str] = {}

    def get(self, digests: Iterable[bytes]) -> tuple[dict[bytes, RawOutput], list[bytes]]:
        """Those that are known, and those among them that the model must give again before any is trusted."""
        known, doubted, doubt, seen = {}, [], self._doubt, set(self._confirmed.values())
        for digest, entry in self._store.get(digests).items():
            run, values, decisions, classes, form, picked = json.loads(entry)
            known[digest] = RawOutput(np.array(*values), classes, form, decisions and np.array(*decisions), picked)
            if doubt > 0 and run != self._run and digest not in self._confirmed:
                doubted.append(digest)
                doubt -= _worth(known[digest], seen)
        return known, doubted

    def confirm(self, earlier: Mapping[bytes, RawOutput], fresh: Mapping[bytes, RawOutput]) -> bool:
        """Whether the model still gives the ``earlier`` answers. If not, only the ``fresh`` ones are kept."""
        if not all(_agree(earlier[digest], raw) for digest, raw in fresh.items()):
            self._store.clear()
            for digest, raw in fresh.items():
                self.put([digest], raw)
            return False
        for digest in fresh:
            self._doubt -= _worth(earlier[digest], set(self._confirmed.values()))
            self._confirmed[digest] = repr(earlier[digest].values.tolist())
        return True

    def put(self, digests: list[bytes], raw: RawOutput) -> None:
        """Labels that JSON cannot hold, such as dates, are not kept."""
        values = _by_row(raw.values)
        decisions = [None] * len(values) if raw.decisions is None else _by_row(raw.decisions)
        entries = ([self._run, *one, raw.classes, raw.form, raw.picked] for one in zip(values, decisions, strict=True))
        with suppress(TypeError):
            self._store.put({key: json.dumps(entry).encode() for key, entry in zip(digests, entries, strict=True)})

    def interrupted(self) -> None:
        self.are_inherited = True

    def resume(self) -> None:
        """Whatever an interrupted run left is doubted again."""
        if self.are_inherited:
            self._begin()

    def finished(self) -> None:
        """A file stays until the command has written its output."""
        if not self._is_lasting:
            self._store.clear()
            self.are_inherited = False


def _by_row(array: np.ndarray) -> list[Any]:
    """For each row, the arguments from which ``np.array`` makes it again."""
    return [([row], array.dtype.str) for row in array.tolist()]


def _worth(raw: RawOutput, seen: set[str]) -> int:
    before = len(seen)
    seen.add(repr(raw.values.tolist()))
    return _WORTH_OF_A_NEW_ANSWER if len(seen) > before else 1


def _agree(one: RawOutput, other: RawOutput) -> bool:
    if one.values.shape != other.values.shape or one.classes != other.classes:
        return False
    if not np.array_equal(one.decisions, other.decisions):  # type: ignore[arg-type]
        return False
    if one.values.dtype.kind == other.values.dtype.kind == "f":
        return np.allclose(one.values, other.values, _ROUNDING, _ROUNDING**2)
    return one.values.tolist() == other.values.tolist()
