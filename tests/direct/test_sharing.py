"""One Explainer that threads share, or that is pickled while it works, as on a cluster or in a server."""

import io
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import tellwhy

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(200, 3)).round(2), columns=list("abc")).assign(k=RNG.choice(list("pqr"), 200))
IMAGES = RNG.random((40, 3, 32, 32), np.float32)


def forest():
    encoder = make_column_transformer((OneHotEncoder(), ["k"]), remainder="passthrough")
    return make_pipeline(encoder, RandomForestClassifier(5, random_state=0)).fit(TABLE, TABLE["a"] > 0)


def of_rows(rows):
    return expit(3 * rows["a"].to_numpy() + (rows["k"] == "p").to_numpy())


def of_texts(texts):
    return [expit(4 * text.count("awful") - 2) for text in texts]


def of_arrays(batch):
    return expit(30 * (np.reshape(batch, (len(batch), -1))[:, :20].mean(1) - 0.5))


TEXTS = [" ".join(RNG.choice(["the", "soup", "was", "awful", "good", "today"], 8)) for _ in range(40)]
KINDS = {
    "forest": (forest(), TABLE, {}),
    "table function": (of_rows, TABLE, {"workers": 2}),
    "texts": (of_texts, TEXTS, {}),
    "images": (of_arrays, IMAGES, {}),
    "signals": (of_arrays, RNG.random((40, 2, 200)), {"kind": "signal"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_made_in_the_middle_of_a_run_gives_the_same_records(kind):
    model, data, options = KINDS[kind]
    explainer = tellwhy.Explainer(model, data, **options)
    expected = list(explainer.explain(data[:2]))
    pieces = explainer.explain_in_pieces(data[:2], rows=1)
    first = next(pieces)
    assert list(pickle.loads(pickle.dumps(explainer)).explain(data[:2])) == expected
    assert [*first, *(record for piece in pieces for record in piece)] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_grows_nothing_that_a_pickler_may_be_reading(kind):
    model, data, options = KINDS[kind]
    explainer, read = tellwhy.Explainer(model, data, **options), []

    class Watching(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, dict | set):
                read.append((value, set(value)))

    Watching(io.BytesIO()).dump(explainer)
    explainer.explain(data[:2])
    assert read and [set(value) - before for value, before in read if len(value) != len(before)] == []


class Pause(nn.Module):
    """Lets another thread run in the middle of a pass."""

    def forward(self, batch):
        time.sleep(0.002)
        return batch


def network_of(width):
    """It is in training mode, as a new one is."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), Pause(), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8 * 14 * 14, width), nn.Linear(width, 2))


@pytest.mark.parametrize(("width", "training"), [(2, True), (3000, False)])
def test_threads_that_share_a_network_get_the_records_that_one_does_and_leave_it_unchanged(width, training):
    network = network_of(width).train(training)
    explainer, parts = tellwhy.Explainer(network, IMAGES, logits=True), np.split(IMAGES[:4], 4)
    expected = [list(explainer.explain(part)) for part in parts]
    with ThreadPoolExecutor(4) as pool:
        assert list(map(list, pool.map(explainer.explain, parts))) == expected
    assert network.training == training and network[2].num_batches_tracked == 0


def test_a_copy_of_a_network_that_is_being_traced_has_none_of_our_hooks():
    explainer = tellwhy.Explainer(network_of(2), IMAGES, logits=True)
    with ThreadPoolExecutor(1) as pool:
        run, copies = pool.submit(explainer.explain, IMAGES[:2]), []
        while not copies or not run.done():
            copies.append(pickle.dumps(explainer))
            time.sleep(0.001)
    assert not any(b"LayerTracer" in one for one in copies)
    assert list(pickle.loads(copies[len(copies) // 2]).explain(IMAGES[:2])) == list(run.result())
