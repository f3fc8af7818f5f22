import math

import pytest
import torch

from tellwhy.core.budget import Amount
from tellwhy.fitted.base.gates import Bernoulli
from tellwhy.fitted.methods.rationales.hardkuma import HardKuma
from tellwhy.fitted.methods.rationales.sizes import Lagrangian, Multiplier, Penalties, share, switches
from tellwhy.fitted.methods.selection.size_control import EachRow, OnAverage


def test_penalties_count_words_and_switches_inside_the_text():
    masks, present = torch.tensor([[[1.0, 0, 1, 1, 0], [0, 1, 1, 0, 0]]]), torch.tensor([[1.0] * 5, [1, 1, 1, 0, 0]])
    cost = Penalties(0.5, 2).sampled_cost(masks, present)
    assert cost[0].tolist() == pytest.approx([0.5 * (3 + 2 * 3) / 5, 0.5 * (2 + 2 * 1) / 3])


def test_the_multiplier_follows_its_update_and_only_in_training():
    multiplier, value, average = Multiplier(start=0.2, lr=0.5, decay=0.75), 0.2, 0.0
    for excess in (0.4, -0.3, 0.9):
        average = 0.75 * average + 0.25 * excess
        value *= math.exp(0.5 * average)
        assert float(multiplier(torch.tensor(excess))) == pytest.approx(value * excess)
    multiplier.eval()(torch.tensor(0.8))
    assert {name: float(saved) for name, saved in multiplier.state_dict().items()} == pytest.approx(
        {"value": value, "average": average}
    )


def settle(gate, size, worth, present, steps=400):
    """Free gates, each rewarded by ``worth`` for being open, against ``size``. Gives their chances."""
    torch.manual_seed(0)
    heads = torch.zeros(*present.shape, gate.heads, requires_grad=True)
    optimiser = torch.optim.Adam([heads], 0.05)
    for _ in range(steps):
        probability = gate.draw(heads, present).probability
        optimiser.zero_grad()
        (size.expected_cost(probability, present) - share(worth * probability, present).mean()).backward()
        optimiser.step()
    return probability.detach()


WORTH = torch.rand(8, 40, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("kind", "target", "scale"), [(HardKuma, 0.1, 1), (HardKuma, 0.5, 0), (Bernoulli, 0.2, 3)])
def test_the_lagrangian_reaches_the_rate_whatever_words_are_worth(kind, target, scale):
    present = torch.ones(8, 40)
    present[0] = 0
    probability = settle(kind(), Lagrangian(OnAverage(Amount(target, True))), scale * WORTH, present)
    assert float(share(probability, present)[1:].mean()) == pytest.approx(target, abs=0.02)


def test_a_ceiling_holds_each_row_and_a_mean_lets_them_differ():
    worth, present, four = WORTH * torch.linspace(0.5, 1.5, 8)[:, None], torch.ones(8, 40), Amount(4, False)
    each = settle(Bernoulli(), Lagrangian(EachRow(four)), worth, present).sum(1)
    pooled = settle(Bernoulli(), Lagrangian(OnAverage(four)), worth, present).sum(1)
    assert (each - 4).abs().max() < 1
    assert float(pooled.mean()) == pytest.approx(4, abs=0.5) and pooled.max() > 8


@pytest.mark.slow
def test_the_second_constraint_bounds_transitions():
    budget, present = OnAverage(Amount(0.3, True)), torch.ones(8, 40)
    free = settle(HardKuma(), Lagrangian(budget), WORTH / 5, present)
    bound = settle(HardKuma(), Lagrangian(budget, transitions=0.15), WORTH / 5, present)
    assert switches(free, present).mean() > 0.3
    assert switches(bound, present).mean() < 0.17
    assert float(bound.mean()) == pytest.approx(0.3, abs=0.05)


def test_a_batch_of_empty_texts_costs_nothing():
    size, nothing = Lagrangian(OnAverage(Amount(0.2, True)), transitions=0.1), torch.zeros(3, 1)
    assert float(size.expected_cost(nothing, nothing)) == pytest.approx(0, abs=1e-9)
