"""Whatever a release stored still opens, and says what it said then."""

import pickle

import joblib
import pytest
import release
from release import assert_says, stored

import tellwhy

MODELS, PICKLES = stored("models"), stored("pickles", "release-2")
ESTIMATORS = [(source, name) for source in ("release-1", "release-2") for name in stored("estimators", source)]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_file(name, tmp_path):
    assert_says(release.answers(name, tmp_path), MODELS[name])


@pytest.mark.parametrize(("source", "name"), ESTIMATORS)
def test_an_estimator_saved_by_joblib(source, name, tmp_path):
    estimator, then = joblib.load(release.unpacked(f"{name}.joblib", tmp_path, source)), stored("estimators", source)
    assert_says(release.estimator_answers(estimator), then[name])
    joblib.dump(estimator, tmp_path / "again")
    assert_says(release.estimator_answers(joblib.load(tmp_path / "again")), then[name])


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_model(name, tmp_path):
    model = pickle.loads(release.unpacked(f"{name}.pickle", tmp_path, "release-2").read_bytes())
    assert isinstance(model, tellwhy.Model)
    assert_says(release.model_answers(name, model, tmp_path), PICKLES[name])
    assert_says(release.model_answers(name, pickle.loads(pickle.dumps(model)), tmp_path), PICKLES[name])


@pytest.mark.parametrize("name", release.EXPORTS)
def test_onnx_metadata(name, tmp_path):
    assert_says(release.EXPORTS[name](tmp_path), stored("exports")[name])
