"""Hugging Face models, by name or folder. Weights come from safetensors alone, and no code of the model's is run."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from tellwhy.core.errors import InputError, require
from tellwhy.data.text.encoder import Pretrained

_TABLES = ("word_embeddings.weight", "tok_embeddings.weight", "embed_tokens.weight", "wte.weight", "shared.weight")
_STATIC_TABLES = ("embeddings", "embedding.weight")
_CODE = ("auto_map", "custom_pipelines", "quantization_config", "transformers_weights")


def location(name: str) -> str:
    """A local path made absolute, so that an audit finds it from any folder. A hub name stays as it is."""
    return os.path.abspath(name) if os.path.exists(name) else name


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Word any failure to get a model for the user. The libraries raise many kinds."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"Cannot load {name}: {reason}. Give a Hugging Face name, or a folder with config.json, the tokenizer and "
            "safetensors weights. Models that bring code of their own are not run."
        ) from None


def configuration(values: dict[str, Any]) -> Any:
    """A model's configuration, without the entries through which it could name code to fetch."""
    plain = {key: value for key, value in values.items() if key not in _CODE and not key.endswith("_implementation")}
    plain = {key: value for key, value in plain.items() if not key.startswith("_")}
    return require("transformers", "text").AutoConfig.for_model(**plain)


def read_config(name: str) -> Any:
    return configuration(json.loads(_file(name, "config.json").read_text(encoding="utf-8")))


def read_tokenizer(name: str) -> Any:
    return require("transformers", "text").AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def read_model(name: str, kind: str = "AutoModel") -> tuple[Any, list[str]]:
    """The model in float32, and the names of the weights that its files lack."""
    transformers = require("transformers", "text")
    noise, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, kind).from_pretrained(
            name, config=read_config(name), use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    finally:
        transformers.logging.set_verbosity(noise)
        if bars:
            transformers.logging.enable_progress_bar()
    return model.float().eval(), sorted(report["missing_keys"])


def describe_encoder(name: str) -> Pretrained:
    with loading(name):
        config, tokenizer = read_config(name), read_tokenizer(name)
        marks = [
            next((mark for role in roles if (mark := getattr(tokenizer, f"{role}_token_id")) is not None), None)
            for roles in (("cls", "bos", "eos"), ("sep", "eos"), ("mask", "unk"))
        ]
        if config.is_encoder_decoder or None in marks:
            raise InputError(f"{name} is not a text encoder such as BERT. Name another, or use it with --vectors.")
        return Pretrained(
            name=location(name),
            rows=config.vocab_size,
            dim=getattr(config, "embedding_size", config.hidden_size),
            tokenizer=_plain_json(tokenizer.backend_tokenizer),
            config=json.loads(config.to_json_string(use_diff=False)),
            marks=tuple(marks),
        )


def empty_encoder(pretrained: Pretrained) -> nn.Module:
    """The architecture, with random weights."""
    with loading(pretrained.name):
        config = configuration(pretrained.config or {})
        return require("transformers", "text").AutoModel.from_config(config, trust_remote_code=False).float()


def encoder_weights(name: str) -> dict[str, Tensor]:
    with loading(name):
        model, missing = read_model(name)
    if lacking := [key for key in missing if "pooler" not in key]:
        raise InputError(f"{name} lacks {len(lacking)} of its weights, such as {lacking[0]}. Save or fetch it again.")
    return dict(model.state_dict())


def describe_table(name: str) -> Pretrained:
    with loading(name):
        rows, dim = embedding_table(name).shape
        try:
            tokenizer = require("tokenizers", "text").Tokenizer.from_file(str(_file(name, "tokenizer.json")))
        except Exception:  # Older models have only the files from which transformers builds a tokenizer.
            tokenizer = read_tokenizer(name).backend_tokenizer
    if tokenizer.get_vocab_size() > rows:
        raise InputError(f"{name} has {rows:,} vectors for {tokenizer.get_vocab_size():,} tokens. Name another model.")
    return Pretrained(name=location(name), rows=rows, dim=dim, tokenizer=_plain_json(tokenizer))


def embedding_table(name: str) -> Tensor:
    """[tokens, dim] a model's input embeddings, read without building it."""
    with loading(name), safe_open(_file(name, "model.safetensors"), "pt") as file:
        for key in file.keys():  # noqa: SIM118
            if key.endswith(_TABLES) or key in _STATIC_TABLES:
                return file.get_tensor(key).to(torch.float32)
    raise InputError(f"{name} has no table of word embeddings in its model.safetensors. Name another model.")


def _file(name: str, file: str) -> Path:
    if Path(name).is_dir():
        return Path(name) / file
    if Path(name).exists() or name.startswith((".", "~", "/")) or name.count("/") > 1:
        raise InputError(f"There is no model folder at {name}. Check the path.")
    return Path(require("huggingface_hub", "text").hf_hub_download(name, file))


def _plain_json(tokenizer: Any) -> str:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return str(tokenizer.to_str())
