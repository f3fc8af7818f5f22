"""The model and its losses, against answers worked out another way."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tellwhy.core.budget import Amount
from tellwhy.fitted.base.rows import Batch
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.methods.senn.aggregation import Addition, OwnAggregator, probes
from tellwhy.fitted.methods.senn.columns import ColumnConcepts
from tellwhy.fitted.methods.senn.images import ImageConcepts
from tellwhy.fitted.methods.senn.model import Senn, SennObjective, logits_of, residual
from tellwhy.fitted.networks.image.units import TensorPatches
from tellwhy.fitted.networks.table.units import TensorColumns


def scrambled(module, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        parameter.data = 0.2 * torch.randn(parameter.shape, generator=generator)
    return module.eval()


def on_table(outputs, aggregate=None, seed=0):
    task = Task(outputs)
    senn = Senn(TensorColumns(3), task, ColumnConcepts([0, 4, 0], logits_of(task)), aggregate or Addition(), None)
    x = torch.tensor([[0.5, 1, -2.0], [np.nan, 3, 0.1], [40.0, np.nan, 1.0], [-1.0, 0, 0.0]])
    return scrambled(senn, seed), x


def on_images(outputs, aggregate=None, seed=0):
    task = Task(outputs)
    network = ImageConcepts((1, 6, 6), 3, logits_of(task))
    x = torch.rand(4, 1, 6, 6, generator=torch.Generator().manual_seed(seed))
    return scrambled(Senn(TensorPatches(2, 2), task, network, aggregate or Addition(), None), seed), x


def batch_of(x, outputs):
    return Batch(x, torch.eye(outputs)[torch.arange(len(x)) % outputs], torch.ones(len(x)), torch.arange(len(x)))


def softened(terms):
    return terms.asinh().sum(1) + 0.3


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from([on_table, on_images]), st.integers(1, 4), st.booleans(), st.integers(0, 3), st.integers(0, 99))
def test_listed_contributions_and_base_sum_to_the_logit(make, outputs, own, keep, seed):
    senn, x = make(outputs, OwnAggregator(softened) if own else None, seed)
    evidence = senn(x, Amount(keep, False) if keep else None)
    total = evidence.base + (evidence.details["contribution"] * evidence.mask).sum(1)
    logs = evidence.output.log_softmax(1)
    if outputs == 2:
        expected = logs[:, 1] - logs[:, 0]
    elif outputs == 1 or own:
        expected = evidence.output.amax(1)
    else:
        expected = logs.amax(1) - logs.mean(1)
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close(evidence.output, senn.full(x))
    assert evidence.mask.sum(1).tolist() == [keep or 3] * len(x)
    product = evidence.details["activation"] * evidence.details["relevance"]
    torch.testing.assert_close(evidence.details["contribution"], product.asinh() if own else product)


def equation_3(senn, x):
    """[logits, inputs] for one row, from whole Jacobians."""
    lifted = senn.network.lift(x)
    jacobian = torch.autograd.functional.jacobian
    of_f = jacobian(lambda u: senn.logits(senn.parts(x, u))[0], lifted).flatten(1)
    of_h = jacobian(lambda u: senn.parts(x, u).activation[0], lifted).flatten(1)
    return of_f - senn.parts(x).relevance[0].T @ of_h


@pytest.mark.parametrize("make", [on_table, on_images])
def test_the_residual_is_equation_3(make):
    senn, x = make(3)
    lifted = senn.network.lift(x).requires_grad_()
    parts = senn.parts(x, lifted)
    direction = torch.tensor([[1.0, -1, 1], [1, 0, 0], [0, 2, -1], [-1, 1, 1]])
    found = residual(senn.logits(parts), parts.relevance, lifted, direction).flatten(1)
    expected = torch.stack([direction[i] @ equation_3(senn, x[i : i + 1]) for i in range(len(x))])
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_the_loss_is_equation_4_row_by_row():
    senn, x = on_images(2)
    batch, activation = batch_of(x, 2), senn.parts(x).activation
    expected = (
        nn.functional.cross_entropy(senn.full(x), batch.y)
        + 7 * torch.stack([equation_3(senn, row[None]).norm() for row in x]).mean()
        + 3 * nn.functional.mse_loss(senn.network.decode(activation), x.flatten(1))
        + 0.5 * activation.abs().sum() / len(x)
    )
    torch.testing.assert_close(SennObjective(senn, 7, 3, 0.5)(batch), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_a_linear_model_has_no_robustness_loss_and_finite_gradients(outputs, own):
    senn, x = on_table(outputs, OwnAggregator(softened) if own else None)
    batch = batch_of(x, outputs)
    assert SennObjective(senn, 1, 0, 0)(batch) > SennObjective(senn, 0, 0, 0)(batch) + 0.01
    nn.init.zeros_(senn.network.varying[-1].weight)
    loss = SennObjective(senn, 100, 0, 0)(batch)
    torch.testing.assert_close(loss, SennObjective(senn, 0, 0, 0)(batch))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in senn.parameters())


def test_every_weight_learns_the_decoder_included():
    senn, x = on_images(3)
    SennObjective(senn, 0.1, 1, 0.1)(batch_of(x, 3)).backward()
    assert [name for name, parameter in senn.named_parameters() if not parameter.grad.any()] == []


def test_a_columns_activation_depends_on_that_column_alone():
    senn, x = on_table(2)
    other = x.roll(1, 0)
    for column in range(3):
        other_but_one = other.clone()
        other_but_one[:, column] = x[:, column]
        assert senn.parts(other_but_one).activation[:, column].equal(senn.parts(x).activation[:, column])
    assert senn.parts(x).activation[:, 2].equal(x[:, 2])
    assert senn.parts(x).activation[2, 0].item() == pytest.approx(3 + np.log(38))


@pytest.mark.parametrize(
    "aggregator",
    [
        lambda z: z.sum(1),
        lambda z: z.mean(1, keepdim=True),
        lambda z: z.tanh().sum(1),
        lambda z: z.pow(3).sum(1) - 2,
        lambda z: z.clamp_(-2, 2).sum(1),
    ],
)
@pytest.mark.parametrize("count", [1, 2, 40])
def test_aggregators_that_meet_the_conditions_pass(aggregator, count):
    assert OwnAggregator(aggregator).fault(probes(count)) is None


@pytest.mark.parametrize(
    ("aggregator", "fault"),
    [
        (lambda z: z @ torch.arange(1.0, 5), "permutation invariant"),
        (lambda z: -z.sum(1), "monotone"),
        (lambda z: z.sin().sum(1), "monotone"),
        (lambda z: z.amax(1), "additively separable"),
        (lambda z: z.sum(1).tanh(), "additively separable"),
        (lambda z: z.relu().sum(1), "preserve sign"),
        (lambda z: nn.functional.leaky_relu(z).sum(1), "relative magnitude"),
        (lambda z: z.sqrt().sum(1), "not finite"),
        (lambda z: z.sum(), "shape [N]"),
        (lambda z: z.detach().sum(1), "differentiable"),
        (lambda z: z.numpy().sum(1), "differentiable"),
    ],
)
def test_an_aggregator_is_told_which_condition_it_breaks(aggregator, fault):
    assert fault in OwnAggregator(aggregator).fault(probes(4))
