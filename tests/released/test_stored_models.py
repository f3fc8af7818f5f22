"""Whatever the release stored still opens, and says what it said then."""

import joblib
import pytest
import release
from release import stored

MODELS, ESTIMATORS = stored("models"), stored("estimators")


def assert_says(now, then, path=""):
    """``now`` may have more keys. Numbers may differ by rounding."""
    if isinstance(then, dict):
        assert [key for key in now if key in then] == list(then), path
        for key, value in then.items():
            assert_says(now[key], value, f"{path}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for place, value in enumerate(then):
            assert_says(now[place], value, f"{path}[{place}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=1e-4, abs=2e-3 if "/attention" in path else 1e-4), path
    else:
        assert (now, type(now)) == (then, type(then)), path


@pytest.mark.parametrize("name", MODELS)
def test_a_model_file(name, tmp_path):
    assert_says(release.answers(name, tmp_path), MODELS[name])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_saved_by_joblib(name, tmp_path):
    estimator = joblib.load(release.unpacked(f"{name}.joblib", tmp_path))
    assert_says(release.estimator_answers(estimator), ESTIMATORS[name])
    joblib.dump(estimator, tmp_path / "again")
    assert_says(release.estimator_answers(joblib.load(tmp_path / "again")), ESTIMATORS[name])


@pytest.mark.parametrize("name", release.EXPORTS)
def test_onnx_metadata(name, tmp_path):
    assert_says(release.EXPORTS[name](tmp_path), stored("exports")[name])
