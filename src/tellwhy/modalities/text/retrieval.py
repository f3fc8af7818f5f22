"""Ranking a query's candidates. A row is a pair, and its two classes are "not relevant" and "relevant"."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tellwhy.core.rows import Batch
from tellwhy.core.tasks import Task
from tellwhy.modalities.text.units import QUERY, signatures

MARGIN = 1.0


@dataclass(frozen=True)
class Retrieval(Task):
    def batch_loss(self, output: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy, and for each relevant candidate q⁺ the hinge of Lei et al. (2016):

            max(0, margin + max over q⁻ of s(q, q⁻) − s(q, q⁺))

        Here s is the log-odds, a rising line in the cosine, and q⁻ runs over the query's other candidates in the batch
        that are not relevant. The paper draws its negatives at random, and has no cross-entropy; that is kept so that
        the probabilities mean something.
        """
        score = output[:, 1].float() - output[:, 0].float()
        query, relevant = signatures(batch.x * batch.x[..., QUERY, None]), batch.y[:, 1] > 0.5
        rivals = (query[:, None] == query) & relevant[:, None] & ~relevant
        hinge = torch.where(rivals, MARGIN + score - score[:, None], 0).amax(1).relu()
        return self.loss(output, batch.y) + hinge
