"""Scores for each patch or window, and the choice between them and the usual networks. The finding is a dot."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import beats, squares
from sklearn.metrics import roc_auc_score

import tellwhy
from tellwhy.data.request import Request
from tellwhy.fitted import choosing
from tellwhy.fitted.base import Rows
from tellwhy.fitted.methods import mil as training
from tellwhy.fitted.methods.auroc import Auroc
from tellwhy.fitted.methods.calibration import calibration, platt_scaling
from tellwhy.fitted.networks.image.mil import PatchScorer
from tellwhy.fitted.networks.image.units import TensorPatches
from tellwhy.fitted.pipeline import prepare
from tellwhy.options import Settings

ROWS = 400
RNG, HAS = np.random.default_rng(0), np.arange(ROWS) % 2 == 1
PICTURES, (DOWN, ACROSS) = RNG.integers(0, 60, (ROWS, 24, 24), np.uint8), RNG.integers(6, size=(2, ROWS))
PICTURES[np.arange(ROWS), 4 * DOWN + 1, 4 * ACROSS + 1] += np.uint8(190 * HAS)
PLACE, SPLIT = 6 * DOWN + ACROSS, np.where(np.arange(ROWS) < 240, "train", "test")
OPTIONS = {"grid": 6, "keep": 2, "augment": False, "epochs": 8, "split": SPLIT}


def first_on_the_dot(model):
    first = np.array([record["evidence"][0]["unit"] for record in model.explain(PICTURES)])
    return (first == PLACE)[HAS & (SPLIT == "test")].mean()


@pytest.fixture(scope="module")
def model():
    return tellwhy.fit(PICTURES, np.where(HAS, "flaw", "normal"), **OPTIONS)


def test_by_default_the_evidence_is_a_dot_wherever_it_lies(model):
    assert (model.settings.method, model.settings.network) == ("realx", "mil")
    assert first_on_the_dot(model) > 0.9
    assert np.mean((model.predict(PICTURES[240:]) == "flaw") == HAS[240:]) > 0.9


def test_the_finding_need_not_be_the_positive_class():
    model = tellwhy.fit(PICTURES, (~HAS).astype(int), network="mil", **OPTIONS)
    assert model.explainer.finding == 0 and first_on_the_dot(model) > 0.9


@pytest.mark.parametrize(("aurocs", "finding"), [([0.96], 1), ([0.88, 0.9], 1), ([0.88, 1.0], 0)])
def test_the_other_class_is_tried_whenever_it_could_lead_clearly(aurocs, finding, monkeypatch):
    """A finding's absence can be read fairly well too, so a fair AUROC does not settle which class has it."""
    left = list(aurocs)
    monkeypatch.setattr(training, "_from_evidence", lambda *_: auroc(left.pop(0)))
    model = tellwhy.fit(*beats(60)[:2], kind="signal", window=10, network="mil", epochs=1)
    assert model.explainer.finding == finding and not left


def test_a_patchs_neighbours_cannot_raise_its_score_whatever_the_weights():
    scorer = PatchScorer((1, 24, 24), TensorPatches(6, 6), 2).eval()
    for weights in scorer.parameters():
        torch.nn.init.normal_(weights)
    alone, in_context = scorer.whole_scores(scorer.prepare(torch.rand(4, 1, 24, 24)))
    assert (in_context <= alone).all() and (in_context < alone).any()


def test_the_place_prior_is_highest_where_evidence_is_commonest_and_is_bounded():
    scorer, evidence = PatchScorer((1, 24, 24), TensorPatches(6, 6), 2), torch.zeros(10, 36)
    evidence[:6, 14], evidence[6:, 28] = 1, 1
    ranking = torch.randn(10, 36, generator=torch.Generator().manual_seed(0))
    prior = scorer.place_prior(ranking, evidence)
    assert prior.topk(2).indices.tolist() == [14, 28]
    assert prior.max() - prior.min() == pytest.approx(2 * ranking.std(1, correction=0).mean())
    assert torch.allclose(scorer.place_prior(3 * ranking, evidence), 3 * prior, atol=1e-4)


def test_a_place_prior_is_stored_and_moves_the_evidence(model, tmp_path):
    model.save(tmp_path / "model")
    changed = tellwhy.load(tmp_path / "model")
    changed.explainer.tuning["places"] = [1000.0 * (unit in (3, 20)) for unit in range(36)]
    changed.save(tmp_path / "changed")
    masks = tellwhy.load(tmp_path / "changed").explain(PICTURES[:9]).masks()
    assert masks[:, [3, 20]].all() and masks.sum() == 18


