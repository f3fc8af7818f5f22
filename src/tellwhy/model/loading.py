"""``load`` and ``info``: from a model file back to a model, or to a description of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tellwhy.core import container
from tellwhy.core.errors import InputError
from tellwhy.core.files import PathLike
from tellwhy.data.fingerprints import TrainingFingerprints
from tellwhy.data.images import ImageEncoder
from tellwhy.data.tables import TableEncoder
from tellwhy.data.targets import Target
from tellwhy.model.families import family_of
from tellwhy.model.kits import kit_for
from tellwhy.model.model import Head, Model
from tellwhy.options import Settings
from tellwhy.options.group import flag
from tellwhy.training.devices import choose_device

_UPGRADE = "Upgrade tellwhy, or refit."


def load(path: PathLike, *, networks: dict[str, Any] | None = None, device: str | None = None) -> Any:
    """Open a model file. ``networks`` are your own modules, where ``fit`` was given some: a file holds no code."""
    header, tensors = container.read(path)
    place = choose_device(device)
    with _making_sense_of(path, "Pass the same networks as at fit." if networks else _UPGRADE):
        if header["family"] == "translation":
            from tellwhy.translation import Translator

            return Translator.restore(header, tensors, place)
        modules = networks or {}
        if absent := [role for role in header["own_networks"] if role not in modules]:
            raise InputError(
                f"{path} was fitted with your own {absent[0]}, whose code a model file does not hold. "
                f"From Python, call tellwhy.load(path, networks={{{absent[0]!r}: ...}})."
            )
        with torch.random.fork_rng([]):
            return _restore(header, tensors, modules, place)


@contextmanager
def _making_sense_of(path: PathLike, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, RuntimeError, IndexError):
        raise InputError(f"The contents of {path} do not fit the model that its settings describe. {remedy}") from None


def _encoder(stored: dict[str, Any]) -> Any:
    if stored["kind"] == "text":
        from tellwhy.data.text import TextEncoder

        return TextEncoder.model_validate(stored)
    return {"table": TableEncoder, "image": ImageEncoder}[stored["kind"]].model_validate(stored)  # type: ignore[attr-defined]


def _restore(
    header: dict[str, Any], tensors: dict[str, torch.Tensor], modules: dict[str, Any], device: torch.device
) -> Model:
    settings = Settings.model_validate(header["settings"])
    kit = kit_for(_encoder(header["encoder"]), settings, modules)
    heads = []
    for number, stored in enumerate(header["heads"]):
        target, prefix = Target.model_validate(stored["target"]), f"{number}/"
        explainer = family_of(str(settings.method)).build(kit, kit.task(target.outputs), settings, modules)
        explainer.tuning = stored["tuning"]
        explainer.load_state_dict(
            {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
        )
        heads.append(Head(target, explainer.to(device).eval(), stored["validation"]))
    return Model(settings, kit, heads, TrainingFingerprints.restore(tensors), header["facts"], modules)


def info(path: PathLike) -> dict[str, str]:
    """Describe a model file. It needs none of the user's own networks."""
    header, tensors = container.read(path)
    with _making_sense_of(path, _UPGRADE):
        lines = {"format": f"{header['format']}, written by tellwhy {header['written_by']}"}
        if header["family"] == "translation":
            return lines | load(path, device="cpu").info()
        return lines | _described(header, tensors)


def _described(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> dict[str, str]:
    settings, encoder, facts = Settings.of(header["settings"]), _encoder(header["encoder"]), header["facts"]
    lines = {"method": str(settings.method)}
    if encoder.kind == "table":
        lines["input"] = f"a table of {len(encoder.names)} columns: {', '.join(encoder.names)}"
    elif encoder.kind == "image":
        lines["input"] = (
            f"images read at {encoder.width} x {encoder.height} px with {encoder.channels} channel(s), "
            f"on a grid of {encoder.grid[1]} x {encoder.grid[0]}"
        )
    else:
        lines["input"] = f"text in the column {settings.text!r}, by {settings.unit}"
    for head in header["heads"]:
        target, found = Target.model_validate(head["target"]), head["validation"]
        measure = "R²" if target.task == "regression" else "accuracy"
        lines[f"target {target.name}"] = ", ".join(target.labels) or "a number"
        lines[f"evidence for {target.name}"] = f"{found['kept_units']:.3g} units a row on average"
        lines[f"validation {measure} for {target.name}"] = (
            f"{found['score']:.3f} from the evidence, {found['score_full']:.3f} from the whole input"
            + (" (against the explained model)" if facts["explains_a_model"] else "")
        )
    lines["rows"] = f"{facts['train']:,} training, {facts['val']:,} validation, {facts['test']:,} held out"
    lines["remembers its rows"] = "yes, as salted digests" if "memory/salt" in tensors else "no"
    lines["weights"] = f"{sum(t.numel() for name, t in tensors.items() if not name.startswith('memory/')):,}"
    if header["own_networks"]:
        lines["needs your own"] = ", ".join(header["own_networks"])
    given = {name: ",".join(map(str, v)) if isinstance(v, list) else v for name, v in settings.given().items()}
    return lines | {"options": " ".join(f"{flag(name)}={value}" for name, value in given.items())}
