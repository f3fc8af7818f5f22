import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from torch.distributions import Kumaraswamy

from tellwhy.fitted.methods.rationales.hardkuma import HardKuma, Kuma
from tellwhy.fitted.methods.rationales.sizes import share, switches

SHAPES = [(0.5, 0.5), (1, 1), (0.3, 2), (4, 0.4), (0.05, 0.1), (3, 5)]


def kuma(a, b):
    return Kuma(torch.tensor(float(a)), torch.tensor(float(b)))


def heads_for(shapes):
    return torch.tensor(shapes).float().expm1().log()


def test_known_values():
    zero, _, one = (float(p.exp()) for p in kuma(0.5, 0.5).log_outcomes())
    assert (zero, one, float(Kumaraswamy(*kuma(0.5, 0.5)).mean)) == pytest.approx((0.15660, 0.20633, 0.53333), abs=1e-5)
    assert [float(p.exp()) for p in kuma(1, 1).log_outcomes()] == pytest.approx([1 / 12, 10 / 12, 1 / 12])


@pytest.mark.parametrize("shapes", SHAPES)
def test_closed_forms_match_sampling(shapes):
    torch.manual_seed(0)
    z = kuma(*shapes).sample(torch.rand(200_000))
    counted = [float(event.float().mean()) for event in (z == 0, (z > 0) & (z < 1), z == 1)]
    assert [float(p.exp()) for p in kuma(*shapes).log_outcomes()] == pytest.approx(counted, abs=0.004)
    # 1 − kᵃ is Beta(b, 1), which gives k by a route that shares nothing with ``sample``.
    a, b = shapes
    k = (1 - torch.distributions.Beta(torch.tensor(b).double(), 1.0).sample((200_000,))) ** (1 / a)
    assert float(Kumaraswamy(*kuma(a, b)).mean) == pytest.approx(float(k.mean()), abs=0.004)
    assert float(z.mean()) == pytest.approx(float((1.2 * k - 0.1).clamp(0, 1).mean()), abs=0.005)


@pytest.mark.parametrize("shapes", SHAPES)
def test_the_density_integrates_to_the_fractional_mass(shapes):
    area, _ = quad(
        lambda k: float(Kumaraswamy(*kuma(*shapes)).log_prob(torch.tensor(k)).exp()), 1 / 12, 11 / 12, epsabs=1e-5
    )
    assert area == pytest.approx(float(kuma(*shapes).log_outcomes()[1].exp()), abs=1e-4)


def test_expected_l0_and_fused_lasso_match_sampling():
    torch.manual_seed(0)
    present = torch.tensor([[1.0, 1, 1, 1, 1, 0]]).expand(100_000, -1)
    draw = HardKuma().draw(heads_for(SHAPES).expand(100_000, -1, -1), present)
    opened = draw.mask > 0
    assert not opened[:, 5].any()
    assert float(share(draw.probability, present)[0]) == pytest.approx(
        float(opened.sum(1).float().mean()) / 5, abs=0.003
    )
    changes = (opened[:, 1:5] != opened[:, :4]).sum(1).float().mean()
    assert float(switches(draw.probability, present)[0]) == pytest.approx(float(changes) / 5, abs=0.003)


def test_the_pathwise_gradient_is_that_of_the_expectation():
    shapes = torch.tensor([0.7, 1.3], dtype=torch.float64, requires_grad=True)
    u = (torch.arange(100_000).double() + 0.5) / 100_000
    (sampled,) = torch.autograd.grad(Kuma(*shapes).sample(u).mean(), shapes)
    k = (0.1 + u) / 1.2  # E[z] is the integral of P(z > t) over (0, 1).
    (exact,) = torch.autograd.grad(((1 - k ** shapes[0]) ** shapes[1]).mean(), shapes)
    torch.testing.assert_close(sampled, exact, atol=1e-4, rtol=0)


def test_a_positive_score_is_the_papers_rule():
    torch.manual_seed(0)
    heads = torch.randn(1, 3000, 2) * 2
    a, b = torch.nn.functional.softplus(heads.double()).unbind(-1)
    zero, one = 1 - (1 - (1 / 12) ** a) ** b, (1 - (11 / 12) ** a) ** b
    between = 1 - zero - one
    z = torch.where((between > zero) & (between > one), Kumaraswamy(a, b).mean, (zero <= one).double())
    assert 0.2 < (z > 0).float().mean() < 0.8
    assert torch.equal(HardKuma().score(heads, torch.ones(1, 3000)) > 0, z > 0)


def test_the_rule_can_select_nothing_at_a_high_expected_rate():
    heads, present = heads_for([[(0.3, 2)]]), torch.ones(1, 1)
    assert float(HardKuma().draw(heads, present).probability) == pytest.approx(0.28, abs=0.005)
    assert HardKuma().score(heads, present) < 0


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(-200, 200), st.floats(-200, 200))
def test_any_heads_give_finite_values_and_gradients(first, second):
    torch.manual_seed(0)
    heads, present = torch.tensor([first, second]).repeat(1, 200, 1).requires_grad_(), torch.ones(1, 200)
    draw = HardKuma().draw(heads, present)
    (gradient,) = torch.autograd.grad((draw.mask + draw.probability).sum(), heads)
    assert all(
        part.isfinite().all() for part in (draw.mask, draw.probability, gradient, HardKuma().score(heads, present))
    )
    assert float(sum(p.exp() for p in HardKuma().distribution(heads.detach()[0, 0]).log_outcomes())) == pytest.approx(1)
