"""Algorithm 1 of Jethani et al. as a plain PyTorch loop with nothing of tellwhy: the yardstick for training time."""

import torch
from torch import nn
from torch.nn import functional

HIDDEN, BATCH, TEMPERATURE = 200, 512, 0.1


def perceptron(inputs, layers, outputs):
    hidden = [part for n in range(layers) for part in (nn.Linear(HIDDEN if n else inputs, HIDDEN), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(HIDDEN, outputs))


def epochs(x, y, penalty):
    """Train without end, and yield the selector after each epoch. ``penalty`` is λ on the share of columns kept."""
    selector, predictor = perceptron(x.shape[1], 3, x.shape[1]), perceptron(2 * x.shape[1], 2, 2)
    select, predict = torch.optim.Adam(selector.parameters(), 3e-4), torch.optim.Adam(predictor.parameters(), 1e-3)

    def loss(rows, mask):
        return functional.cross_entropy(predictor(torch.cat([x[rows] * mask, mask], 1)), y[rows], reduction="none")

    while True:
        for rows in torch.randperm(len(x)).split(BATCH):
            predict.zero_grad()
            loss(rows, (torch.rand(len(rows), x.shape[1]) < 0.5).float()).mean().backward()
            predict.step()

            logits = selector(x[rows])
            chance, (u, v) = logits.sigmoid(), torch.rand(2, *logits.shape)
            z = logits + u.logit(1e-6)
            kept = (z > 0).float()
            z_given = logits + torch.where(z > 0, v * chance + 1 - chance, v * (1 - chance)).logit(1e-6)
            relaxed, relaxed_given = (loss(rows, (value / TEMPERATURE).sigmoid()) for value in (z, z_given))
            log_chance = -functional.binary_cross_entropy_with_logits(logits, kept, reduction="none").sum(1)
            rebar = (loss(rows, kept) - relaxed_given).detach() * log_chance + relaxed - relaxed_given
            select.zero_grad()
            (rebar + penalty * chance.mean(1)).mean().backward(inputs=list(selector.parameters()))
            select.step()
        yield selector