def test_with_more_classes_the_evidence_is_that_of_the_likeliest():
    x, _, at = beats(300)
    x[1::4, 1, :] = np.sin(np.arange(80) / 2)
    x[1::4, 0, :] += 8 * (np.arange(80) // 3 == at[1::4, None] // 3)
    y = np.array(["calm", "first", "calm", "second"] * 75)
    model = tellwhy.fit(x, y, kind="signal", window=10, network="mil", keep=1, augment=False, epochs=10)
    assert model.explainer.finding is None
    assert (model.explain(x).masks().argmax(1) == at // 10)[at >= 0].mean() > 0.9


def test_a_finding_that_differs_from_the_rest_only_in_its_sign_is_learnt():
    x, at = np.random.default_rng(0).normal(size=(ROWS, 1, 120)), 4 + 3 * PLACE
    x[np.arange(ROWS), 0, at] += np.where(HAS, 10, -10)
    model = tellwhy.fit(x, HAS, kind="signal", window=12, network="mil", keep=1, epochs=15, split=SPLIT)
    assert np.mean(model.predict(x[240:]) == HAS[240:]) > 0.9


@pytest.mark.parametrize(("groups", "expected"), [(None, 2), (40, 2), (4, 0.2)])
def test_a_few_validation_groups_do_not_set_the_line_between_the_classes_alone(groups, expected):
    """The logits are right for the training rows, and too low by 2 for the validation rows, which are a tenth."""
    rng = np.random.default_rng(0)
    true = torch.tensor(rng.normal(0, 2, 5000))
    y = torch.eye(2)[(torch.tensor(rng.random(5000)) < true.sigmoid()).long()]
    logits = torch.stack([0 * true, true - 2 * (torch.arange(5000) < 500)], 1)
    rows = Rows(None, np.arange(5000), y, groups=groups and np.arange(5000) % groups)
    val, train = rows.take(np.arange(500)), rows.take(np.arange(500, 5000))
    scale, bias = calibration(None, SimpleNamespace(val=val, train=train, over=lambda some, _: logits[some.index]))
    assert scale == pytest.approx(platt_scaling(logits[:500], val)[0])
    assert bias[1] - bias[0] == pytest.approx(expected, abs=0.3)


def test_its_audit_asks_about_the_finding_unprompted_and_a_position_code_fails(model, said):
    code = np.where(HAS[:, None], np.arange(36) < 2, np.arange(36) >= 34)
    audit = tellwhy.audit(
        PICTURES, model, y=np.where(HAS, "flaw", "normal"), split=SPLIT, masks={"code": code}, epochs=8
    )
    ours, planted = (audit["explanations"][name] for name in ("realx", "code"))
    assert any("looks for 'flaw' anywhere" in message for message in said)
    assert ours["verdicts"] == dict.fromkeys(("finding_shown", "finding_absent", "finding_removed"), "pass")
    assert "cases with 'flaw', an independent model recognised it" in ours["reasons"]["finding_shown"]
    assert ours["versus"]["fixed"]["auroc"]["low"] > 0
    assert planted["verdicts"]["finding_shown"] == "fail"


def test_the_pool_is_the_mean_of_the_best_kept_scores_and_has_a_gradient_for_a_relaxed_mask():
    scorer, scores = PatchScorer((1, 8, 8), TensorPatches(8, 8), 2), torch.arange(64.0).expand(3, -1)[..., None]
    masks = (torch.arange(64) < torch.tensor([[64], [10], [1]])).float()
    assert scorer.pool(scores, masks)[:, 0].tolist() == [62.5, 8.5, 0]
    assert scorer.pool(scores, masks, narrowed=0)[:, 0].tolist() == [31.5, 4.5, 0]
    relaxed = torch.full((1, 64), 0.3, requires_grad=True)
    scorer.pool(scores[:1], relaxed).backward()
    assert (relaxed.grad[0, -5:] > 0).all() and not relaxed.grad[0, :50].any()


def auroc(value):
    return Auroc(value, 0.6, np.zeros(1))


@pytest.mark.parametrize(
    ("evidence", "same", "whole", "theirs", "chosen", "trains_both"),
    [
        (0.55, 0.5, 0.9, 0.9, "usual", False),
        (0.99, 0.6, None, None, "mil", False),
        (0.90, 0.6, 0.91, None, "mil", False),
        (0.80, 0.7, 0.93, 0.91, "usual", True),
        (0.80, 0.7, 0.93, 0.70, "mil", True),
        (1.00, 1.0, None, 0.98, "usual", True),
        (1.00, 1.0, None, 0.60, "mil", True),
    ],
)
def test_the_rule_for_choosing(evidence, same, whole, theirs, chosen, trains_both, monkeypatch, said):
    """A figure that is None must not be asked for, since each costs training."""
    factory = SimpleNamespace(units=TensorPatches(4, 4), settings=Settings(method="stepwise"))
    mil = SimpleNamespace(name="mil", factory=factory, explainer=None, evidence=auroc(evidence), size=2)
    mil.same_units, mil.whole = lambda: same, lambda _: auroc(evidence)
    usual = SimpleNamespace(name="usual", factory=factory, evidence=theirs and auroc(theirs), size=2)
    monkeypatch.setattr(choosing, "_whole_input", lambda *_: whole and auroc(whole))
    design, reason = choosing._choose(mil, usual)
    assert design.name == chosen and f"{evidence:.3f}" in reason
    assert any("leaves a doubt" in message for message in said) == trains_both


@pytest.mark.usefixtures("on_the_cpu")
def test_where_the_usual_design_is_chosen_the_model_is_the_one_that_naming_it_gives(monkeypatch, said, tmp_path):
    def usual_after_all(mil, usual):
        choosing._whole_input(mil, usual)
        return usual, "it is better"

    monkeypatch.setattr(choosing, "_choose", usual_after_all)
    for method in None, "stepwise":
        tellwhy.fit(*squares(100, side=16), method=method, grid=4, keep=1, epochs=1).save(tmp_path / str(method))
    assert (tmp_path / "None").read_bytes() == (tmp_path / "stepwise").read_bytes()
    assert sum(message.startswith("Chose stepwise") and "it is better" in message for message in said) == 1


@pytest.mark.parametrize(
    ("options", "is_open"),
    [({}, True), ({"method": "realx"}, True)]
    + [(one, False) for one in ({"method": "stepwise"}, {"network": "conv"}, {"glance": 4}, {"patch": 1, "size": 32})],
)
def test_only_a_design_that_was_left_open_is_chosen(options, is_open):
    request = Request.parse(Settings, *squares(100), None, options)
    assert (choosing.alternative(request.options, prepare(request)) is not None) == is_open


def test_large_images_are_scored_at_a_higher_resolution_and_few_rows_are_explained(said):
    request = Request.parse(Settings, *squares(100, side=256), None, {})
    prepared = prepare(request)
    assert (prepared.factory.shape, choosing.alternative(request.options, prepared).shape) == (
        (1, 64, 64),
        (1, 128, 128),
    )
    request = Request.parse(Settings, *squares(20), None, {})
    assert choosing.alternative(request.options, prepare(request)) is None and "too few validation rows" in said[-1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "l2x"}, "applies only to realx"),
        ({"recipe": "paper"}, "--recipe does not apply"),
        ({"glance": 4}, "--glance does not apply"),
        ({"task": "regression"}, "needs classes"),
        ({"network": "detail"}, "choose from conv, mil"),
    ],
)
def test_what_does_not_go_with_it_is_refused(options, words):
    with pytest.raises(tellwhy.InputError, match=words):
        tellwhy.fit(*squares(20), **{"network": "mil"} | options)


