"""One target's audit: gather every explanation of the held-out rows, train the evaluator, and assemble the findings."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.annotations import read_context
from tellwhy.audits.attributions import Outside
from tellwhy.audits.candidates import DEFAULT_KEEP, ModelAdapter, cut_scores, size_for_scores
from tellwhy.audits.checks import leak, sufficiency
from tellwhy.audits.checks.replay import survives
from tellwhy.audits.context import AuditContext, Findings
from tellwhy.audits.evaluator import Evaluator
from tellwhy.audits.holdout import Holdout
from tellwhy.audits.scores import figures
from tellwhy.audits.subsets import Highlight, SubsetAudit
from tellwhy.core.budget import Amount
from tellwhy.core.errors import InputError
from tellwhy.core.explanation import Explanation
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Picked
from tellwhy.data.splits import strata_of
from tellwhy.data.targets import Target
from tellwhy.model import explaining
from tellwhy.model.families import family_of
from tellwhy.model.kits import Kit
from tellwhy.model.model import Model, check_fits
from tellwhy.options import Settings
from tellwhy.options.audit import AuditOptions
from tellwhy.options.explain import ExplainOptions
from tellwhy.training.plan import TrainingContext

_EXAMPLES = 10
_MOST_USED = 30
_TRAILING = 0.02
_BLANK: dict[str, Any] = dict.fromkeys(("kept", "own", "own_full", "evaluated", "mask_leak", "replay", "controls"))


@dataclass
class _Subject:
    findings: Findings
    highlight: Highlight | None
    adapter: ModelAdapter | None = None


@dataclass(frozen=True)
class Examination:
    found: Holdout
    target: Target
    context: AuditContext
    kit: Kit
    settings: Settings
    options: AuditOptions
    column_map: Any
    explained_train: Tensor | None
    explained: Tensor | None
    explained_order: list[int] | None
    notes: list[str] = field(default_factory=list)

    def run(
        self, models: dict[str, Model], outside: dict[str, dict[str, Any]]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The target's part of audit.json, and its report's exhibits. Users' files are read before any training."""
        context, keep = self.context, None if self.options.keep is None else Amount.parse(self.options.keep)
        check_fits(keep, "--keep", self.kit)
        order = self.explained_order
        predicted = None if self.explained is None or order is None else np.take(order, self.explained.argmax(1))
        reader = Outside(self.found, self.target, context.held.index, self.settings.id, self.column_map, predicted)
        known = replace(read_context(reader, self.options), explained=self.explained)
        others = self._outside(reader, outside, list(models.values()), keep)
        subjects = {name: self._model(model, keep) for name, model in models.items()} | others
        highlights = [subject.highlight for subject in subjects.values() if subject.highlight is not None]
        content, evaluated = self._evaluate(subjects, highlights, known) if highlights else ({"full": None}, {})
        shown = self._examples()
        exhibits = {
            "rows": self.found.holder.data.numbers[context.held.index[shown]].tolist(),
            "truth": explaining.predictions(context.held.y[shown].numpy(), self.target, None).tolist(),
            "examples": {
                name: self._example(subject, shown, evaluated.get(name)) for name, subject in subjects.items()
            },
            "sections": {name: subject.findings.exhibits for name, subject in subjects.items()},
        }
        entries = {
            name: _BLANK | s.findings.figures | {"verdicts": s.findings.verdicts, "reasons": s.findings.reasons}
            for name, s in subjects.items()
        }
        return self._description() | content | {"explanations": entries}, exhibits

    def _description(self) -> dict[str, Any]:
        context, encoder = self.context, self.found.encoder
        return {
            "rows": len(context.held),
            "groups": context.resampler.groups,
            "evaluator_rows": len(context.training.train),
            "kind": encoder.kind,
            "task": self.settings.task or self.target.task,
            "target": self.target.name,
            "labels": self.target.labels,
            "against": "labels" if self.found.main.data.labels else "the explained model's predictions",
            "headline": context.scorer.headline,
            "unit": context.units.noun,
            "units": context.units.plural,
            "grid": list(encoder.grid) if encoder.kind == "image" else None,
            "seed": self.settings.seed,
            "tolerances": {
                "sufficiency": sufficiency.SHARE_NEEDED,
                "mask_leak_fail": leak.FAIL_ABOVE,
                "mask_leak_pass": leak.PASS_BELOW,
                "sufficiency_rows": sufficiency.LEAST_ROWS,
                "mask_leak_rows": leak.LEAST_ROWS,
            },
            "notes": self.found.notes + self.notes,
        }

    def _outside(
        self, reader: Outside, outside: dict[str, dict[str, Any]], models: list[Model], keep: Amount | None
    ) -> dict[str, _Subject]:
        present, subjects = self.context.present, {}
        for name, given in outside.get("masks", {}).items():
            masks = torch.from_numpy(reader.masks(name, given)) * present
            subjects[name] = _Subject(Findings({"method": "masks", "claim": "subset"}), Highlight(masks))
        for name, given in outside.get("scores", {}).items():
            size = size_for_scores(self.options.keep, models)
            facts = {"method": "scores", "claim": "subset", "setting": f"top {size} by {self.options.rank}"}
            subjects[name] = _Subject(
                Findings(facts), Highlight(*cut_scores(reader.scores(name, given), present, size, self.options.rank))
            )
        for name, given in outside.get("attention", {}).items():
            from tellwhy.audits.checks.attention.external import examine

            if self.found.encoder.kind != "text":
                raise InputError("--attention applies only to text. Name the column with --text.")
            weights, findings = examine(given, self.context, self.options)
            findings.figures |= {"method": "attention", "claim": "attention", "setting": f"top {keep or DEFAULT_KEEP}"}
            subjects[name] = _Subject(
                findings, Highlight(*cut_scores(weights.numpy(), present, keep or DEFAULT_KEEP, "positive"))
            )
        return subjects

    def _training_for(self, model: Model) -> TrainingContext:
        """The context's training rows, as ``model`` encodes them."""
        training, inputs = self.context.training, self.found.main.inputs(model.kit.encoder)
        train, val = (replace(rows, inputs=inputs) for rows in (training.train, training.val))
        return TrainingContext(train, val, training.loop, model.kit.plan(train))

    def _model(self, model: Model, keep: Amount | None) -> _Subject:
        context, explainer, settings = self.context, model.explainer, model.settings
        explainer.to(context.training.loop.device)
        adapter, training = (
            ModelAdapter.of(model, self.found, context.held, context.present.shape[1]),
            self._training_for(model),
        )
        is_subset = explainer.claim == "subset"
        size = None if is_subset else keep or settings.budget().keep or DEFAULT_KEEP
        evidence = adapter.evidence(size)
        whole = training.over(adapter.rows, lambda batch: explainer.full(batch.x))
        own, whole = (self._on_our_scale(output, model.target) for output in (evidence.output, whole))
        facts = {
            "method": settings.method,
            "claim": explainer.claim,
            "setting": settings.size_in_words() if is_subset else None,
        }
        findings = Findings(facts | {"own": context.scorer.figures(own), "own_full": context.scorer.figures(whole)})
        self._compare_with_explained(model, findings)
        highlight = None
        if explainer.concepts() is None:
            replayed = survives(explainer, adapter.rows, training, None) if is_subset and self.options.replay else None
            findings.figures["replay"] = None if replayed is None else context.resampler.mean(replayed)
            findings.figures["setting"] = findings.figures["setting"] if is_subset else f"top {size}"

            def resize(amount: Amount) -> Tensor | None:
                return adapter.evidence(amount).mask if amount.value < (explainer.most() or 0) else None

            proven = explainer.leak_free and replayed is not None and bool(replayed.all())
            highlight = Highlight(evidence.mask, evidence.score, resize if explainer.leak_free else None, own, proven)
        if more := getattr(family_of(str(settings.method)), "findings", None):
            findings.add(
                more(model, replace(context, training=training, held=adapter.rows, units=explainer.units), self.options)
            )
        return _Subject(findings, highlight, adapter)

    def _on_our_scale(self, output: Tensor, theirs: Target) -> Tensor:
        """Models of one number may have standardised it differently."""
        return (output * theirs.scale + (theirs.centre - self.target.centre)) / self.target.scale

    def _compare_with_explained(self, model: Model, findings: Findings) -> None:
        if self.explained is None or not model.facts["explains_a_model"] or not self.found.main.data.labels:
            return
        scorer = self.context.scorer
        ours, theirs = (
            findings.figures["own_full"][scorer.headline],
            scorer.brief(self.context.task.output(self.explained)),
        )
        if ours and theirs and ours["value"] < theirs["value"] - _TRAILING:
            self.notes.append(
                f"From the whole input, tellwhy's reader scores {ours['value']:.3f} ({scorer.headline}) and the "
                f"explained model {theirs['value']:.3f}. The evidence may miss what only that model sees."
            )
            warn(self.notes[-1])

    def _evaluate(
        self, subjects: dict[str, _Subject], highlights: list[Highlight], known: Any
    ) -> tuple[dict[str, Any], dict[str, Tensor]]:
        context = self.context
        units = float(context.present.sum(1).mean())
        size = math.exp(np.mean([math.log(max(1.0, float(h.masks.sum(1).mean()))) for h in highlights]))
        explained = (
            None if self.explained_train is None or self.explained is None else (self.explained_train, self.explained)
        )
        evaluator = Evaluator(
            context, self.kit.predictor, round(size / max(units, 1), 4), explained, self.options.recipe == "paper"
        )
        audit, evaluated = SubsetAudit(evaluator, known, round(size)), {}
        for name, subject in subjects.items():
            if (highlight := subject.highlight) is not None:
                notice(f"Testing {name}.")
                found = audit.examine(name, highlight)
                found.figures["usage"] = self._usage(highlight.masks)
                if subject.adapter is not None and self.options.seeds > 1:
                    found.figures["across_seeds"] = audit.across_seeds(
                        highlight.masks, self._other_seeds(subject.adapter)
                    )
                found.add(subject.findings)
                subject.findings, evaluated[name] = found, evaluator.read(highlight.masks)[0]
        content = {"full": figures(audit.full), "gain": audit.gain.figure, "random_curve": audit.random_curve()}
        if self.explained is not None and self.found.main.data.labels:
            content["explained_model"] = context.scorer.figures(context.task.output(self.explained))
        return content | {"differences": audit.differences()}, evaluated

    def _other_seeds(self, adapter: ModelAdapter) -> list[Tensor]:
        model, masks = adapter.model, []
        for step in range(1, self.options.seeds):
            training = self._training_for(model)
            loop: Any = copy.copy(training.loop)
            loop.seed, loop.overrides = model.settings.seed + step, model.settings.overrides()
            if model.facts["explains_a_model"] and self.explained_train is not None:
                training = replace(training, train=training.train.with_targets(self.explained_train))
            head = replace(model.heads[0], explainer=model.refit(replace(training, loop=loop)))
            size = (
                None if head.explainer.claim == "subset" or not self.options.keep else Amount.parse(self.options.keep)
            )
            masks.append(replace(adapter, model=replace(model, heads=[head])).evidence(size).mask)
        return masks

    def _usage(self, masks: Tensor) -> list[dict[str, Any]]:
        """The share of rows that keep each unit: every patch in order, or the most used columns or words."""
        if self.found.encoder.kind == "image":
            return [{"unit": unit, "share": round(share, 4)} for unit, share in enumerate(masks.mean(0).tolist())]
        usage = self._from_masks(np.arange(len(masks)), masks, None, {}).usage()
        return [{"unit": u, "share": s} for u, s in zip(usage["unit"].tolist(), usage["share"].tolist(), strict=True)][
            :_MOST_USED
        ]

    def _examples(self) -> np.ndarray:
        """Random held-out rows, as evenly over the classes as they allow. They are not chosen for looking good."""
        strata = strata_of(self.context.held.y.numpy())
        order = np.random.default_rng(self.settings.seed).permutation(len(strata))
        turn = np.zeros(len(order), int)
        for stratum in np.unique(strata):
            turn[strata[order] == stratum] = np.arange((strata == stratum).sum())
        chosen = order[np.argsort(turn, kind="stable")[:_EXAMPLES]]
        return chosen[np.argsort(strata[chosen], kind="stable")]

    def _from_masks(
        self, rows: np.ndarray, masks: Tensor, scores: Tensor | None, columns: dict[str, np.ndarray]
    ) -> Explanation:
        inputs = Picked(self.context.held.inputs, self.context.held.index[rows])
        order, listed = explaining.listing(masks[rows], masks[rows] if scores is None else scores[rows])
        counts, positions = listed.sum(1).numpy(), order[listed].numpy()
        evidence = {
            k: np.asarray(v) for k, v in inputs.describe(np.repeat(np.arange(len(rows)), counts), positions).items()
        }
        offsets = np.concatenate([[0], np.cumsum(counts)])
        return Explanation("subset", columns, offsets, positions, evidence, tuple(self.target.labels), inputs)

    def _example(self, subject: _Subject, rows: np.ndarray, evaluated: Tensor | None) -> Explanation:
        """A model's own explanations; or outside masks, with the evaluator's prediction from them."""
        numbers = {"row": self.found.holder.data.numbers[self.context.held.index[rows]]}
        if subject.adapter is not None:
            model, held = subject.adapter.model, subject.adapter.rows
            options = ExplainOptions(threshold=self.settings.threshold)
            return model.explanation(model.heads[0], Picked(held.inputs, held.index[rows]), numbers, options, None)
        assert subject.highlight is not None and evaluated is not None
        mean = self.context.task.mean(evaluated[rows]).numpy()
        columns = numbers | {"prediction": explaining.predictions(mean, self.target, self.settings.threshold)}
        columns |= {} if self.context.task.regression else {"probabilities": mean}
        return self._from_masks(rows, subject.highlight.masks, subject.highlight.scores, columns)
