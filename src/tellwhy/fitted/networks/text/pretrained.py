"""Pretrained encoders and tables of word vectors, from Hugging Face models."""

import json
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from tellwhy.core import InputError, Option, require
from tellwhy.data import huggingface
from tellwhy.modalities.text.encoder import Pretrained

_TABLES = ("word_embeddings.weight", "tok_embeddings.weight", "embed_tokens.weight", "wte.weight", "shared.weight")
_STATIC_TABLES = ("embeddings", "embedding.weight")


def describe_encoder(name: str) -> Pretrained:
    with huggingface.loading(name):
        config, tokenizer = huggingface.read_config(name), huggingface.read_tokenizer(name)
        marks = [
            next((mark for role in roles if (mark := getattr(tokenizer, f"{role}_token_id")) is not None), None)
            for roles in (("cls", "bos", "eos"), ("sep", "eos"), ("mask", "unk"))
        ]
        if config.is_encoder_decoder or None in marks:
            raise InputError(
                f"{name} is not a text encoder such as BERT. Name another, or use it with {Option('vectors')}."
            )
        return Pretrained(
            name=huggingface.location(name),
            rows=config.vocab_size,
            dim=getattr(config, "embedding_size", config.hidden_size),
            tokenizer=_plain_json(tokenizer.backend_tokenizer),
            config=json.loads(config.to_json_string(use_diff=False)),
            marks=tuple(marks),
        )


def empty_encoder(pretrained: Pretrained) -> nn.Module:
    """The architecture, with random weights."""
    with huggingface.loading(pretrained.name):
        config = huggingface.configuration(pretrained.config or {})
        return require("transformers", "text").AutoModel.from_config(config, trust_remote_code=False).float()


def encoder_weights(name: str) -> dict[str, Tensor]:
    with huggingface.loading(name):
        model, missing = huggingface.read_model(name)
    if lacking := [key for key in missing if "pooler" not in key]:
        raise InputError(f"{name} lacks {len(lacking)} of its weights, such as {lacking[0]}. Save or fetch it again.")
    return dict(model.state_dict())


def describe_table(name: str) -> Pretrained:
    with huggingface.loading(name):
        rows, dim = embedding_table(name).shape
        try:
            tokenizer = require("tokenizers", "text").Tokenizer.from_file(
                str(huggingface.model_file(name, "tokenizer.json"))
            )
        except Exception:  # Older models have only the files from which transformers builds a tokenizer.
            tokenizer = huggingface.read_tokenizer(name).backend_tokenizer
    if tokenizer.get_vocab_size() > rows:
        raise InputError(f"{name} has {rows:,} vectors for {tokenizer.get_vocab_size():,} tokens. Name another model.")
    return Pretrained(name=huggingface.location(name), rows=rows, dim=dim, tokenizer=_plain_json(tokenizer))


def embedding_table(name: str) -> Tensor:
    """[tokens, dim] a model's input embeddings, read without building it."""
    with huggingface.loading(name):
        for path in huggingface.weight_files(name):
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    if key.endswith(_TABLES) or key in _STATIC_TABLES:
                        return file.get_tensor(key).to(torch.float32)
    raise InputError(f"{name} has no table of word embeddings among its weights. Name another model.")


def _plain_json(tokenizer: Any) -> str:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return str(tokenizer.to_str())
