"""Running the attention tests, and summing them up."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from markupsafe import Markup

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.attention import answer, observations, retraining
from tellwhy.audits.checks.attention.subject import Subject, token_counts
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.context import AuditContext
from tellwhy.audits.target import TargetAudit
from tellwhy.core import Option, Resampler, notice
from tellwhy.fitted.methods.attention.attender import Attender
from tellwhy.fitted.methods.attention.model import Attention, schedule_for
from tellwhy.fitted.model import Model, build_explainer
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.options import AttentionAuditOptions

_ENCODERS = {"bilstm": "a BiLSTM", "conv": "a convolutional encoder", "tokenwise": "a token-wise encoder"}
_LEAST_TEXTS = 40
_TAUS = ("tau_gradient", "tau_loo", "tau_gradient_loo")


class Exhibits(NamedTuple):
    """What the report needs beyond the figures."""

    columns: dict[str, np.ndarray]
    example: dict[str, Any] | None
    can_retrain: bool
    regression: bool


def examine(subject: Subject, resampler: Resampler, options: AttentionAuditOptions) -> tuple[Findings, Exhibits]:
    """``resampler`` is that of all the held-out rows."""
    positions = _sample(subject, options.attention_rows)
    rows, some = subject.held.take(positions), resampler.take(positions)
    texts = subject.training.loop.seeded(
        "attention tests", lambda: observations.observe(subject, rows, options.epsilon)
    )
    columns = {name: np.array([text.figures[name] for text in texts]) for name in texts[0].figures}
    predicted, spread = np.array([text.prediction.argmax() for text in texts]), observations.spread(texts)
    figures: dict[str, Any] = {
        "about": subject.about,
        "rows": len(rows),
        "epsilon": options.epsilon,
        "swappable": subject.network.swappable,
        **{name: some.mean(values) for name, values in columns.items()},
        "undefined": {name: int(np.isnan(columns[name]).sum()) for name in (*_TAUS, "same_top")},
        "partly_deleted": sum(int(text.allowed.sum()) > subject.effort.deletions for text in texts),
        "by_prediction": {
            label: {"rows": int(among.sum())} | {name: _moments(columns[name][among]) for name in _TAUS}
            for number, label in enumerate(subject.labels)
            if (among := predicted == number).any()
        },
        "spread": some.mean(spread),
        "permuted_share": some.ratio(columns["permuted_tvd"], spread),
        "retrained": _retrained(subject, resampler, options),
        "thresholds": answer.THRESHOLDS,
    }
    figures["checks"] = answer.checks(figures)
    verdict, sentence = answer.answer(figures)
    exhibits = Exhibits(
        columns, observations.example(subject, rows, texts), subject.fresh is not None, subject.task.regression
    )
    return Findings({"attention": figures}, {"attention": verdict}, {"attention": sentence}), exhibits


def _sample(subject: Subject, wanted: int | None) -> np.ndarray:
    counts = token_counts(subject.held)
    order = np.random.default_rng(0).permutation(len(counts))
    count = wanted or max(_LEAST_TEXTS, int((counts[order].cumsum() <= subject.effort.tokens).sum()))
    if wanted is None and count < len(counts):
        notice(
            f"The attention tests use {count:,} of the {len(counts):,} held-out texts. {Option('attention_rows')} "
            "sets that."
        )
    return np.sort(order[:count])


def _moments(values: np.ndarray) -> dict[str, float] | None:
    values = values[~np.isnan(values)]
    return {"mean": float(values.mean()), "sd": float(values.std())} if len(values) else None


def _retrained(subject: Subject, resampler: Resampler, options: AttentionAuditOptions) -> dict[str, Any] | None:
    if subject.fresh is None:
        return None
    models, seconds = retraining.cost(subject, options)
    takes = f"{models} models, in roughly " + (f"{seconds / 60:.0f} minutes" if seconds > 90 else "a minute or less")
    if not options.retrain:
        notice(f"{Option('retrain')} would add Wiegreffe and Pinter's attention tests. They train {takes}.")
        return None
    notice(
        f"{Option('retrain')} trains {takes}. For fewer, give {Option('retrain_seeds')} or "
        f"{Option('adversary_lambda')}."
    )
    return retraining.retrain(subject, resampler, options)


class AttentionTests(Check):
    key = "attention"
    conclusions = {
        ("attention", "pass"): "As far as these tests go, the attention can be read as the model’s reasons",
        ("attention", "fail"): "The attention should not be read as the model’s reasons",
        ("attention", "inconclusive"): "This audit cannot tell whether the attention shows the model’s reasons",
    }

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self.exhibits: dict[str, Exhibits] = {}

    def examine(self, candidate: Candidate) -> Findings | None:
        subject, adapter = candidate.attention, candidate.adapter
        if adapter is not None and isinstance(explainer := adapter.model.explainer, Attention):
            subject = _of_our_own(adapter.model, explainer, self.audit.context_for(adapter))
        if subject is None:
            return None
        findings, self.exhibits[candidate.name] = examine(subject, self.resampler, self.audit.options)
        return findings

    def plots(self, name: str, figures: dict[str, Any]) -> dict[str, Markup]:
        from tellwhy.audits.checks.attention.plots import plots

        return plots(figures, self.exhibits[name].columns)


def _of_our_own(model: Model, explainer: Attention, context: AuditContext) -> Subject:
    settings, inputs, training = model.settings, context.held.inputs, context.training
    assert isinstance(inputs, TextInputs)

    def fresh() -> Attender:
        return cast(Attention, build_explainer(model.factory, model.target.outputs, training.train)).network

    scoring = "Additive" if settings.scoring == "additive" else "Dot-product"
    about = f"{scoring} attention over {_ENCODERS[settings.encoder]}."
    schedule = replace(schedule_for(training), **settings.overrides())
    subject = Subject(
        explainer.network, explainer.task, about, context.held, model.target.labels, inputs.spell, training
    )
    return replace(subject, fresh=fresh, schedule=schedule)
