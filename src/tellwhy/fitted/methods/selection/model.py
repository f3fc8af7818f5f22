"""One objective for every method that selects in a single pass: REAL-X, L2X, INVASE, BASE-X and the text rationales.

    minimise  E_{s ~ gate(selector(x))} [ loss(predictor(x, s), target) ] + the cost of the selection's size

A ``Preset`` says which gate, which gradient estimator, and whether the predictor learns from the selector's masks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from tellwhy.core import Amount
from tellwhy.fitted.base import Batch, Evidence, EvidenceNetwork, Network, Task, gradients, repeat, top
from tellwhy.fitted.base.gates import Bernoulli, Concrete, Gate
from tellwhy.fitted.base.objective import Objective, frozen, weighted_mean
from tellwhy.fitted.base.units import TensorUnits, ceilings
from tellwhy.fitted.methods.selection.size_control import Size
from tellwhy.fitted.methods.surrogate import SurrogateObjective
from tellwhy.fitted.networks.mil import UnitScorer
from tellwhy.fitted.training.plan import Estimator


@dataclass(frozen=True)
class Preset:
    gate: Callable[[], Gate] = Bernoulli
    estimator: Estimator | None = None
    """None takes the one that the kind of data's plan names."""
    predictor: Literal["first", "beside", "joint"] = "joint"
    """It learns on random masks, before the selector or in the same steps; or jointly, on the selector's masks."""
    samples: int = 4
    """Masks for each row, for the score function."""
    temperature: float = 0.1
    """REBAR's τ."""
    control: bool = False
    """INVASE's baseline: the loss of a second network on the whole input."""
    lr_scale: float = 1.0
    """The predictor's learning rate as a share of the selector's."""


PRESETS = {
    "realx": Preset(predictor="first", temperature=0.5),
    "l2x": Preset(Concrete, "pathwise"),
    "invase": Preset(estimator="score", samples=1, control=True),
    "basex": Preset(estimator="rebar"),
}
PAPER_REALX = Preset(estimator="rebar", predictor="beside")
"""Algorithm 1 of Jethani et al.: interleaved updates, REBAR at τ = 0.1, Bernoulli(0.5) masks, the label as target."""


def under_ceiling(scores: Tensor, present: Tensor, keep: Amount | None) -> Tensor:
    return present if keep is None else top(scores, ceilings(keep, present), present)


class Selection(EvidenceNetwork):
    """A selector that sees the whole input, and a predictor that sees only what it keeps.

    ``tuning`` may hold ``keep`` (a ceiling), ``threshold`` (on the gate's scores), ``least`` (units that every row
    keeps), ``places`` (a prior for each unit's score) and ``calibration`` (a scale and biases for the logits from the
    evidence).
    """

    def __init__(self, units: TensorUnits, task: Task, predictor: Network, selector: Network, gate: Gate) -> None:
        super().__init__(units, task)
        self.predictor, self.selector, self.gate = predictor, selector, gate

    def scores(self, x: Tensor, present: Tensor) -> Tensor:
        scores = self.gate.score(self.selector(x, present), present, self.tuning.get("threshold", 0.0))
        return scores + scores.new_tensor(self.tuning["places"]) if "places" in self.tuning else scores

    def cut(self, scores: Tensor, present: Tensor, keep: Amount | None = None) -> Tensor:
        """The hard mask that a person sees."""
        if keep is None and "keep" in self.tuning:
            keep = Amount.parse(self.tuning["keep"])
        mask = under_ceiling(scores, present, keep)
        if "threshold" in self.tuning:
            mask = mask * (scores > self.tuning["threshold"])
            if self.tuning.get("least"):
                mask = torch.maximum(mask, top(scores, self.tuning["least"], present))
        return mask

    def forward(self, x: Tensor, keep: Amount | None = None) -> Evidence:
        present = self.units.present(x)
        scores = self.scores(x, present)
        mask = self.cut(scores, present, keep)
        return Evidence(self.read(x, mask), mask, scores, {})

    def most(self) -> int | None:
        count = self.units.count
        return Amount.parse(self.tuning["keep"]).ceiling(count) if count and "keep" in self.tuning else count

    def read(self, x: Tensor, mask: Tensor) -> Tensor:
        output = self.predictor(x, mask).float()
        if "calibration" not in self.tuning:
            return output
        scale, bias = self.tuning["calibration"]
        return scale * output + output.new_tensor(bias)

    def full(self, x: Tensor) -> Tensor:
        return self.predictor(x, self.units.present(x)).float()

    @property
    def finding(self) -> int | None:
        return self.predictor.finding if isinstance(self.predictor, UnitScorer) else None


