import numpy as np
import pytest
import torch
from scipy.special import expit

from tellwhy.fitted.networks.text.rcnn import RCNN


def network(order=2):
    torch.manual_seed(order)
    rcnn = RCNN(3, 4, order).double()
    torch.nn.init.normal_(rcnn.cell.bias)
    return rcnn


@pytest.mark.parametrize("order", [1, 2, 3])
def test_follows_the_equations(order):
    rcnn, x = network(order), torch.randn(1, 6, 3).double()
    weights = {name: value.numpy() for name, value in rcnn.cell.state_dict().items()}
    w_gate, *w = np.split(weights["project.weight"], order + 1)
    h, c, expected = np.zeros(4), np.zeros((order, 4)), []
    for word in x[0].numpy():
        g, before = expit(w_gate @ word + weights["recur.weight"] @ h + weights["recur.bias"]), c.copy()
        for j in range(order):
            c[j] = g * before[j] + (1 - g) * (w[j] @ word + (before[j - 1] if j else 0))
        h = np.tanh(c[-1] + weights["bias"])
        expected.append(h)
    np.testing.assert_allclose(rcnn(x, torch.ones(1, 6))[0].detach(), expected, atol=1e-12)


def test_a_hidden_word_is_as_good_as_deleted():
    rcnn, x, mask = network(), torch.randn(2, 6, 3).double(), torch.tensor([[0.0, 1, 0, 0, 1, 0]] * 2)
    states = rcnn(x, mask)
    assert torch.equal(states, rcnn(x + 100 * (1 - mask)[..., None], mask))
    assert not states[:, 0].any()
    torch.testing.assert_close(states[:, 1:], rcnn(x[:, [1, 4]], torch.ones(2, 2))[:, [0, 0, 0, 1, 1]])


def test_the_gradient_through_a_fractional_mask_is_right():
    rcnn, x = network(), torch.randn(1, 4, 3).double()
    mask = torch.rand(1, 4).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda m: rcnn(x, m), mask)
    assert torch.autograd.grad(rcnn(x, mask)[:, -1].sum(), mask)[0].abs().min() > 0


def test_single_steps_give_the_sequence():
    rcnn, x = network(), torch.randn(2, 5, 3).double()
    state = rcnn.cell.start(x)
    for word in x.unbind(1):
        state = rcnn.cell(word, state)
    torch.testing.assert_close(state[0], rcnn(x, torch.ones(2, 5))[:, -1])


def test_no_words_give_no_states():
    assert RCNN(3, 4)(torch.zeros(2, 0, 3), torch.zeros(2, 0)).shape == (2, 0, 4)
