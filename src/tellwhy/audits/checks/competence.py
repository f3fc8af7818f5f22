"""The evaluator beside its rivals on the whole input, and what to do where it trails."""

from typing import Any

from tellwhy.audits.baselines import BEHIND, FAR_BEHIND
from tellwhy.audits.checks.base import Check
from tellwhy.core import Option, warn
from tellwhy.core.notices import as_shown


class Competence(Check):
    key, tolerances = "evaluated", {"evaluator_behind": BEHIND, "evaluator_far_behind": FAR_BEHIND}

    def overall(self) -> dict[str, Any]:
        audit = self.audit
        if audit.size is None:
            return {"evaluator": None}
        warning = audit.gain.weakness and (
            f"{audit.gain.weakness} The verdicts that depend on it are inconclusive. {self._advice()}"
        )
        if warning:
            warn(warning)
        rivals = [
            {"name": match.name, "trails": match.lost, "is_itself": match.is_itself, **match.figures}
            for match in audit.matches
        ]
        return {"evaluator": {"rivals": rivals, "warning": warning and as_shown(warning)}}

    def _advice(self) -> str:
        audit, rows = self.audit, len(self.context.training.train)
        steps = [f"give it more training rows than these {rows:,}, with the held-out rows as {Option('test')}"]
        if audit.options.overrides() or audit.options.recipe:
            names = map(Option, ("epochs", "batch_size", "learning_rate", "recipe"))
            steps.insert(0, "leave out {}, {}, {} and {}".format(*names))
        else:
            steps.append(f"train it for longer, with {Option('epochs', 2 * self.context.training.plan.masked.epochs)}")
        if not self.context.units.scalar and not any(one.adapter for one in audit.candidates):
            steps.append(f"start it from {Option('pretrained')} weights")
        return f"To strengthen it, {'; or '.join(steps)}."
