"""What pages show of a self-explaining network: its concepts' prototypes, and its part of the audit report."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from tellwhy.reports.render import render

_LISTED = 30


def prototypes(extras: Mapping[str, Any]) -> Markup:
    """From ``Explanation.extras``. It is empty where the concepts are a table's columns."""
    if "prototypes" not in extras:
        return Markup()
    return render("reports/templates/senn_prototypes.html", prototypes=extras["prototypes"])


def section(name: str, entry: Mapping[str, Any], exhibits: Mapping[str, Any] | None) -> Markup:
    """``entry`` is the explanation's part of audit.json."""
    found = entry["senn"]
    concepts = sorted(found["concepts"], key=lambda concept: -concept["share"])
    return render(
        "reports/templates/senn.html",
        name=name,
        found=found,
        concepts=concepts[:_LISTED],
        unlisted=len(concepts[_LISTED:]),
        prototypes=prototypes(exhibits or {}),
    )
