"""Is the evidence any better than the same units for every row, and does it differ from row to row at all?"""

from typing import Any

from torch import Tensor

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.scores import difference
from tellwhy.data.tables.cells import listed
from tellwhy.fitted.base import MaskSet
from tellwhy.fitted.base.units import NEARLY_ALL, sameness
from tellwhy.modalities import view_of
from tellwhy.reports.wording import SCORES, estimate, share


class Fixed(Check):
    key = "fixed_mask"

    def examine(self, candidate: Candidate) -> Findings | None:
        if candidate.evidence is None:
            return None
        audit, units, masks = self.audit, self.context.units, candidate.evidence.masks
        fixed, scorer = audit.controls.fixed(masks.sum(1)), audit.scorer(candidate)
        readings = audit.evaluated(candidate), audit.fixed(candidate)
        lead = difference(*(scorer.draws(one.labels, brief=True) for one in readings))[scorer.headline]
        figures, remarks = self._named(fixed, masks.sum(1)), []
        if lead is not None and lead["low"] <= 0:
            _, name, style, _ = SCORES[scorer.headline]
            remarks.append(
                f"This evidence {'does worse' if lead['high'] < 0 else 'is not shown to do better'} than keeping "
                f"{figures['words']} in every row: {name} {estimate(lead, '+' + style)}."
            )
        if units.count is not None:
            figures |= (usual := sameness(masks))
            if usual["same_rows"] >= NEARLY_ALL:
                remarks.append(f"It is the same in {share(usual['same_rows'])} of rows, so it says little of any one.")
            elif usual["same_units"] >= NEARLY_ALL:
                remarks.append(
                    f"It barely varies: {share(usual['same_units'])} of it lies in one set of {units.plural}."
                )
        return Findings({"fixed_mask": figures}, remarks=remarks)

    def _named(self, fixed: Tensor, sizes: Tensor) -> dict[str, Any]:
        audit, units = self.audit, self.context.units
        if units.count is None:
            return {
                "units": None,
                "words": f"the {'last' if audit.controls.end(sizes) > 0 else 'first'} {units.plural}",
            }
        entries = audit.explanation(MaskSet(fixed), fixed.sum(1).argmax()[None].numpy())[0]["evidence"]
        names = [entry["unit"] for entry in entries]
        words = (
            listed(names, 12) if units.scalar else f"the same {view_of(audit.modality.kind).in_words(entries, units)}"
        )
        return {"units": names, "words": words}