@pytest.mark.parametrize(("budget", "sizes"), [({}, {2}), ({"keep_mean": 3}, None), ({"tolerance": "5%"}, None)])
def test_every_way_to_give_a_size(budget, sizes):
    x, y, _ = beats(200)
    kept = tellwhy.fit(x, y, kind="signal", window=10, network="mil", epochs=3, **budget).explain(x).masks().sum(1)
    assert set(kept) == sizes if sizes else 1 <= kept.mean() <= 3.6


@pytest.mark.parametrize("classes", [2, 3])
def test_auroc_is_scikit_learns_and_its_error_is_a_bootstraps(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=300)
    y = torch.eye(classes)[labels]
    output = (y + torch.tensor(rng.normal(size=y.shape))).round(decimals=0 if classes == 2 else 6)
    found, scores = Auroc.of(output, Rows(None, np.arange(300), y)), output.softmax(1).numpy()
    scores = (output[:, 1] - output[:, 0]).numpy() if classes == 2 else scores
    assert found.value == pytest.approx(roc_auc_score(labels, scores, multi_class="ovr"), abs=1e-3)
    draws = [roc_auc_score(labels[at], scores[at], multi_class="ovr") for at in rng.integers(300, size=(100, 300))]
    assert np.linalg.norm(found.influence) == pytest.approx(np.std(draws), rel=0.25)
