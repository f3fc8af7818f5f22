import pandas as pd
import pytest
import torch

from tellwhy.fitted.base.network import adapt_networks
from tellwhy.fitted.networks.text import transformer
from tellwhy.fitted.networks.text.lexicon import Lexicon
from tellwhy.modalities.text.units import QUERY

RETRIEVAL = {"task": "retrieval", "query": "query"}
DESIGNS = [
    {},
    {"network": "lstm"},
    {"network": "rcnn"},
    {"vectors": "encoder"},
    {"pretrained": "encoder"},
    RETRIEVAL,
    RETRIEVAL | {"pretrained": "encoder"},
]
LONG = "the superb plot. a tedious and clumsy cast with lovely scene. it was the story. awful awful film"
TEXTS = [LONG, "", "superb", "a film. the cast"]


@pytest.fixture(scope="module", params=[d | {"unit": u} for d in DESIGNS for u in ("words", "sentences")], ids=str)
def built(request, prepared, reviews):
    """Networks with random weights throughout, so that no path is switched off by its starting value."""
    options = {k: request.getfixturevalue("berts").encoder if v == "encoder" else v for k, v in request.param.items()}
    torch.manual_seed(0)
    made = prepared(reviews[:60], **options)
    made.units, made.predictor, made.selector = (
        made.factory.units,
        made.factory.predictor(4),
        made.factory.selector(2),
    )
    for network in (made.predictor, made.selector):
        adapt_networks(network.eval(), made.rows)
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    return made


def test_hidden_words_and_their_pieces_never_reach_the_predictor(built):
    x, donor = built.read([LONG] * 8), built.read(["extraordinarily a superb"] * 8)
    present = built.units.present(x)
    mask = present * (torch.rand(present.shape, generator=torch.Generator().manual_seed(1)) < 0.6)
    other = built.units.replace_hidden(x, mask, donor)
    torch.testing.assert_close(built.predictor(other, mask), built.predictor(x, mask), atol=1e-6, rtol=0)
    assert (built.predictor(other, present) - built.predictor(x, present)).abs().max() > 1e-3


def test_a_hidden_sentences_length_never_reaches_the_predictor(built):
    if built.units.noun == "sentence":
        x = built.read(["superb plot. no. awful cast", "superb plot. it was a long and tedious story. awful cast"])
        mask = built.units.present(x)
        mask[:, -2] = 0
        torch.testing.assert_close(*built.predictor(x, mask))


def test_a_row_does_not_depend_on_its_batch(built, monkeypatch):
    monkeypatch.setattr(transformer, "_TOKENS_AT_ONCE", 40)
    x = built.read(TEXTS)
    present = built.units.present(x)
    outputs, scores = built.predictor(x, present), built.selector(x, present)
    assert outputs.isfinite().all() and scores.isfinite().all() and scores.shape == (*present.shape, 2)
    for row, text in enumerate(TEXTS):
        alone = built.read([text])
        mask = built.units.present(alone)
        count = int(mask.sum())
        torch.testing.assert_close(built.predictor(alone, mask)[0], outputs[row], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(built.selector(alone, mask)[0, :count], scores[row, :count], atol=1e-4, rtol=1e-4)


def test_a_fractional_mask_has_the_gradient_of_its_finite_differences(built, monkeypatch):
    monkeypatch.setattr(transformer, "_TOKENS_AT_ONCE", 40)
    torch.manual_seed(2)
    x = built.read(TEXTS)
    present = built.units.present(x)
    mask, direction = (
        (present * (0.6 + 0.3 * torch.rand_like(present))).requires_grad_(),
        present * torch.rand_like(present),
    )
    (gradient,) = torch.autograd.grad(built.predictor(x, mask)[0, 1], mask)
    with torch.no_grad():
        above, at, below = (built.predictor(x, mask + step * direction)[0, 1] for step in (3e-4, 0, -3e-4))
    assert gradient.isfinite().all() and gradient[0].abs().sum() > 1e-3
    # A ReLU may bend within the step, on one side.
    slopes = [pytest.approx(float(rise) / 3e-4, rel=0.05, abs=0.02) for rise in (above - at, at - below)]
    assert float((gradient * direction).sum()) in slopes


def test_the_end_of_a_long_text_is_read(built):
    x = built.read([LONG * 5 + " superb", LONG * 5 + " tedious"])
    first, second = built.predictor(x, built.units.present(x))
    assert (first - second).abs().max() > 1e-5


@pytest.mark.parametrize("network", ["conv", "lstm"])
def test_a_querys_scores_do_not_depend_on_the_candidate(prepared, network):
    made = prepared(network=network, **RETRIEVAL)
    selector = made.factory.selector(1).eval()
    selector.adapt(made.rows)
    x = made.read(["superb cast cast", LONG])
    torch.testing.assert_close(*selector(x, made.factory.units.present(x))[:, : int(x[0, :, QUERY].sum())])


def test_weights_alone_restore_a_network(built):
    fresh = built.factory.predictor(4).eval()
    fresh.load_state_dict(built.predictor.state_dict())
    x = built.read(TEXTS)
    assert torch.equal(fresh(x, built.units.present(x)), built.predictor(x, built.units.present(x)))


def test_in_training_a_row_never_meets_weights_fitted_on_its_own_label(prepared):
    """Labels are noise, and each text has words of its own: only memory could predict them."""
    labels = torch.rand(200, generator=torch.Generator().manual_seed(0)) < 0.5
    made = prepared(pd.DataFrame({"text": [f"{i} {i + 200} film" for i in range(200)], "label": labels.numpy()}))
    lexicon = Lexicon(1)
    towards = lexicon.adapt(made.rows)[0, 1]
    x = made.read([f"{i} {i + 200} film" for i in range(200)])

    def accuracy():
        return float(((lexicon(x)[..., 1:].sum((1, 2)) * towards > 0) == labels).float().mean())

    assert accuracy() < 0.62
    lexicon.eval()
    assert accuracy() > 0.98


def test_static_vectors_depend_on_their_own_word_alone(prepared):
    made = prepared()
    embedding = made.factory.embedding().eval()
    embedding.adapt(made.rows)
    vectors = embedding(made.read(["the superb plot", "awful superb"]))
    assert vectors.shape == (2, 3, embedding.dim) and not vectors[1, 2].any()
    assert torch.equal(vectors[0, 1], vectors[1, 1]) and not torch.equal(vectors[0, 0], vectors[1, 0])