class Selecting(Objective):
    def __init__(self, model: Selection, preset: Preset, size: Size, control: Network | None = None) -> None:
        super().__init__()
        self.model, self.size = model, size
        self.estimator, self.learns, self.samples = preset.estimator, preset.predictor, preset.samples
        self.temperature, self.lr_scale = preset.temperature, preset.lr_scale
        self.frozen = ("model.predictor",) if self.learns == "first" else ()
        self.control = control
        self.random = (
            SurrogateObjective(model.predictor, model.units, model.task, "half") if self.learns == "beside" else None
        )

    def parameter_groups(self) -> list[dict[str, Any]]:
        model = self.model
        networks = [(model.selector, 1.0), (model.predictor, self.lr_scale)]
        networks += [(self.control, 1.0)] if self.control else []
        groups = [
            group | {"lr_scale": lr_scale * group.get("lr_scale", 1.0)}
            for network, lr_scale in networks
            for group in network.parameter_groups()
        ]
        return [*groups, {"params": list(model.gate.parameters())}]

    def forward(self, batch: Batch) -> Tensor:
        if self.random is None:
            return self._selection_loss(batch)
        # The predictor's own loss comes first, so that its random numbers never depend on the selector's.
        loss = self.random(batch)
        with frozen(self.model.predictor):
            return loss + self._selection_loss(batch)

    def _selection_loss(self, batch: Batch) -> Tensor:
        model, task = self.model, self.model.task
        x = model.units.jitter(batch.x)
        present = model.units.present(x)
        heads = self.size.constrain(model.gate, model.selector(x, present).float(), present)
        prepared = model.predictor.prepare(x)

        def cost(masks: Tensor) -> Tensor:
            outputs = model.predictor.read(repeat(prepared, len(masks)), masks.flatten(0, 1))
            outputs = outputs.unflatten(0, masks.shape[:2])
            if self.learns == "first":
                return task.loss(outputs, batch.y) + self.size.sampled_cost(masks, present)
            return torch.stack([task.batch_loss(one, batch) for one in outputs]) + self.size.sampled_cost(
                masks, present
            )

        extra: Tensor | float = model.selector.penalty()
        baseline: Tensor | float = 0.0
        if self.control is not None:
            baseline = task.loss(self.control(x, present), batch.y)
            extra = extra + weighted_mean(baseline, batch)
        if isinstance(model.gate, Concrete):
            # The paper gives no temperature. Held at 0.1 from the start, the selector settles on its first few units.
            counts = self.size.counts(present), self.size.most(present.shape[1])
            draw = model.gate.draw(heads, present, *counts, 2 * 0.05**self.progress)
            return weighted_mean(cost(draw.mask[None])[0], batch) + extra
        estimate = {
            "pathwise": gradients.pathwise,
            "relaxed": partial(gradients.relaxed, progress=self.progress),
            "score": partial(gradients.score_function, samples=self.samples, baseline=baseline),
            "rebar": partial(gradients.rebar, temperature=self.temperature),
        }[self.estimator or "score"]
        surrogate, probability = estimate(model.gate, heads, present, cost)  # type: ignore[operator]
        return weighted_mean(surrogate, batch) + self.size.expected_cost(probability, present) + extra

    def validate(self, batch: Batch) -> Tensor:
        """The loss of the hard masks that a person would see."""
        model = self.model
        present = model.units.present(batch.x)
        mask, price = self.size.decide(model.gate, model.selector(batch.x, present).float(), present)
        return weighted_mean(model.task.loss(model.read(batch.x, mask), batch.y), batch) + price
