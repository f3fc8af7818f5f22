"""Writes ``release-2``. Run it with that release (93cd27e) first on the path, and the tests' folder after it.

``surface.json`` and ``keys.json`` hold only what the first release lacked.
"""

import contextlib
import pickle
import tempfile
from pathlib import Path

import joblib
import release
import release_2
from release import STORED, numbers, stored, table
from samples import squares
from write_release import keep, keep_json, renew_batch_statistics, repeat_weights, surface

import tellwhy

FOLDER = STORED.with_name("release-2")
ADDED = ["explain", "overview", "Explanations.masks", "Explanations.plot"]
OPPOSED = ["table", "text"]
"""Models in which one unit pulls against another by construction. Elsewhere ``against`` may be empty."""


def additions(now, first):
    """The inverse of ``release_2.with_additions``."""
    if isinstance(now, list):
        return [item for item in now if item not in first]
    if not isinstance(now, dict):
        return now
    changed = (key for key in now if key not in first or now[key] != first[key])
    return {key: additions(now[key], first[key]) if key in first else now[key] for key in changed}


def empty_folder():
    return Path(tempfile.mkdtemp(dir=".")).resolve()


def models():
    options, (images, labels) = {"keep": 2, "epochs": 3}, squares(60)
    yield "table-stepwise", repeat_weights(tellwhy.fit(table(), target="churn", ignore="tier", **options))
    yield "numbers-teacher", repeat_weights(tellwhy.fit(numbers(), teacher=release_2.pipeline(), **options))
    model = repeat_weights(tellwhy.fit(images, labels, method="realx", grid=4, **options))
    renew_batch_statistics(model, model.explain(images).targets[model.target.name].inputs, units=16)
    yield "image-realx", model


def estimators():
    rows = table().drop(columns=["churn", "tier"])
    yield "classifier", tellwhy.EvidenceClassifier(keep=2, epochs=3).fit(rows, table()["churn"])
    yield "regressor", tellwhy.EvidenceRegressor(keep=2, epochs=3).fit(rows.drop(columns="spend"), rows["spend"])


def write_pickles():
    answers = {}
    for name, model in models():
        keep(f"{name}.pickle", pickle.dumps(model), FOLDER)
        answers[name] = release.model_answers(name, model, Path())
    keep_json("pickles", answers, FOLDER)
    answers = {}
    for name, estimator in estimators():
        repeat_weights(estimator.model_)
        joblib.dump(estimator, "estimator")
        keep(f"{name}.joblib", Path("estimator").read_bytes(), FOLDER)
        answers[name] = release.estimator_answers(estimator)
    keep_json("estimators", answers, FOLDER)


def write_outputs():
    explanations, overviews = {}, {}
    for name, make in release_2.EXPLANATIONS.items():
        result = make(folder := empty_folder())
        keys = release_2.output_keys(result, folder)
        if name not in OPPOSED:
            keys = {output: [key for key in found if "against[]" not in key] for output, found in keys.items()}
        explanations[name] = {
            "predictions": release_2.predictions(result),
            "masks": release_2.mask_shapes(result),
            "keys": keys,
        }
    for name, make in release_2.OVERVIEWS.items():
        result = make(empty_folder())
        # The two sides of a median are named in words, which may change.
        keys = sorted(key for key in release.paths(result) if "/above " not in key and "/up to " not in key)
        overviews[name] = {"facts": release_2.overview_facts(result), "keys": keys}
    keep_json("explanations", explanations, FOLDER)
    keep_json("overviews", overviews, FOLDER)


def main():
    FOLDER.mkdir()
    write_pickles()
    write_outputs()
    added = additions(surface(ADDED, ["overview"]), stored("surface"))
    del added["parameters"]["Model.for_target"]  # Its new parameter is not documented.
    keep_json("surface", added, FOLDER)
    makers = release.OUTPUTS | release_2.OUTPUTS
    keys = {name: sorted(release.paths(make(empty_folder()))) for name, make in makers.items()}
    keep_json("keys", additions(keys, stored("keys")), FOLDER)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
