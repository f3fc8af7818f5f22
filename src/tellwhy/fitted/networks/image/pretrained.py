"""A pretrained vision model's weights, under our own names."""

import re
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from tellwhy.core import blaming
from tellwhy.data.huggingface import weight_files

_REMEDY = "Give a Hugging Face name, a .safetensors file, or a folder that holds model.safetensors."
_NAMES = {
    "transformer": {
        r"^(vit|dinov2)\.": "",
        r"^embeddings\.patch_embeddings\.projection": "embed",
        r"^embeddings\.cls_token": "summary",
        r"^embeddings\.position_embeddings": "places",
        r"^layernorm": "norm",
        r"^encoder\.layer": "blocks",
        r"layernorm_before": "norm1",
        r"layernorm_after": "norm2",
        r"attention\.output\.dense": "mix",
        r"attention\.attention\.": "",
        r"intermediate\.dense|mlp\.fc1": "widen",
        r"output\.dense|mlp\.fc2": "narrow",
        r"layer_(scale\d)\.lambda1": r"\1",
    },
    "resnet50": {
        r"^resnet\.": "",
        r"^embedder\.embedder": "layer.0",
        r"^encoder\.stages\.(\d)\.layers": lambda found: f"layer{int(found[1]) + 1}",
        r"layer\.(\d)\.convolution": lambda found: f"conv{int(found[1]) + 1}",
        r"layer\.(\d)\.normalization": lambda found: f"bn{int(found[1]) + 1}",
        r"shortcut\.convolution": "downsample.0",
        r"shortcut\.normalization": "downsample.1",
        r"^": "layers.",
    },
}
"""The published files' names are read, and not transformers' modules, whose names change between its versions."""


def read_weights(source: str) -> dict[str, Tensor]:
    """From a safetensors file, a folder that holds model.safetensors, or a Hugging Face name."""
    with blaming(f"Cannot read weights from {source}", _REMEDY):
        files = [Path(source)] if Path(source).is_file() else weight_files(source, "vision")
        return {name: weights for file in files for name, weights in load_file(file).items()}


def renamed(name: str, network: str) -> str:
    for theirs, ours in _NAMES[network].items():  # type: ignore[attr-defined]
        name = re.sub(theirs, ours, name, count=1)
    return name
