"""The default method on text, each set beside a TF-IDF baseline.

    python benchmarks/text.py [sst2] [tweets] [movies] [restaurants] [questions] [methods] [vectors] [teacher] [minilm]

With no arguments, the first five run. The last three download a model. SST-5 and the seeds are in rationales.py.
"""

import json
import sys
import tempfile

import numpy as np
import pandas as pd
from harness import DATA, show, timed
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score

import tellwhy
from tellwhy.audits.ranking import ranking_scores

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = {"text": "text", "target": "sentiment", "split": "split"}
ASPECTS = ["food", "service", "ambiance"]


def read(name):
    return pd.read_csv(DATA / "text" / name, keep_default_na=False, na_values=[""])


def interval(values):
    """The mean of paired differences, with a 95% bootstrap interval."""
    means = np.random.default_rng(0).choice(values, (2000, len(values))).mean(1)
    return [np.mean(values), *np.quantile(means, [0.025, 0.975])]


def tfidf(frame, target, model, strengths):
    """Test rows' predictions from words and pairs, with the penalty chosen on validation rows."""
    parts = [frame[(frame.split == part) & frame[target].notna()] for part in ("train", "val", "test")]
    vectoriser = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2).fit(parts[0].text.fillna(""))
    train, val, test = (vectoriser.transform(part.text.fillna("")) for part in parts)
    fits = [model(strength).fit(train, parts[0][target]) for strength in strengths]
    return max(fits, key=lambda fit: fit.score(val, parts[1][target])).predict(test), parts[2]


def report(name, found, measure, **more):
    for method, entry in found["explanations"].items():
        people = entry.get("agreement_with_people") or {}
        show(
            f"{name}, {method}",
            rows=found["rows"],
            kept=entry["kept"],
            full=found["full"][measure],
            **{key: entry[key][measure] for key in ("own_full", "own", "evaluated")},
            evaluated_minus_full=entry["versus"]["full"][measure],
            random=entry["controls"]["random"][measure],
            leak=entry["mask_leak"],
            verdicts=entry["verdicts"],
            precision={key: people[key]["precision"] for key in ("evidence", "random") if key in people},
            fidelity=entry.get("fidelity"),
            **more,
        )


def fit_and_audit(name, frame, measure, **options):
    with timed() as fitting:
        model = tellwhy.fit(frame, **options)
    with timed() as auditing:
        found = tellwhy.audit(frame, model, spans="spans" if "spans" in frame else None)
    for target, part in found.get("targets", {"": found}).items():
        clocks = {"fit_cpu": fitting.cpu, "audit_cpu": auditing.cpu, "fit_peak_mb": fitting.peak_mb}
        report(f"{name} {target}".strip(), part, measure, **clocks)
    return model


def sentiment(name, file, share, **options):
    frame = read(file)
    model = fit_and_audit(name, frame, "accuracy", keep_mean=share, **SENTIMENT, **options)
    baseline, test = tfidf(frame, "sentiment", lambda c: LogisticRegression(C=c, max_iter=300), (1, 10, 100))
    theirs, ours = (np.asarray(found == test.sentiment, float) for found in (baseline, model.predict(test, full=True)))
    show(f"{name}, TF-IDF", accuracy=theirs.mean(), own_full_minus_it=interval(ours - theirs))


def sst2():
    sentiment("SST-2", "sst2.csv", "20%")


def tweets():
    sentiment("tweets", "tweets.csv", "20%")


def movies():
    sentiment("movies", "movies.csv.gz", "15%")


def vectors():
    sentiment("SST-2 with MiniLM's vectors", "sst2.csv", "20%", vectors=MINILM)


def minilm():
    sentiment("SST-2 with MiniLM", "sst2.csv", "20%", pretrained=MINILM)


def teacher():
    sentiment(
        "SST-2 from DistilBERT", "sst2.csv", "20%", teacher="distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )


def restaurants():
    """A rationale's hits are the share of its words that lie in people's spans, in other restaurant sentences."""
    frame, marked = read("restaurants.csv"), read("restaurant_spans.csv")
    columns = {"text": "text", "target": ASPECTS, "split": "split", "group": "review", "task": "regression"}
    model = fit_and_audit("restaurants", frame, "r2", keep_mean="20%", **columns)
    gold, explained = marked.spans.map(json.loads), list(model.explain(marked[["text"]]))

    def hits(aspect):
        spans = ([word["span"] for word in row["targets"][aspect]["evidence"]] for row in explained)
        inside = (
            [any(a < end and start < b for a, b in own) for start, end in row]
            for row, own in zip(spans, gold, strict=True)
        )
        return np.array([np.mean(row) for row in inside])

    found = {aspect: hits(aspect) for aspect in ASPECTS}
    for aspect in ASPECTS:
        rows = (marked.aspect == aspect).to_numpy()
        lead = {other: interval((found[aspect] - found[other])[rows]) for other in ASPECTS if other != aspect}
        baseline, test = tfidf(frame, aspect, Ridge, (0.3, 1, 3))
        means = {other: found[other][rows].mean() for other in ASPECTS}
        show(
            f"spans on {aspect}", rows=int(rows.sum()), hits=means, lead=lead, tfidf_r2=r2_score(test[aspect], baseline)
        )


def questions():
    frame = read("questions.csv")
    columns = {"text": "candidate", "query": "query", "target": "relevant", "split": "split", "task": "retrieval"}
    model = fit_and_audit("questions", frame, "map", keep_mean="30%", **columns)
    train, test = frame[frame.split == "train"], frame[frame.split == "test"]
    vectoriser = TfidfVectorizer(sublinear_tf=True).fit(pd.concat([train["query"], train.candidate]).unique())
    scores = {
        "TF-IDF": np.ravel(vectoriser.transform(test["query"]).multiply(vectoriser.transform(test.candidate)).sum(1)),
        "own_full": np.asarray(model.predict_proba(test, full=True))[:, 1],
        "own": np.asarray(model.predict_proba(test))[:, 1],
    }
    ranked = {name: ranking_scores(s, test.relevant.to_numpy(), test["query"].to_numpy()) for name, s in scores.items()}
    for name, figures in ranked.items():
        gap = figures["map"] - ranked["own_full"]["map"]
        means = {key: np.nanmean(values) for key, values in figures.items()}
        show(
            f"questions, {name}",
            queries=int(np.isfinite(gap).sum()),
            **means,
            minus_own_full=interval(gap[np.isfinite(gap)]),
        )


def methods():
    """For choosing the default, so the validation rows are held out here, and the test rows are not read."""
    frame = read("sst2.csv").query("split != 'test'").replace({"split": {"val": "test"}})
    with tempfile.TemporaryDirectory() as shared:
        models = {
            method: tellwhy.fit(frame, method=method, keep_mean="20%", checkpoints=shared, **SENTIMENT)
            for method in ("realx", "l2x", "invase", "basex", "rationale", "hardkuma")
        }
    report("SST-2 validation rows", tellwhy.audit(frame, models), "accuracy")


if __name__ == "__main__":
    parts = {p.__name__: p for p in (sst2, tweets, movies, restaurants, questions, methods, vectors, teacher, minilm)}
    for name in sys.argv[1:] or list(parts)[:5]:
        parts[name]()
