"""How much evidence a row may keep."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tellwhy.core.errors import InputError
from tellwhy.core.messages import Option
from tellwhy.core.units import Units

_KEEP = Option("keep")


@dataclass(frozen=True)
class Amount:
    """A number of units, or a share of each row's."""

    value: float
    is_share: bool

    @classmethod
    def parse(cls, given: object, option: str = _KEEP) -> Amount:
        """``4`` is a count. ``"10%"`` and ``0.1`` are shares."""
        text = str(given).strip()
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            value = math.nan
        is_share = text.endswith("%") or value < 1
        value = value / 100 if text.endswith("%") else value
        if not 0 < value <= (1 if is_share else 1e9):
            raise InputError(f"{option} is {given!r}. Give a number of units such as 4, or a share such as 10%.")
        return cls(value, is_share)

    def __str__(self) -> str:
        return f"{self.value * 100:.6g}%" if self.is_share else f"{self.value:.6g}"

    def of(self, units: float) -> float:
        """The amount as a number of units, not rounded."""
        return self.value * units if self.is_share else min(self.value, units)

    def ceiling(self, units: int) -> int:
        """Rounded down, and at least one."""
        return max(1, math.floor(self.of(units) + 1e-9))


@dataclass(frozen=True)
class Budget:
    """What the user asked for. With no ``keep`` and no ``mean``, the method chooses on validation rows."""

    keep: Amount | None = None
    """A ceiling for every row."""
    mean: Amount | None = None
    """An average over rows."""
    tolerance: float | None = None
    """The paper's rule: the smallest selection whose validation accuracy is within this share of the full input's."""

    @property
    def amount(self) -> Amount | None:
        return self.mean or self.keep


def check_fits(amount: Amount | None, option: str, units: Units) -> None:
    count = units.count
    if amount is None or amount.is_share:
        return
    if count is not None and amount.value > count:
        raise InputError(f"{option} is {amount}, but the input has only {count} {units.plural}. Give at most {count}.")
    if option == _KEEP and amount.value % 1:
        raise InputError(
            f"{Option('keep')} is {amount}. Give a whole number, a share such as 10%, or use {Option('keep_mean')}."
        )


def ladder(most: int) -> list[int]:
    """Sizes up to ``most``: every one while they are small, then steps of a fifth."""
    sizes = [1]
    while sizes[-1] < most:
        sizes.append(min(most, max(sizes[-1] + 1, int(sizes[-1] * 1.2))))
    return sizes
