"""``load`` and ``info``: from a model file back to a model, or to a description of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tellwhy.core import InputError, PathLike
from tellwhy.core.devices import choose_device
from tellwhy.core.messages import flag
from tellwhy.data.readers import is_path
from tellwhy.data.targets import Target
from tellwhy.fitted.base import container
from tellwhy.fitted.fingerprints import stored_record
from tellwhy.fitted.model import FitFacts, Model, stored_modality
from tellwhy.fitted.standalone import StandaloneModel, family_of

_UPGRADE = "Upgrade tellwhy, or refit."


def load(path: PathLike, *, networks: dict[str, Any] | None = None, device: str | None = None) -> Model | Any:
    """Open a model file.

    Args:
        path: A file that ``save`` or ``tellwhy fit`` wrote.
        networks: Your own modules, if ``fit`` was given some. A model file holds no code.
        device: Such as cpu or cuda:1. The default is the CPU for tables, and otherwise a GPU if there is one.

    Returns:
        What ``fit`` returned: a ``Model``, or a translator.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> tellwhy.fit(X, y, keep=2, epochs=2).save("iris.tellwhy")
        >>> tellwhy.load("iris.tellwhy").classes
        [0, 1, 2]
    """
    header, tensors = container.read(path)
    with _making_sense_of(path, "Pass the same networks as at fit." if networks else _UPGRADE):
        if header["family"] != "model":
            return family_of(header["family"]).restore(header, tensors, choose_device(device))
        if absent := [role for role in header["own_networks"] if role not in (networks or {})]:
            raise InputError(
                f"{path} was fitted with your own {absent[0]}, whose code a model file does not hold. "
                f"From Python, call tellwhy.load(path, networks={{{absent[0]!r}: ...}})."
            )
        return Model.restore(header, tensors, networks or {}, device)


def as_model(given: object, device: str | None, remedy: str) -> Model | StandaloneModel:
    """The model, given itself, its file, or a fitted estimator."""
    model = load(given, device=device) if is_path(given) else getattr(given, "model_", given)
    if not isinstance(model, Model | StandaloneModel):
        raise InputError(f"A {type(model).__name__} is not a tellwhy model. {remedy}")
    return model


@contextmanager
def _making_sense_of(path: PathLike, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, RuntimeError, IndexError):
        raise InputError(f"The contents of {path} do not fit the model that its settings describe. {remedy}") from None


def info(path: PathLike) -> dict[str, str]:
    """Describe a model file. Your own networks are not needed for this.

    Returns:
        The lines that ``tellwhy info`` prints, by their names.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> tellwhy.fit(X, y, keep=2, epochs=2).save("iris.tellwhy")
        >>> tellwhy.info("iris.tellwhy")["method"]
        'stepwise'
    """
    header, tensors = container.read(path)
    with _making_sense_of(path, _UPGRADE):
        lines = {"format": f"{header['format']}, written by tellwhy {header['written_by']}"}
        if header["family"] != "model":
            return lines | family_of(header["family"]).restore(header, tensors, torch.device("cpu")).info()
        return lines | _described(header, tensors)


def _described(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> dict[str, str]:
    modality, facts = stored_modality(header), FitFacts(**header["facts"])
    settings = modality.settings
    lines = {"method": str(settings.method), "input": modality.describe()}
    for head in header["heads"]:
        target, validation = Target.model_validate(head["target"]), head["validation"]
        measure = "R²" if target.task == "regression" else "accuracy"
        lines[f"target {target.name}"] = ", ".join(target.labels) or "a number"
        lines[f"evidence for {target.name}"] = f"{validation['kept_units']:.3g} units a row on average"
        lines[f"validation {measure} for {target.name}"] = (
            f"{validation['score']:.3f} from the evidence, {validation['score_full']:.3f} from the whole input"
            + (" (against the explained model)" if facts.explains_a_model else "")
        )
    lines["rows"] = f"{facts.train:,} training, {facts.val:,} validation, {facts.test:,} held out"
    lines["remembers its rows"] = "no" if (record := stored_record(tensors)) is None else record.description
    weights = {id(tensor): tensor.numel() for name, tensor in tensors.items() if not name.startswith("memory/")}
    lines["weights"] = f"{sum(weights.values()):,}" + ", with one trunk for all its targets" * ("shared" in header)
    if header["own_networks"]:
        lines["needs your own"] = ", ".join(header["own_networks"])
    given = {name: ",".join(map(str, v)) if isinstance(v, list) else v for name, v in settings.given().items()}
    return lines | {"options": " ".join(f"{flag(name)}={value}" for name, value in given.items())}
