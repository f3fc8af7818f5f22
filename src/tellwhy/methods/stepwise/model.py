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

from tellwhy.core import Amount, Evidence, Explainer, InputError, Network, Task, Units, exporting


class Step(NamedTuple):
    mask: Tensor
    """[B, U] all that has been revealed so far."""
    output: Tensor
    """[B, K] the prediction from it."""


class Stepwise(Explainer):
    """``tuning`` holds:

    - ``ends``: how many units are revealed by the end of each round;
    - ``floor`` (optional): a row stops once the policy's best score is at most this;
    - ``edges`` and ``settled`` (optional): for each round, bins of ``certainty``, and which bins stop there;
    - ``fixed`` (optional): for sizes where one mask for all rows did better on validation rows, that mask;
    - ``keep`` (optional): the user's ceiling, where rows differ in length.
    """

    leak_free = True

    def __init__(self, units: Units, task: Task, predictor: Network, policy: Network) -> None:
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

    def _size(self, keep: Amount | None) -> int:
        fitted, count = self.tuning["ends"][-1], self.units.count or 1
        if keep is not None and keep.ceiling(count) > fitted and "floor" not in self.tuning:
            raise InputError(
                f"--keep {keep} is more than the {fitted} {self.units.plural} that this model was fitted to reveal. "
                "Give that many or fewer, or fit again with a larger --keep."
            )
        return fitted if keep is None else min(fitted, keep.ceiling(count))

    def _room(self, present: Tensor, keep: Amount | None) -> Tensor | None:
        """[B] where rows differ in length, the most that each may keep, since a share is of its own units."""
        if not self.units.padded:
            return None
        fitted = Amount.parse(self.tuning.get("keep", "100%")).ceilings(present)
        return fitted if keep is None else torch.minimum(fitted, keep.ceilings(present))

    def walk(self, x: Tensor, keep: Amount | None = None) -> Iterator[Step]:
        """The state with nothing revealed, then after each round. A row that has stopped repeats its last state."""
        size, tuning = self._size(keep), self.tuning
        fixed = self.fixed(size)
        # When to stop was learnt for the fitted size, so it holds only on the same path.
        stops = tuning.get("settled", ()) if fixed == self.fixed(self.most()) else ()
        seen, looked_at = self.predictor.prepare(x), self.policy.prepare(x)
        present = self.units.present(x)
        mask, room = torch.zeros_like(present), self._room(present, keep)
        output = self.predictor.blank(seen, mask).float().expand(x.shape[0], -1)
        yield Step(mask, output)
        going = torch.ones_like(mask[:, 0], dtype=torch.bool)
        for index, (start, end) in enumerate(pairwise([0, *(e for e in tuning["ends"] if e < size), size])):
            # Finished rows are dropped, except in an exported graph, whose shapes cannot depend on the data.
            rows = slice(None) if exporting() or going.all() else going.nonzero()[:, 0]
            if fixed is not None:
                picked = torch.tensor(fixed[start:end], device=x.device).expand(mask[rows].shape[0], -1)
            else:
                scores = self.policy.read(looked_at[rows], mask[rows]) if index else self.policy.blank(looked_at, mask)
                best, picked = _best(
                    torch.where(mask[rows] >= present[rows], -torch.inf, scores[..., 0].float()), end - start
                )
                if "floor" in tuning and index:
                    going = _put(going, rows, going[rows] & (best[:, 0] > tuning["floor"]))
            moving = going[rows][:, None]
            grown = mask[rows].scatter(1, picked, 1.0)
            if room is not None:
                fitting = torch.arange(start, end, device=x.device) < room[rows][:, None]
                grown = torch.maximum(mask[rows], grown.scatter(1, picked, fitting.float()) * present[rows])
            mask = _put(mask, rows, torch.where(moving, grown, mask[rows]))
            output = _put(
                output, rows, torch.where(moving, self.predictor.read(seen[rows], mask[rows]).float(), output[rows])
            )
            yield Step(mask, output)
            if index < len(stops):
                edges, settled = (torch.tensor(tuning[key][index], device=x.device) for key in ("edges", "settled"))
                going = going & ~settled[(self.certainty(output)[:, None] > edges).sum(1)]
            if not exporting() and not going.any():
                return

    def forward(self, x: Tensor, keep: Amount | None = None) -> Evidence:
        """A unit's ``effect`` is the change at its step, shared equally by the units of that round."""
        steps = list(self.walk(x, keep))
        mask, output = steps[-1]
        path = self.task.signed(torch.stack([step.output for step in steps], 1), output)
        step, effect = torch.zeros_like(mask), torch.zeros_like(mask)
        for number, (before, after) in enumerate(pairwise(steps), 1):
            new = after.mask - before.mask
            step = step + number * new
            effect = effect + new * ((path[:, number] - path[:, number - 1]) / new.sum(1).clamp_min(1))[:, None]
        score = mask * (self.tuning["ends"][-1] + 1 - step)
        return Evidence(output, mask, score, {"step": step.long(), "effect": effect}, path[:, 0])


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
