"""One target's audit: what all its checks share. Nothing is trained until a check asks for it."""

import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.baselines import BEHIND, FAR_BEHIND, Match, baseline
from tellwhy.audits.candidates import Candidate, Lineup, ModelAdapter, attention_candidate, candidates_of
from tellwhy.audits.context import AuditContext, Gain
from tellwhy.audits.controls import Controls
from tellwhy.audits.evaluator import Evaluator, EvaluatorOutput
from tellwhy.audits.explained import Explained
from tellwhy.audits.holdout import Holdout
from tellwhy.audits.mil import PooledEvaluator
from tellwhy.audits.replay import survives
from tellwhy.audits.scores import Scorer
from tellwhy.audits.training_masks import fine_tune_evaluator
from tellwhy.core import Explanation, InputError, Option, Resampler, notice, warn
from tellwhy.core.notices import as_shown
from tellwhy.data import splits
from tellwhy.fitted.base import MaskSet, Network
from tellwhy.fitted.base.rows import rows_of
from tellwhy.fitted.explaining import listing
from tellwhy.fitted.networks.mil import MIL, UnitScorer
from tellwhy.fitted.training.loop import Trainer
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.options import AuditOptions


class TargetAudit:
    def __init__(
        self,
        holdout: Holdout,
        number: int,
        lineup: Lineup,
        explained: Explained | None,
        loop: Trainer,
        options: AuditOptions,
    ) -> None:
        self.holdout, self.target, self.options, self.loop = holdout, holdout.targets[number], options, loop
        self.modality, self.notes = holdout.modality, list(map(as_shown, holdout.notes))
        self.unread: frozenset[str] = frozenset()
        """A table's columns that the explained model turns out not to read. The report leaves their values out."""
        self.labelled = bool(holdout.main.data.labels)
        if explained is not None and not lineup.models and options.threshold is None:
            options = self.options = options.model_copy(update={"threshold": explained.threshold})
        self.context = context = self._context(number, explained, lineup.threshold(options))
        self.explained: Tensor | None = None
        """[n, K] the explained model's predictions for the held-out rows."""
        self.explained_train: Tensor | None = None
        self.asked, predicted = explained, None
        if explained is not None:
            self.explained, on_train = (
                torch.from_numpy(explained.holder[context.held.index]),
                explained.main[context.training.train.index],
            )
            self.explained_train = None if np.isnan(on_train).any() else torch.from_numpy(on_train)
            predicted = (
                None
                if explained.class_match.order is None
                else np.take(explained.class_match.order, self.explained.argmax(1))
            )
        if explained is not None and self.explained_train is None:
            self.notes.append(
                "The verdicts are about the labels, since the explained model's predictions cover only the held-out "
                "rows. For verdicts about that model, give them for the training rows too."
            )
            warn(self.notes[-1])
        names = tuple(target.name for target in holdout.targets)
        codes = None if explained is None or explained.teacher is None else explained.teacher.codes()
        self.held = replace(
            holdout.for_files(context.held, self.target, options, predicted), codes=codes, findings=names
        )
        models = {name: model.for_target(number, loop.device) for name, model in lineup.models.items()}
        if options.finding is None and models and (own := next(iter(models.values())).explainer.finding) is not None:
            options = self.options = options.model_copy(update={"finding": self.target.labels[own]})
            notice(
                f"The model looks for {self.target.finding_name(own)!r} anywhere, so the audit asks whether its "
                f"evidence shows that, as with {Option('finding', self.target.labels[own])}."
            )
        if options.recipe and holdout.factory.settings.network == MIL:
            raise InputError(f"{Option('recipe')} does not apply to {Option('network', MIL)}. Leave it out.")
        self.candidates = candidates_of(
            replace(lineup, models=models), holdout, context.held, self.held, context.present, options, loop
        )
        self.candidates += [attention_candidate(*named, context, options) for named in lineup.attention.items()]
        self.evaluated = cache(self._evaluated)
        self.fixed = cache(self._fixed)
        self.replayed = cache(self._replayed)

    def _context(self, number: int, explained: Explained | None, threshold: float | None) -> AuditContext:
        holdout, factory, main = self.holdout, self.holdout.factory, self.holdout.main
        if self.labelled:
            y_main, y_holder = main.data.labels[number], holdout.holder.data.labels[number]
        else:
            assert explained is not None
            y_main, y_holder = explained.main, explained.holder
            notice("There are no labels, so every score is against the explained model's predictions.")
        groups, held = main.data.groups(), holdout.rows(y_holder)
        train, val = (
            rows_of(main.data, main.inputs(self.modality), y_main, holdout.parts == part, groups)
            for part in (splits.TRAIN, splits.VAL)
        )
        if len(train) < 2 or not len(held):
            raise InputError(
                f"Too few training or held-out rows have a label for {self.target.name!r}. Check the split."
            )
        if bool((held.y == held.y[0]).all()):
            warn(f"Every held-out row has the same {self.target.name!r}, so most scores are undefined.")
        assert held.groups is not None
        resampler = Resampler(held.groups, None if held.weight is None else held.weight.numpy(), self.loop.seed)
        task = factory.task(self.target.outputs)
        queries = holdout.holder.data.groups()[held.index] if factory.settings.task == "retrieval" else None
        training = TrainingContext(train, val if len(val) > 1 else train, self.loop, factory.plan(train))
        return AuditContext(
            training, held, factory.units, task, Scorer(task, held.y, resampler, threshold, self.target.scale, queries)
        )

    def description(self) -> dict[str, Any]:
        context, units = self.context, self.context.units
        return {
            "rows": len(context.held),
            "groups": context.resampler.groups,
            "evaluator_rows": len(context.training.train),
            "kind": self.modality.kind,
            "task": self.modality.settings.task or self.target.task,
            "target": self.target.name,
            "labels": self.target.labels,
            "against": "labels" if self.labelled else "the explained model's predictions",
            "verdicts_about": "labels" if self.explained_train is None else "the explained model's predictions",
            "headline": context.scorer.headline,
            "unit": units.noun,
            "units": units.plural,
            "grid": units.grid and list(units.grid),
            "seed": self.loop.seed,
        }

    @cached_property
    def size(self) -> float | None:
        """The geometric mean of the candidates' mean sizes. None where none points at the input's own units."""
        sizes = [float(one.evidence.masks.sum(1).mean()) for one in self.candidates if one.evidence is not None]
        return math.exp(np.mean([math.log(max(1.0, size)) for size in sizes])) if sizes else None

    @cached_property
    def controls(self) -> Controls:
        """The controls, with the evaluator, which first finds the fixed masks and is then fine-tuned on them."""
        assert self.size is not None
        share = round(self.size / max(float(self.context.present.sum(1).mean()), 1), 4)
        explained = None
        if self.asked is not None and self.explained is not None and self.explained_train is not None:
            on_val = torch.from_numpy(self.asked.main[self.context.training.val.index])
            explained = self.explained_train, on_val, self.explained
        evaluator = Evaluator(self.context, self._evaluator_network, share, explained, self.options.recipe == "paper")
        controls = Controls(evaluator, round(self.size))
        fine_tune_evaluator(
            controls, self.candidates, self.replays, self.holdout.main, self.options.finding is not None
        )
        return controls

    @cached_property
    def finding(self) -> int | None:
        """The class that is to be found anywhere, if that is the task."""
        named = self.options.finding
        return None if named is None else self.target.place_of(named, Option("finding"))

    def _evaluator_network(self, outputs: int) -> Network:
        factory = self.holdout.factory
        if factory.settings.network != MIL:
            return factory.predictor(outputs)
        scorer = factory.predictor(self.target.outputs)
        assert isinstance(scorer, UnitScorer)
        return PooledEvaluator(scorer, self.finding)

    @property
    def evaluator(self) -> Evaluator:
        return self.controls.evaluator

    @property
    def judges_the_model(self) -> bool:
        """Whether there are labels, and yet the verdicts are about the explained model's predictions."""
        return self.labelled and self.explained_train is not None

    def judged(self, output: EvaluatorOutput) -> Tensor:
        """The head that the verdicts are about."""
        return output.reference if self.judges_the_model else output.labels

    @cached_property
    def matches(self) -> list[Match]:
        """The evaluator compared with each available model, and with a simple baseline."""
        context, whole, scorer = self.context, self.evaluator.whole, self.context.scorer
        baselines = {one.name: own for one in self.candidates if (own := self.own(one, full=True)) is not None}
        baselines |= dict([baseline(context)])
        if self.explained is not None and self.labelled:
            baselines["the explained model"] = context.task.output(self.explained)
        matches = [Match.of(name, scorer, whole.labels, own, BEHIND) for name, own in baselines.items()]
        if self.explained is not None and self.explained_train is not None:
            theirs, name = context.task.output(self.explained), "the explained model, on that model's own predictions"
            scorer = replace(scorer, y=self.explained, threshold=None)
            matches.append(Match.of(name, scorer, self.judged(whole), theirs, FAR_BEHIND))
        if self.evaluator.forests and self.evaluator.forests.used:  # Most masks have no trees.
            alone = self.judged(self.evaluator.read(context.present, trees=False))
            matches.append(Match.without_trees(scorer, self.judged(whole), alone))
        return matches

    @cached_property
    def gain(self) -> Gain:
        """Log-likelihood gain on the audited target."""
        y = self.evaluator.reference[0] if self.judges_the_model else self.context.held.y
        lost = next((match for match in self.matches if match.lost), None)
        weakness = lost and f"{lost.in_words(self.context.scorer.headline)}, so it cannot judge."
        return Gain(self.context, self.judged(self.evaluator.whole), y, weakness)

    def scorer(self, candidate: Candidate) -> Scorer:
        return replace(self.context.scorer, threshold=candidate.threshold)

    def _evaluated(self, candidate: Candidate) -> EvaluatorOutput:
        assert candidate.evidence is not None
        return self.evaluator.read(candidate.evidence.masks)

    def _fixed(self, candidate: Candidate) -> EvaluatorOutput:
        """The evaluator's output under the fixed control of the candidate's size."""
        assert candidate.evidence is not None
        return self.evaluator.read(self.controls.fixed(candidate.evidence.masks.sum(1)))

    def own(self, candidate: Candidate, *, full: bool = False) -> Tensor | None:
        """A model's own output on the audit's scale: models of one number may have standardised it differently."""
        if (adapter := candidate.adapter) is None or (output := candidate.output) is None:
            return None
        output = adapter.over(lambda batch: [adapter.model.explainer.full(batch.x)])[0] if full else output
        theirs = adapter.model.target
        return (output * theirs.scale + (theirs.centre - self.target.centre)) / self.target.scale

    def _replayed(self, candidate: Candidate) -> np.ndarray | None:
        if candidate.adapter is None or candidate.claim != "subset" or not self.options.replay:
            return None
        return survives(candidate.adapter.model.explainer, candidate.adapter.rows, self.context.training)

    def replays(self, candidate: Candidate) -> bool:
        """Whether every row passes the replay test."""
        return (replayed := self.replayed(candidate)) is not None and bool(replayed.all())

    def is_leak_free(self, candidate: Candidate) -> bool:
        """Whether its method cannot leak, and every row replayed."""
        return bool(candidate.adapter and candidate.adapter.model.explainer.leak_free and self.replays(candidate))

    def beside_random(self, evidence: MaskSet) -> dict[str, MaskSet]:
        """The evidence, and a control of its sizes that has scores if it does."""
        scores = None if evidence.scores is None else self.context.noise("random control")
        return {"evidence": evidence, "random": MaskSet(self.controls.random(evidence.masks.sum(1)), scores)}

    def context_for(self, adapter: ModelAdapter) -> AuditContext:
        """The same rows, as that model encodes them."""
        factory, training = adapter.model.factory, self.context.training
        train, val = (
            replace(rows, inputs=self.holdout.main.inputs(factory.modality)) for rows in (training.train, training.val)
        )
        training = TrainingContext(train, val, self.loop, factory.plan(train))
        return replace(self.context, training=training, held=adapter.rows, units=factory.units)

    def explanation(self, evidence: MaskSet, rows: np.ndarray) -> Explanation:
        """Some held-out rows' masks, as a person sees them."""
        held, (masks, scores) = self.context.held, evidence
        owners, units = listing(masks[rows].numpy(), (masks if scores is None else scores)[rows].numpy())
        kept = np.bincount(owners, minlength=len(rows)), units
        return Explanation.of(held.inputs, held.index[rows], self.context.units, *kept)
