"""Draw docs/images/hardkuma.svg, the HardKuma distribution with a = b = 0.5, from the gate's own formulas."""

from pathlib import Path

import matplotlib
import torch
from matplotlib.figure import Figure
from torch.distributions import Kumaraswamy

from tellwhy.fitted.methods.rationales.hardkuma import HIGH, LOW, Kuma

BLUE, ORANGE = "#0072b2", "#d55e00"


def draw():
    kuma = Kuma(torch.tensor(0.5), torch.tensor(0.5))
    k = (1 - torch.linspace(0.01, torch.pi - 0.01, 400).cos()) / 2
    stretched, density = LOW + (HIGH - LOW) * k, Kumaraswamy(*kuma).log_prob(k).exp() / (HIGH - LOW)
    zero, _, one = (float(outcome.exp()) for outcome in kuma.log_outcomes())
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(k, Kumaraswamy(*kuma).log_prob(k).exp(), "--", color="0.3", label="Kuma(0.5, 0.5)")
    axes.plot(stretched, density, color=BLUE, label=f"stretched to ({LOW}, {HIGH})")
    for name, mass, tail, point, side in (
        ("0", zero, stretched <= 0, -0.06, 0.14),
        ("1", one, stretched >= 1, 1.06, 0.62),
    ):
        axes.fill_between(stretched, density, where=tail, color=ORANGE, alpha=0.4, linewidth=0)
        axes.annotate(f"P(z = {name}) = {mass:.3f}", (point, 0.3), (side, 0.2), arrowprops={"arrowstyle": "->"})
    axes.set(xlim=(-0.15, 1.15), ylim=(0, 3), xlabel="z", ylabel="density")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper center")
    return figure


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hardkuma"})
    draw().savefig(Path(__file__).parents[1] / "docs" / "images" / "hardkuma.svg", metadata={"Date": None})
