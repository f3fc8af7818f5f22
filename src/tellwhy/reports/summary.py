"""Many rows' explanations as one table: which units are used, how much each weighs, and which values push which way."""

import numpy as np
import pandas as pd

from tellwhy.core import Explanation
from tellwhy.reports.attributions import Attributions, sample_of
from tellwhy.reports.cases import View

_MOST_ROWS = 2000


def _order_free(explanation: Explanation) -> tuple[pd.DataFrame, int] | None:
    """Entries whose effects follow no order, and how many rows they are from. None where there are no such effects."""
    evidence, rows = explanation.evidence, np.arange(len(explanation))
    entries = pd.DataFrame(
        {"owner": explanation.owners, "kept": True}
        | {key: evidence[key] for key in ("unit", "value") if key in evidence}
    )
    if "effect" in evidence and (explanation.order_free or "contribution" in evidence):
        entries["effect"] = evidence["effect"]
    elif explanation.shapley is not None:
        rows = sample_of(explanation, _MOST_ROWS)
        entries = entries[entries["owner"].isin(rows)].assign(effect=explanation.shapley(explanation, rows))
    else:
        return None
    if against := [
        entry | {"owner": row, "kept": False}
        for row, some in enumerate(explanation.columns.get("against", ()))
        for entry in some
    ]:
        entries = pd.concat([entries, pd.DataFrame(against).reindex(columns=entries.columns)], ignore_index=True)
    return entries.assign(effect=entries["effect"] * explanation.signs[entries["owner"]]), len(rows)


def _directions(entries: pd.DataFrame) -> pd.DataFrame:
    """By unit, over the entries that have an effect: its mean, and the shares above and below zero."""
    valued = entries.dropna(subset="effect")
    signs = {"mean_effect": valued["effect"], "raises": valued["effect"] > 0, "lowers": valued["effect"] < 0}
    return pd.DataFrame(signs).groupby(valued["unit"]).mean()


def attributed_summary(attributions: Attributions, view: View, most: int | None = None) -> pd.DataFrame:
    """A line for every factor, or for the ``most`` important. As elsewhere, its mean effect is of rows that keep it."""
    effects, kept, explanation = attributions.effects, attributions.kept, attributions.explanation
    importance, counts = np.abs(effects).mean(0), np.where(kept.any(0), kept.sum(0), np.nan)
    usage = pd.DataFrame({"unit": [factor.name for factor in attributions.factors], "share": kept.mean(0)})
    for name, values in {"mean_effect": effects, "raises": effects > 0, "lowers": effects < 0}.items():
        usage[name] = (values * kept).sum(0) / counts
    usage = usage.assign(importance=importance).sort_values("importance", ascending=False, kind="stable")[:most]
    if len(explanation.labels) <= 2:
        cells = attributions.values(rows := sample_of(explanation, _MOST_ROWS))
        ways = [view.directions(cells[:, at].tolist(), effects[rows, at]) for at in usage.index]
        usage["raised_by"], usage["lowered_by"] = zip(*ways, strict=True)
    return usage


def summary_of(explanation: Explanation, view: View) -> pd.DataFrame:
    """``Explanation.usage``, with directions and ``importance`` where there are order-free effects to give them."""
    if "attributions" in explanation.columns:
        return attributed_summary(Attributions(explanation), view)
    usage = pd.DataFrame(explanation.usage())
    if not len(usage) or (found := _order_free(explanation)) is None:
        if "effect" not in explanation.evidence:
            return usage
        # A step's sign depends on what came before it, and on the other units of its round, so it is no direction.
        effects = explanation.evidence["effect"] * explanation.signs[explanation.owners]
        steps = _directions(pd.DataFrame({"unit": explanation.evidence["unit"], "effect": effects}))
        return usage.assign(mean_effect=usage["unit"].map(steps["mean_effect"]), raises=np.nan, lowers=np.nan)
    entries, rows = found
    if "effect" in explanation.evidence:
        usage = usage.join(_directions(entries[entries["kept"]]), on="unit")
    usage["importance"] = usage["unit"].map(entries["effect"].abs().groupby(entries["unit"]).sum() / rows).fillna(0.0)
    if "value" in entries and len(explanation.labels) <= 2:
        ways = {
            unit: view.directions(some["value"].tolist(), some["effect"].to_numpy())
            for unit, some in entries.groupby("unit")
        }
        for side, name in enumerate(("raised_by", "lowered_by")):
            usage[name] = [ways.get(unit, ("", ""))[side] for unit in usage["unit"]]
    return usage.sort_values("importance", ascending=False, kind="stable")
