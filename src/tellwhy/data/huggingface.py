"""Hugging Face models, by name or folder. Weights come from safetensors alone, and no code of the model's is run."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tellwhy.core import InputError, blaming, require

_CODE = ("auto_map", "custom_pipelines", "quantization_config", "transformers_weights")
_WEIGHTS = "model.safetensors"


def location(name: str) -> str:
    """A local path made absolute, so that an audit finds it from any folder. A hub name stays as it is."""
    return os.path.abspath(name) if os.path.exists(name) else name


@contextmanager
def loading(name: str) -> Iterator[None]:
    remedy = "Give a Hugging Face name, or a folder with config.json, the tokenizer and safetensors weights."
    with blaming(f"Cannot load {name}", f"{remedy} Models that bring code of their own are not run."):
        try:
            yield
        except OSError as error:
            replies = (getattr(one, "response", None) for one in (error, error.__cause__))
            if not any(getattr(reply, "status_code", None) in (401, 403) for reply in replies):
                raise
            raise InputError(
                f"{name} is gated or private, or there is no such model. Check the name. If it is right, accept its "
                "terms on the hub, and log in with `hf auth login` or set HF_TOKEN."
            ) from error


def configuration(values: dict[str, Any]) -> Any:
    """A model's configuration, without the entries through which it could name code to fetch."""
    plain = {key: value for key, value in values.items() if key not in _CODE and not key.endswith("_implementation")}
    plain = {key: value for key, value in plain.items() if not key.startswith("_")}
    return require("transformers", "text").AutoConfig.for_model(**plain)


def read_config(name: str) -> Any:
    values = json.loads(model_file(name, "config.json").read_text(encoding="utf-8"))
    if values.get("quantization_config"):
        raise InputError(
            f"{name} is quantised, and would load as wrong weights. Give the model that it was made from; or, to "
            "explain it, load it yourself and pass its pipeline."
        )
    return configuration(values)


def read_tokenizer(name: str) -> Any:
    tokenizer = require("transformers", "text").AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # What transformers builds when it finds no files.
        raise InputError(f"{name} has no tokenizer, so every word would be unknown. Save its tokenizer beside it.")
    return tokenizer


def read_model(name: str, kind: str = "AutoModel") -> tuple[Any, list[str]]:
    """The model in float32, and the names of the weights that its files lack."""
    transformers, config = require("transformers", "text"), read_config(name)
    # Given a name with no such weights, transformers would send that name to a service that converts them.
    folder = weight_files(name)[0].parent
    noise, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, kind).from_pretrained(
            folder, config=config, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    finally:
        transformers.logging.set_verbosity(noise)
        if bars:
            transformers.logging.enable_progress_bar()
    return model.float().eval(), sorted(report["missing_keys"])


def model_file(name: str, file: str, extra: str = "text") -> Path:
    if Path(name).is_dir():
        return Path(name) / file
    if Path(name).exists() or name.startswith((".", "~", "/")) or name.count("/") > 1:
        raise InputError(f"There is no model folder at {name}. Check the path.")
    return Path(require("huggingface_hub", extra).hf_hub_download(name, file))


def weight_files(name: str, extra: str = "text") -> list[Path]:
    """The one safetensors file, or its shards."""

    def fetched(file: str) -> Path | None:
        try:
            return path if (path := model_file(name, file, extra)).is_file() else None
        except Exception as error:
            if type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
                return None
            if type(error).__name__ == "LocalEntryNotFoundError" and file == _WEIGHTS:  # Offline; there may be shards.
                return None
            raise

    if single := fetched(_WEIGHTS):
        return [single]
    if not (index := fetched(f"{_WEIGHTS}.index.json")):
        raise InputError(
            f"{name} has no safetensors weights. Its .bin files, if any, are pickles, which can run code. "
            "If you trust the model, load it yourself, call save_pretrained(FOLDER), and give that folder."
        )
    shards = dict.fromkeys(json.loads(index.read_text(encoding="utf-8"))["weight_map"].values())
    return [model_file(name, shard, extra) for shard in shards]


def longest_input(model: Any) -> int:
    """The longest input. RoBERTa and its kin count positions from after their padding index. XLNet has no limit."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    skipped = getattr(table, "padding_idx", None)
    positions = int(getattr(model.config, "max_position_embeddings", 512))
    return sys.maxsize if positions < 0 else positions - (0 if skipped is None else skipped + 1)
