"""Prototypes: the training rows that activate each learnt concept most."""

import numpy as np
import torch

from tellwhy.core.explainer import Prototypes
from tellwhy.core.rows import Rows
from tellwhy.methods.senn.model import Senn
from tellwhy.training.plan import over

EACH = 9
_SEARCHED = 20_000


@torch.no_grad()
def find_prototypes(senn: Senn, train: Rows) -> Prototypes:
    """Among at most 20,000 distinct rows."""
    distinct = np.unique(train.inputs.fingerprints()[train.index], return_index=True)[1]
    rows = train.take(np.sort(distinct)).sample(_SEARCHED)
    activation = over(rows, lambda batch: senn.parts(batch.x).activation, senn.intercept.device)
    values, places = activation.T.topk(min(EACH, len(rows)))
    return {
        name: [
            {"activation": round(value, 4)} | senn.network.prototype(rows.inputs, int(rows.index[place]), concept)
            for value, place in zip(values[concept].tolist(), places[concept].tolist(), strict=True)
        ]
        for concept, name in enumerate(senn.concepts() or [])
    }
