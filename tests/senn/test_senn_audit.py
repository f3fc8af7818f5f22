"""The audit, on models whose answer is known, and its pages."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from samples import customers
from scipy.stats import pearsonr
from torch import nn

import tellwhy
from tellwhy.audits.checks.concepts import audit_senn, faithfulness
from tellwhy.audits.context import AuditContext
from tellwhy.audits.scores import Scorer
from tellwhy.core.intervals import Resampler
from tellwhy.fitted.base.rows import Batch, Rows
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.methods.senn.aggregation import Addition
from tellwhy.fitted.methods.senn.model import Senn, logits_of
from tellwhy.fitted.networks.table.units import TensorColumns
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.reports.render import render

SLOPES = torch.tensor([3.0, -2.0, 0.5])


class Planted(nn.Module):
    """Concepts and relevances that are given as functions of three numbers."""

    count, learnt = 3, False

    def __init__(self, activation, relevance):
        super().__init__()
        self.activation, self.relevance = activation, relevance

    def lift(self, x):
        return x

    def movable(self, lifted):
        return lifted.isfinite()

    def split(self, lifted, x):
        return self.activation(lifted), self.relevance(lifted)


class Numbers:
    lengths, read_rows = None, 4096

    def __init__(self, x):
        self.read = x.numpy().__getitem__


def planted(activation, relevance, outputs=2):
    return Senn(TensorColumns(3), Task(outputs), Planted(activation, relevance), Addition(), None)


def findings_for(senn, rows=300):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(300 + rows, 3, generator=generator)
    everything = Rows(Numbers(x), np.arange(len(x)), torch.eye(2)[(x @ SLOPES > 0).long()])
    train, held = everything.take(np.arange(300)), everything.take(np.arange(300, len(x)))
    scorer = Scorer(senn.task, held.y, Resampler(held.index))
    context = AuditContext(
        TrainingContext(train, train, Trainer(device="cpu"), None), held, senn.units, senn.task, scorer
    )
    return audit_senn(senn, ["<b>a</b>", "b", "c"], context, 0.1)


def linear():
    return planted(lambda x: x, lambda x: (SLOPES + 0 * x)[..., None])


def test_a_linear_model_passes_with_no_instability():
    findings = findings_for(linear())
    found = findings.figures["senn"]
    assert findings.verdicts == {"concepts": "pass"}
    assert found["concepts_alone"]["value"] == pytest.approx(1)
    assert found["stability"]["by_concepts"]["highest"] == 0
    assert [concept["share"] for concept in found["concepts"]] == pytest.approx(SLOPES.abs() / 5.5, abs=0.03)
    assert findings_for(linear(), rows=10).verdicts == {"concepts": "inconclusive"}


def test_a_model_that_predicts_through_its_relevances_fails():
    findings = findings_for(planted(torch.ones_like, lambda x: (SLOPES * x)[..., None]))
    assert findings.verdicts == {"concepts": "fail"}
    assert 2.8 < findings.figures["senn"]["stability"]["by_input"]["mean"]["value"] <= 3.001


def test_a_model_that_predicts_nothing_is_inconclusive_and_its_correlations_are_counted():
    findings = findings_for(planted(lambda x: x, lambda x: 0 * x[..., None]))
    assert findings.verdicts == {"concepts": "inconclusive"}
    assert findings.figures["senn"]["faithfulness"] == {
        "relevance": None,
        "contribution": None,
        "undefined": {"relevance": 300, "contribution": 300},
    }
    entry = json.loads(json.dumps(findings.figures, allow_nan=False))
    drawn = render("audits/checks/concepts.html", check={"prototypes": {}}, entries={"<i>mine</i>": entry})
    assert "for 300 of the rows" in drawn
    assert "&lt;b&gt;a" in drawn
    assert "<i>" not in drawn


@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_faithfulness_matches_removing_each_concept_by_hand(outputs):
    generator = torch.Generator().manual_seed(outputs)
    x = torch.randn(6, 3, generator=generator)
    theta = torch.randn(6, 3, logits_of(Task(outputs)), generator=generator)
    senn = planted(lambda x: x, lambda x: theta, outputs)
    with torch.no_grad():
        found, whole = faithfulness(senn, Batch(x, None, None, None)), senn.task.mean(senn.full(x))
        without = torch.stack([senn.task.mean(senn.full(x * (1 - gone))) for gone in torch.eye(3)], 1)
    for row, chosen in enumerate(whole.argmax(1)):
        own = torch.cat([-theta, theta], -1) if outputs == 2 else theta - (outputs > 2) * theta.mean(-1, keepdim=True)
        cost, relevance = whole[row, chosen] - without[row, :, chosen], own[row, :, chosen]
        expected = [pearsonr(cost, score).statistic for score in (relevance, relevance * x[row])]
        assert found[row].tolist() == pytest.approx(expected, abs=1e-3)


def test_the_report_shows_prototypes_from_training_rows_though_the_model_holds_none(tmp_path):
    rng = np.random.default_rng(0)
    words = ["<b>good</b>", "bad"]
    frame = pd.DataFrame({"y": np.arange(240) % 2, "part": ["train"] * 160 + ["val"] * 20 + ["test"] * 60})
    frame["text"] = [f"{words[y]} {rng.choice(['tea', 'pie'])} {part}{i}" for i, (y, part) in enumerate(frame.values)]
    model = tellwhy.fit(frame, target="y", text="text", split="part", method="senn", concepts=2, epochs=4)
    assert "holds no prototypes" in model.explain(frame[:2])._repr_html_()
    audit = tellwhy.audit(frame, model)
    found = audit["explanations"]["senn"]["senn"]
    assert found["stability"]["search"] == "neighbours"
    assert found["reconstruction"]["error"]["value"] > 0
    audit.save(tmp_path)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    shown = report[report.index('<div class="prototypes">') :].partition("</div>")[0]
    assert shown.count(" train") == 18
    assert "&lt;b&gt;good" in shown
    assert "<b>good" not in report


def test_a_table_has_no_prototypes():
    model = tellwhy.fit(customers(60), "churn", method="senn", epochs=1)
    assert "prototypes" not in model.explain(customers(2))._repr_html_()
