"""The few figures of an ``audit.json`` that stand beside a method's rank."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, FiniteFloat, ValidationError

from tellwhy.core import InputError, PathLike, warn


class _Figure(BaseModel):
    value: FiniteFloat | None = None
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None


class _Scores(BaseModel):
    auroc: _Figure | None = None
    accuracy: _Figure | None = None
    r2: _Figure | None = None


class _Explanation(BaseModel):
    kept: _Figure | None = None
    evaluated: _Scores | None = None
    mask_leak: _Figure | None = None
    verdicts: dict[str, str | None] = {}


class _Audit(BaseModel):
    format: Literal[1]
    explanations: dict[str, _Explanation]


def read_audits(audits: Iterable[PathLike], methods: list[str]) -> dict[str, dict[str, Any]]:
    """Each method's audit, matched by name, from ``audit.json`` files or their folders."""
    audited: dict[str, dict[str, Any]] = {}
    for given in audits:
        path = Path(given, "audit.json") if Path(given).is_dir() else Path(given)
        try:
            explanations = _Audit.model_validate_json(path.read_bytes()).explanations
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Give the folder of a `tellwhy audit`.") from None
        except ValidationError:
            raise InputError(f"{path} is not an audit of format 1. Give the folder of a `tellwhy audit`.") from None
        shared = [name for name in methods if name in explanations]
        if not shared:
            warn(f"{path} is not shown: it audits {list(explanations)}, and the study's methods are {methods}.")
        for name in shared:
            if name in audited:
                raise InputError(f"{path} audits {name!r}, and so does an earlier audit. Give one for each method.")
            audited[name] = explanations[name].model_dump()
    return audited
