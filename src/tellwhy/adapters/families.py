"""From what the user passed as a model to its family's adapter."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import Any

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.boosters import Booster, first_to_read
from tellwhy.adapters.estimators import Estimator
from tellwhy.adapters.resuming import noting_files_read
from tellwhy.core import InputError, Option, blaming
from tellwhy.data.huggingface import loading, read_config
from tellwhy.data.readers import is_path
from tellwhy.data.request import is_model, is_reference
from tellwhy.data.tables.cells import listed
from tellwhy.options import Options, Settings, TeacherOptions

_FAMILIES = {
    "xgboost.Booster": "boosters.XGBoost",
    "xgboost.XGBModel": "boosters.XGBoost",
    "lightgbm.Booster": "boosters.LightGBM",
    "lightgbm.LGBMModel": "boosters.LightGBM",
    "catboost.CatBoost": "boosters.CatBoost",
    "statsmodels.ResultsWrapper": "runtimes.Statsmodels",
    "keras.Model": "runtimes.Keras",
    "onnxruntime.InferenceSession": "runtimes.OnnxSession",
    "transformers.Text*GenerationPipeline": "generation.LanguageModel",
    "transformers.*ForCausalLM": "generation.LanguageModel",
    "transformers.*LMHeadModel": "generation.LanguageModel",
    "transformers.*ForConditionalGeneration": "generation.LanguageModel",
    "transformers.Pipeline": "huggingface.Pipeline",
    "transformers.*ForSequenceClassification": "huggingface.Classifier",
    "transformers.*ForImageClassification*": "huggingface.Classifier",
    "torch.Module": "modules.Module",
}
"""Each adapter, by the package and the name of a model's base class, so that no package is imported to find out."""
_MODEL_FILES = ".py", ".pkl", ".pickle", ".joblib", ".json", ".ubj", ".cbm", ".onnx", ".pt", ".pth", ".keras", ".h5"


def _adapter_named(path: str) -> type[Adapter]:
    module, _, name = path.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _family_named(bases: Iterable[str]) -> str | None:
    return next((path for base in bases for pattern, path in _FAMILIES.items() if fnmatchcase(base, pattern)), None)


def _family_of(model: Any) -> type[Adapter] | None:
    path = _family_named(f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(model).__mro__)
    return None if path is None else _adapter_named(path)


def _adapter_for(model: Any) -> type[Adapter]:
    if family := _family_of(model):
        return family
    if not any(callable(getattr(model, name, None)) for name in ("predict", "predict_proba")):
        return Adapter
    inner = _family_of(first_to_read(model))
    return inner if inner is not None and issubclass(inner, Booster) else Estimator


def runs_locally(adapter: Adapter) -> bool:
    """Whether it is a known library's model. A function, or an object of another class, may well call a service."""
    model = adapter.model
    is_known = _family_of(model) is not None or type(model).__module__.startswith("sklearn.")
    return is_known or isinstance(model, str) or adapter.is_fitted_model


def adapted(given: Any, options: TeacherOptions, device: str | None = None) -> Any:
    """A ``Adapter``, for a model or its name. Anything else, such as stored predictions, is left as it is.

    ``given`` must come from the caller's own arguments, and never from a file: a reference runs code.
    """
    if is_path(given) and not is_reference(given):
        return from_hub(os.fspath(given), options, device)
    if is_reference(given):
        name, given = given, imported(given, Option("teacher"))
        if not is_model(given):
            raise InputError(f"{Option('teacher', name)} is a {type(given).__name__}. Name a model or a function.")
    if isinstance(given, Adapter) or not is_model(given):
        return given
    with blaming("The model to explain cannot be used", "Fit it first, or wrap it in a function."):
        return _adapter_for(given)(given, _with_functions(options), device)


def from_hub(name: str, options: TeacherOptions, device: str | None = None) -> Adapter:
    """A Hugging Face classifier or language model, by name or folder. Whatever the name, nothing is imported from
    it."""
    if name.endswith(_MODEL_FILES) or Path(name).is_file():
        raise InputError(
            f"{Option('teacher')} is the file {name}. Give FILE.py:NAME, where NAME is the model or a function in a "
            "Python file that loads it."
        )
    with loading(name):
        kinds = [f"transformers.{kind}" for kind in read_config(name).architectures or ()]
    generates = _family_named(kinds) == "generation.LanguageModel"
    return _adapter_named("generation.LanguageModel" if generates else "huggingface.Classifier")(
        name, _with_functions(options), device
    )


def teacher_of(given: Any, settings: Settings, options: TeacherOptions, device: str | None) -> Any:
    """What the caller passed; or else, unless columns hold its predictions, the classifier that the settings name."""
    if given is None and settings.teacher and not settings.probabilities:
        return from_hub(settings.teacher, options, device)
    return adapted(given, options, device)


def _with_functions(options: TeacherOptions) -> TeacherOptions:
    return options.model_copy(
        update={name: function_of(options, name) for name in ("preprocess", "loader") if getattr(options, name)}
    )


def function_of(options: Options, name: str) -> Callable[..., Any] | None:
    """An option's function, which is imported if it is given by name."""
    if not isinstance(given := getattr(options, name), str):
        return given
    if not is_reference(given) or not callable(function := imported(given, Option(name))):
        raise InputError(f"{Option(name)} is {given!r}. Name a function, as FILE.py:NAME or module:NAME.")
    return function


def imported(reference: str, option: str) -> Any:
    """As Python runs a script, a file's own folder is searched for what it imports; for a module, the current one."""
    where, _, name = reference.rpartition(":")
    path = Path(where).resolve() if where.endswith(".py") else None
    if path is not None and not path.is_file():
        raise InputError(f"{option} names {where}, and there is no such file. Check the path.")
    if (folder := str(Path.cwd() if path is None else path.parent)) not in sys.path:
        sys.path.append(folder)
    with blaming(f"Cannot import {option} {reference}", "Check that Python can run it, and that it has that name."):
        with noting_files_read():
            module = importlib.import_module(where) if path is None else _run_once(path)
        if not hasattr(module, name.partition(".")[0]):
            known = [one for one, thing in vars(module).items() if is_model(thing) and not one.startswith("_")]
            raise InputError(f"{option} names {name!r}, which {where} does not define. It has {listed(known, 12)}.")
        return reduce(getattr, name.split("."), module)


def _run_once(path: Path) -> Any:
    """A model and its ``preprocess`` often share a file."""
    if (key := f"teacher at {path}".replace(".", "_")) not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec is not None and spec.loader is not None
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
