"""Can this model's attention be read as its reasons? From the figures to a verdict and one sentence.

The papers draw no lines, so the thresholds are tellwhy's own. A check passes or fails only where its whole interval
lies on one side.
"""

from typing import Any

from tellwhy.audits.checks.attention.algorithms import MOST_JSD

FAR = MOST_JSD / 2
THRESHOLDS = {"tau": 0.5, "same_top": 0.8, "permuted_share": 0.5, "jsd": FAR, "least_rows": 30}

Figure = dict[str, float] | None
PASS, FAIL, OPEN = "pass", "fail", "inconclusive"


def checks(figures: dict[str, Any]) -> dict[str, str]:
    """A check that could not be run is absent."""
    ranks = [_above(figures["tau_loo"], THRESHOLDS["tau"])]
    ranks += [_above(figures["same_top"], THRESHOLDS["same_top"])] if figures["same_top"] else []
    verdicts = {"ranking": PASS if PASS in ranks else OPEN if OPEN in ranks else FAIL}
    if figures["swappable"]:
        verdicts["permutation"] = _above(figures["permuted_share"], THRESHOLDS["permuted_share"])
        verdicts["adversary"] = _below(figures["adversarial_jsd"], FAR)
    if retrained := figures["retrained"]:
        verdicts["uniform"] = _above(retrained["uniform"]["lead"], 0)
        verdicts["trained_adversary"] = _trained_adversary(retrained, figures["epsilon"])
        guided = [_above(retrained["guides"][name]["lead"], 0) for name in ("uniform", "adversary")]
        verdicts["guide"] = FAIL if FAIL in guided else OPEN if OPEN in guided else PASS
    return verdicts


def _trained_adversary(retrained: dict[str, Any], epsilon: float) -> str:
    """It wins if it predicts as like the base as other seeds do, with attention beyond theirs and beyond ``FAR``."""
    seeds, adversaries = retrained["seeds"], retrained["adversaries"]
    if not all(one["tvd"] and one["jsd"] for one in (*seeds, *adversaries)):
        return OPEN
    close = max(epsilon, *(seed["tvd"]["value"] for seed in seeds))
    far = max(FAR, *(seed["jsd"]["value"] for seed in seeds))
    chosen = next(one for one in adversaries if one["chosen"])
    if chosen["tvd"]["high"] <= close and chosen["jsd"]["low"] > far:
        return FAIL
    # Losing shows something only if some adversary could copy the predictions, and some did move the attention.
    tried = any(one["tvd"]["value"] <= close for one in adversaries) and chosen["jsd"]["value"] > FAR
    lost = all(one["tvd"]["low"] > close or one["jsd"]["high"] < FAR for one in adversaries)
    return PASS if tried and lost else OPEN


def answer(figures: dict[str, Any]) -> tuple[str, str]:
    """The verdict, and the sentence.

    Other attention with the same prediction, found text by text, is no failure by itself: no trained model need be able
    to produce it. It withholds a pass until the trained adversary has settled the matter.
    """
    verdicts = figures["checks"]
    if figures["rows"] < THRESHOLDS["least_rows"]:
        return OPEN, f"Cannot tell: {figures['rows']} texts are too few, and {THRESHOLDS['least_rows']} are needed."
    if _above(figures["spread"], figures["epsilon"]) != PASS:
        return OPEN, "Cannot tell: the model predicts almost the same for every text."
    faults = [_FAULTS[name](figures) for name in _FAULTS if verdicts.get(name) == FAIL]
    if faults:
        return FAIL, f"No: {', and '.join(faults)}."
    if verdicts["ranking"] != PASS or verdicts.get("permutation") == OPEN:
        return OPEN, "Cannot tell: the tests neither show nor rule out that the attended words drive the prediction."
    partly = "Partly: the attended words are those that matter most, but "
    if "permutation" not in verdicts:
        return OPEN, partly + "this model's attention cannot be swapped, so nothing shows that it is what decides."
    if verdicts["adversary"] != PASS and verdicts.get("trained_adversary") != PASS:
        return OPEN, partly + "quite different attention may give the same predictions."
    rival = "no quite different attention was found"
    if verdicts["adversary"] != PASS:
        rival = "training found no model that attends elsewhere"
    caveat = "" if verdicts.get("uniform", PASS) == PASS else ", though the task is not shown to need attention at all"
    return PASS, (
        "Yes, as far as these tests go: the attended words are those that matter most, shuffling the attention changes "
        f"the predictions, and {rival} with the same predictions{caveat}."
    )


def _shuffling(figures: dict[str, Any]) -> str:
    share = figures["permuted_share"]["value"]
    return f"shuffling the attention moves a prediction only {share:.0%} as far as reading the text does"


def _ranking(figures: dict[str, Any]) -> str:
    tau = figures["tau_loo"]["value"]
    return f"attention does not rank the words as deleting them does (Kendall τ {tau:.2f})"


_FAULTS = {
    "permutation": _shuffling,
    "ranking": _ranking,
    "trained_adversary": lambda _: "a model trained to attend elsewhere predicts as closely as another seed does",
}


def _above(figure: Figure, line: float) -> str:
    if figure is None:
        return OPEN
    return PASS if figure["low"] > line else FAIL if figure["high"] <= line else OPEN


def _below(figure: Figure, line: float) -> str:
    return {PASS: FAIL, FAIL: PASS, OPEN: OPEN}[_above(figure, line)]
