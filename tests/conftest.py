import gc
import logging
import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, and their networks are tiny.
pytest.register_assert_rewrite("release")

SHARED = Path(os.environ.get("TELLWHY_DATA") or Path(__file__).parents[2] / "shared" / "data")


SLOWEST = (
    "test_flags",
    "test_devices",
    "test_docs",
    "test_resume",
    "test_dividing",
    "test_estimators",
    "test_fitting",
    "test_pages",
)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: (*SLOWEST, item.path.stem).index(item.path.stem))


def pytest_collection_finish():
    """Torch and its kin leave millions of objects, which the collector would otherwise walk again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the real data is not here")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TELLWHY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def flags_in_errors(request, monkeypatch):
    """Tests quote errors as the command line shows them. ``test_keywords`` covers what Python callers get."""
    from tellwhy.core.messages import with_flags

    if request.path.stem != "test_keywords":
        monkeypatch.setattr("tellwhy.TellwhyError.__str__", lambda error: with_flags(error.message))


@pytest.fixture
def said():
    """The notices and warnings given so far."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.with_flags)
    logging.getLogger("tellwhy").addHandler(handler)
    yield messages
    logging.getLogger("tellwhy").removeHandler(handler)


@pytest.fixture
def epochs(monkeypatch):
    """Call it with the epochs of every stage, for scripts and commands that take no such option."""
    from tellwhy.options import TrainingOptions

    own = TrainingOptions.overrides
    return lambda count: monkeypatch.setattr(TrainingOptions, "overrides", lambda one: {"epochs": count} | own(one))


@pytest.fixture
def on_the_cpu(monkeypatch):
    """For tests that hand a network their own tensors, or compare two trainings bit for bit, which no GPU promises."""
    monkeypatch.setattr("tellwhy.core.devices._best_device", lambda: "cpu")
