"""From aligned pairs to a trained network."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from tellwhy.fitted.base import Rows, Schedule
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.translation.machine import KIND, SOURCE, plain_steps, tabulate, to_steps
from tellwhy.fitted.translation.network import Shape, Transformer
from tellwhy.fitted.translation.objective import NextStep, PairInputs
from tellwhy.fitted.translation.operations import Link, one_source_each, to_program
from tellwhy.fitted.translation.pieces import Pieces

Sentences = Sequence[Sequence[str]]

DESIGNS = {"tiny": (64, 1, 2), "small": (192, 3, 2), "base": (512, 6, 6)}
"""Width, encoder layers and decoder layers."""

SLACK = 5
_BATCH, _EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 64, 10, 60, 2000


def as_rows(pieces: Pieces, sources: Sentences, targets: Sentences, links: Sequence[Iterable[Link]] | None) -> Rows:
    """Each pair's program, or without ``links`` its plain text, in pieces."""
    tables = []
    for row, (source, target) in enumerate(zip(pieces.split(sources), pieces.split(targets), strict=True)):
        if links is None:
            steps = plain_steps(target)
        else:
            program = to_program(targets[row], one_source_each(links[row], len(target)), len(source))
            steps = to_steps(program, dict(zip(targets[row], target, strict=True)))
        tables.append(tabulate(source, steps))
    return Rows(PairInputs(tables), np.arange(len(tables)), torch.zeros(len(tables), 1))


def train(loop: Trainer, pieces: Pieces, design: str, operations: bool, rows: Rows, val: Rows) -> Transformer:
    width, encoder_layers, decoder_layers = DESIGNS[design]
    shape = Shape(len(pieces), pieces.writable, operations, width, encoder_layers, decoder_layers, max(4, width // 64))
    network = loop.seeded("translator", lambda: Transformer(shape))
    epochs = min(max(_EPOCHS, _LEAST_STEPS * _BATCH // len(rows)), _MOST_EPOCHS)
    lr = min(0.48 / width, 4e-3)
    schedule = Schedule(epochs, _BATCH, lr, weight_decay=0.1, clip=1.0, betas=(0.9, 0.98), bf16=width > 64)
    loop("translator", NextStep(network), rows, val, schedule)
    return network


def growth(rows: Rows) -> float:
    """A limit on steps for each source piece: half as much again as all but the oddest training pairs took."""
    counts = torch.cat([(batch.x[..., [KIND, SOURCE.start]] > 0).sum(1) for batch in rows.sample(10_000).batches()])
    return 1.5 * float((counts[:, 0] / (counts[:, 1] + SLACK)).quantile(0.995))
