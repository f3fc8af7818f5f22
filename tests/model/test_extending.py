"""The recipes of docs/architecture.md: a method, a kind of data and a finding, each registered once."""

import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np
import pandas as pd
import pytest
import torch
from jinja2 import ChoiceLoader, DictLoader
from samples import customers

import tellwhy
from tellwhy import modalities
from tellwhy.audits.checks import CHECKS
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.core import Amount, Inputs, digests
from tellwhy.data.readers import stream_source
from tellwhy.fitted import methods
from tellwhy.fitted.base import Evidence, EvidenceNetwork, Network, Schedule
from tellwhy.fitted.base.units import TensorUnits
from tellwhy.fitted.methods.fixed import FixedMasks
from tellwhy.fitted.methods.surrogate import train_surrogate
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.training.plan import Plan
from tellwhy.modalities.attributions import Numbers
from tellwhy.modalities.base import Encoder, Modality
from tellwhy.reports import render as rendering
from tellwhy.reports.cases import View

RECIPES = re.findall(
    r"```(?:python|html)\n(.*?)```", (Path(__file__).parents[2] / "docs/architecture.md").read_text(), re.S
)


@pytest.fixture
def install(monkeypatch):
    """Stands in for writing a module, or a template, into the package."""

    def install(name, code="", **names):
        if name.endswith(".html"):
            templates = rendering._TEMPLATES
            return monkeypatch.setattr(templates, "loader", ChoiceLoader([DictLoader({name: code}), templates.loader]))
        module = ModuleType(f"tellwhy.{name}")
        exec(code, vars(module).update(names) or vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return module

    return install


@pytest.mark.slow
def test_a_method_and_a_finding(install, monkeypatch, tmp_path):
    names = {"Amount": Amount, "Evidence": Evidence, "EvidenceNetwork": EvidenceNetwork}
    install(
        "fitted.methods.static",
        RECIPES[0],
        torch=torch,
        FixedMasks=FixedMasks,
        train_surrogate=train_surrogate,
        **names,
    )
    monkeypatch.setitem(methods.METHODS, "static", methods.MethodSpec("static", "static", ("keep",), "keep"))
    variety = install("audits.checks.variety", RECIPES[1], Check=Check, Findings=Findings).Variety
    install("audits/checks/variety.html", RECIPES[2])
    for user in ("run", "terminal"):
        monkeypatch.setattr(f"tellwhy.audits.{user}.CHECKS", [*CHECKS, variety])

    result = tellwhy.compare(customers(), "churn", methods="static", keep=1, epochs=20)
    entry = result["explanations"]["static"]
    assert (entry["variety"], entry["usage"], entry["verdicts"]["mask_leak"]) == (
        1,
        [{"unit": "spend", "share": 1}],
        "pass",
    )
    result.save(tmp_path)
    assert "<p>static: 1</p>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    tellwhy.export(tmp_path / "static.tellwhy", tmp_path / "static.onnx")


class Pairs(TensorUnits):
    """Of neighbours in a series of eight numbers."""

    noun, plural, count = "pair", "pairs", 4

    def values(self, x):
        return x.mean(2)

    def replace_hidden(self, x, mask, donor):
        return torch.where(mask[..., None] > 0, x, donor)


class SeriesInputs(Inputs):
    def __init__(self, series):
        self.series = np.array(series, np.float32)

    def __len__(self):
        return len(self.series)

    def read(self, rows):
        return self.series[rows].reshape(-1, 4, 2)

    def fingerprints(self):
        return digests(row.tobytes() for row in self.series)

    def describe(self, rows, units):
        return {"unit": units, "span": np.stack([2 * units, 2 * units + 2], 1)}

    def original(self, row):
        return self.series[row].tolist()


class SeriesEncoder(Encoder):
    kind: Literal["series"] = "series"

    def encode(self, source):
        return SeriesInputs(source.column("series").tolist())


class Linear(Network):
    def __init__(self, *shape):
        super().__init__()
        self.shape, self.layer = shape, torch.nn.Linear(8, int(np.prod(shape)))

    def read(self, prepared, mask):
        return self.layer((prepared * mask[..., None]).flatten(1)).view(-1, *self.shape)


class SeriesModality(Modality):
    kind, plural, encoder_type, units = "series", "series", SeriesEncoder, Pairs()

    @classmethod
    def recognises(cls, source, settings):
        return source.has("series")

    @classmethod
    def copies_in(cls, source, settings):
        return None

    def sources(self, data, options, rows):
        return stream_source(data, [], ["series"], rows)

    def describe(self):
        return "series of eight numbers"

    def attributions(self, label, given, held, *, masks):
        return held.select(label, Numbers.read(label, given), masks=masks, axes=2)


class SeriesFactory(NetworkFactory):
    default_method, units = "realx", Pairs()

    @classmethod
    def fit(cls, source, rows, settings):
        return cls(SeriesModality(SeriesEncoder(), settings), {})

    def predictor(self, outputs):
        return Linear(outputs)

    def selector(self, heads):
        return Linear(4, heads)

    def plan(self, train):
        return Plan(*[Schedule(15, 32, 0.05)] * 4, "score")


class SeriesView(View):
    template, abreast = "modalities/series/evidence.html", 1

    def for_reader(self, inputs, row, units):
        return {"series": inputs.original(row)}, None


MACROS = """
{% macro evidence(case) %}<p>Kept {{ case.entries | map(attribute="span") | list }}</p>{% endmacro %}
{% macro beside(example) %}{{ evidence(example.first) }}{% endmacro %}
{% macro steps(case) %}{{ evidence(case) }}{% endmacro %}
"""


@pytest.mark.parametrize("method", ["realx", "stepwise"])
@pytest.mark.slow
def test_a_kind_of_data(install, monkeypatch, tmp_path, method):
    install("modalities.series.modality", MODALITY=SeriesModality)
    install("fitted.networks.series.factory", FACTORY=SeriesFactory)
    install("modalities.series.view", VIEW=SeriesView())
    install(SeriesView.template, MACROS)
    monkeypatch.setattr(modalities, "KINDS", ("series", *modalities.KINDS))

    x = np.random.default_rng(0).normal(size=(400, 8))
    frame = pd.DataFrame({"series": list(x), "rises": x[:, 5] > x[:, 4]})
    tellwhy.fit(frame, "rises", method=method, keep=1).save(tmp_path / "model")
    assert tellwhy.info(tmp_path / "model")["input"] == "series of eight numbers"
    explanations = tellwhy.load(tmp_path / "model").explain(frame)
    assert np.mean([record["evidence"][0]["span"] == [4, 6] for record in explanations]) > 0.9
    assert "Kept [[4, 6]]" in explanations._repr_html_()
    given = {"scores": {"theirs": np.abs(x[:, ::2])}}
    audit = tellwhy.audit(frame, tmp_path / "model", **given)
    assert audit["explanations"][method]["evaluated"]["auroc"]["value"] > 0.95
    assert "Kept [[4, 6]]" in audit._repr_html_()
    assert tellwhy.study.new(frame, tmp_path / "model", out=tmp_path / "study", cases=4, **given).is_file()
