"""Attention on SST-2's test sentences: python benchmarks/attention.py [frozen] [retrain] [distilbert]"""

import sys

from harness import DATA, WORK, show, timed

import tellwhy

SST2 = DATA / "text" / "sst2.csv"
COLUMNS = {"text": "text", "target": "sentiment", "split": "split"}
FIGURES = "rows", "tau_gradient", "tau_loo", "tau_gradient_loo", "permuted_tvd", "permuted_share", "adversarial_jsd"


def fit(encoder):
    with timed() as clock:
        model = tellwhy.fit(SST2, method="attention", encoder=encoder, **COLUMNS)
    show(f"fit {encoder}", cpu=clock.cpu)
    return model


def audit(folder, models=None, **options):
    """The time is the whole audit's: the attention tests, the evaluator and the leak test."""
    with timed() as clock:
        result = tellwhy.audit(SST2, models, **options)
    for name, entry in result["explanations"].items():
        found = entry["attention"]
        figures = {key: found[key] for key in (*FIGURES, "undefined", "checks", "retrained")}
        show(name, accuracy=(entry["own"] or {}).get("accuracy"), **figures, verdicts=entry["verdicts"])
    show(f"audit {folder}", cpu=clock.cpu, peak_mb=clock.peak_mb)
    result.save(WORK / f"attention-{folder}")


def frozen():
    audit("bilstm", {"bilstm": fit("bilstm")})
    audit("others", {encoder: fit(encoder) for encoder in ("conv", "tokenwise")})


def retrain():
    audit("retrain", {"bilstm": fit("bilstm")}, retrain=True)


def distilbert():
    """It was fine-tuned on SST-2's training sentences and their phrases."""
    audit(
        "distilbert", attention={"distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"}, **COLUMNS
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["frozen"]:
        {"frozen": frozen, "retrain": retrain, "distilbert": distilbert}[part]()
