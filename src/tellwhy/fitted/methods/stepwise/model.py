"""Evidence that cannot leak (after Oosterhuis, Lyu and Anand 2024).

Everything starts hidden. A policy that sees only what has been revealed chooses what to reveal next, and nothing is
hidden again. The mask, and so the prediction, is then a function of the revealed values alone, whatever the weights.
Where the units have a glance, that is revealed from the start.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from tellwhy.core import Amount, InputError, Option
from tellwhy.fitted.base import Evidence, EvidenceNetwork, Network, Task, exporting
from tellwhy.fitted.base.units import TensorUnits, ceilings
from tellwhy.fitted.methods.stepwise.evaluating import MaskedEvaluator

_ROUNDING = 2e-5
"""Many rows lie exactly on the edge of a bin, and must fall on one side of it in any batch and on any device."""


class Step(NamedTuple):
    mask: Tensor
    """[B, U] all that has been revealed so far."""
    output: Tensor
    """[B, K] the prediction from it."""


class Stepwise(EvidenceNetwork):
    """``tuning`` holds:

    - ``ends``: how many units are revealed by the end of each round;
    - ``floor`` (optional): a row stops once the policy's best score is at most this;
    - ``edges`` and ``settled`` (optional): for each round, bins of ``certainty``, and which bins stop there;
    - ``fixed`` (optional): for sizes where one mask for all rows did better on validation rows, that mask;
    - ``keep`` (optional): the user's ceiling, where rows differ in length.
    """

    leak_free = True

    def __init__(self, units: TensorUnits, task: Task, predictor: Network, policy: Network) -> None:
        super().__init__(units, task)
        self.predictor, self.policy = predictor, policy
        self.tuning = {"ends": rounds(units.count or 1, 3)}

    def read(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.predictor(x, mask).float()

    def most(self) -> int:
        return int(self.tuning["ends"][-1])

    def fixed(self, size: int) -> list[int] | None:
        """The units that every row follows at this size, if the policy was set aside there."""
        return self.tuning.get("fixed", {}).get(str(size))

    def certainty(self, output: Tensor) -> Tensor:
        return self.task.signed(output, output)

    @staticmethod
    def bins(certainty: Tensor, edges: Tensor) -> Tensor:
        return (certainty[:, None] - _ROUNDING > edges).sum(1)

    def _size(self, keep: Amount | None) -> int:
        fitted, count = self.tuning["ends"][-1], self.units.count or 1
        if keep is not None and keep.ceiling(count) > fitted and "floor" not in self.tuning:
            raise InputError(
                f"{Option('keep', keep)} is more than the {fitted} {self.units.plural} that this model was fitted to "
                f"reveal. Give that many or fewer, or fit again with a larger {Option('keep')}."
            )
        return fitted if keep is None else min(fitted, keep.ceiling(count))

    def _room(self, present: Tensor, keep: Amount | None) -> Tensor | None:
        """[B] where rows differ in length, the most that each may keep, since a share is of its own units."""
        if not self.units.padded:
            return None
        fitted = ceilings(Amount.parse(self.tuning.get("keep", "100%")), present)
        return fitted if keep is None else torch.minimum(fitted, ceilings(keep, present))

    def _course(self, keep: Amount | None) -> tuple[list[tuple[int, int]], list[int] | None, list[list[bool]]]:
        """Each round's start and end; any fixed units; and for the first rounds, the bins that stop."""
        size = self._size(keep)
        fixed, ends = self.fixed(size), [end for end in self.tuning["ends"] if end < size]
        # When to stop was learnt for the fitted size, so it holds only on the same path.
        stops = self.tuning.get("settled", []) if fixed == self.fixed(self.most()) else []
        return list(pairwise([0, *ends, size])), fixed, stops

    def walk(self, x: Tensor, keep: Amount | None = None) -> Iterator[Step]:
        """The state with nothing revealed, then after each round. A row that has stopped repeats its last state."""
        (spans, fixed, stops), tuning = self._course(keep), self.tuning
        predict, choose = (MaskedEvaluator(network, self.units, x) for network in (self.predictor, self.policy))
        present = self.units.present(x)
        mask, room = torch.zeros_like(present), self._room(present, keep)
        output = predict.blank(mask).float().expand(x.shape[0], -1)
        yield Step(mask, output)
        going = torch.ones_like(mask[:, 0], dtype=torch.bool)
        for index, (start, end) in enumerate(spans):
            # Finished rows are dropped, except in an exported graph, whose shapes cannot depend on the data.
            rows = slice(None) if exporting() or going.all() else going.nonzero()[:, 0]
            before = mask[rows]
            if fixed is not None:
                picked = torch.tensor(fixed[start:end], device=x.device).expand(before.shape[0], -1)
            else:
                scores = choose(rows, before) if index else choose.blank(mask)
                best, picked = _best(
                    torch.where(before >= present[rows], -torch.inf, scores[..., 0].float()), end - start
                )
                if "floor" in tuning and index:
                    going = _put(going, rows, going[rows] & (best[:, 0] > tuning["floor"]))
            moving = going[rows][:, None]
            revealed = moving.float().expand_as(picked)
            if room is not None:
                revealed = revealed * (torch.arange(start, end, device=x.device) < room[rows][:, None])
                revealed = revealed * present[rows].gather(1, picked)
            after = torch.maximum(before, before.scatter(1, picked, revealed))
            mask = _put(mask, rows, after)
            output = _put(output, rows, torch.where(moving, predict(rows, after).float(), output[rows]))
            yield Step(mask, output)
            if index < len(stops) and any(stops[index]):
                edges, settled = (torch.tensor(tuning[key][index], device=x.device) for key in ("edges", "settled"))
                going = going & ~settled[self.bins(self.certainty(output), edges)]
            if not exporting() and not going.any():
                return

    def forward(self, x: Tensor, keep: Amount | None = None) -> Evidence:
        """A unit's ``effect`` is the change at its step, shared equally by the units of that round."""
        masks, outputs = zip(*self.walk(x, keep), strict=True)
        mask, path = masks[-1], self.task.signed(torch.stack(outputs, 1), outputs[-1])
        step = (mask * (len(masks) - sum(masks[1:]))).long()
        counts = torch.stack([one.sum(1) for one in masks], 1)
        shares = (path[:, 1:] - path[:, :-1]) / (counts[:, 1:] - counts[:, :-1]).clamp_min(1)
        effect = torch.cat([torch.zeros_like(shares[:, :1]), shares], 1).gather(1, step)
        return Evidence(
            outputs[-1], mask, mask * (self.most() + 1 - step), {"step": step, "effect": effect}, path[:, 0]
        )


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's highest scores and their units. Ties go to the earlier unit, which ``topk`` does not promise."""
    best, units = scores.max(1, keepdim=True) if count == 1 else scores.sort(dim=1, descending=True, stable=True)
    return best[:, :count], units[:, :count]


def _put(whole: Tensor, rows: Tensor | slice, part: Tensor) -> Tensor:
    return part if isinstance(rows, slice) else whole.index_put((rows,), part)


def rounds(size: int, most: int) -> list[int]:
    """Where each round ends, when ``size`` units are revealed in at most ``most`` rounds of nearly equal length."""
    count = min(size, most)
    return [-(-size * number // count) for number in range(1, count + 1)]
