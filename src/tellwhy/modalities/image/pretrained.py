"""What a pretrained vision model's config says: its design, and how its input is scaled."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option, blaming
from tellwhy.data.huggingface import model_file
from tellwhy.modalities.image.design import IMAGENET, Design


def _json(source: str, file: str) -> dict[str, Any]:
    """Empty where the model has no such file."""
    try:
        return dict(json.loads(model_file(source, file, "vision").read_text(encoding="utf-8")))
    except Exception as error:
        if isinstance(error, FileNotFoundError) or type(error).__name__.endswith("EntryNotFoundError"):
            return {}
        raise


def design_of(source: str) -> Design | None:
    """From the config alone. None for ResNet-18 and DenseNet121 in timm's layout, and for weights with no config."""
    with blaming(f"Cannot read the config of {source}", "Check the name, or save or fetch the model again."):
        config = {} if Path(source).is_file() else _json(source, "config.json")
        kind = config.get("architecture") or config.get("model_type")
        if kind in (None, "resnet18", "densenet121"):
            return None
        if kind == "resnet50":
            timm = config.get("pretrained_cfg", {})
            return Design(network="resnet50", mean=timm.get("mean", IMAGENET[0]), spread=timm.get("std", IMAGENET[1]))
        if (shape := _shape(kind, config)) is None:
            raise InputError(
                f"{source} is a {kind} model of a design that {Option('pretrained')} does not take. Name a DINOv2 "
                "(small, base or large), a ViT or a ResNet-50; or timm's ResNet-18 or DenseNet121."
            )
        given = _json(source, "preprocessor_config.json")
        usual = IMAGENET if kind != "vit" else ((0.5,) * 3,) * 2
        side = given.get("crop_size") or given.get("size") or 224
        return Design(side=max(side.values()) if isinstance(side, dict) else side, **_scaling(given, usual), **shape)


def _scaling(processor: dict[str, Any], usual: tuple[tuple[float, ...], ...]) -> dict[str, Any]:
    """The ``mean`` and ``spread`` that give pixels from 0 to 1 the values that the model's own processor would."""
    given = {key: value for key, value in processor.items() if value is not None}
    mean, spread = given.get("image_mean", usual[0]), given.get("image_std", usual[1])
    mean, spread = (mean, spread) if given.get("do_normalize", True) else (0, 1)
    white = round(255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1), 6)
    return {
        name: tuple((np.broadcast_to(value, 3) / white).tolist())
        for name, value in (("mean", mean), ("spread", spread))
    }


def _shape(kind: str, config: dict[str, Any]) -> dict[str, Any] | None:
    def has(**usual: object) -> bool:
        return all(config.get(key, value) == value for key, value in usual.items())

    if kind == "resnet":
        fifty = has(depths=[3, 4, 6, 3], hidden_sizes=[256, 512, 1024, 2048], layer_type="bottleneck", num_channels=3)
        plain = has(downsample_in_first_stage=False, downsample_in_bottleneck=False, hidden_act="relu")
        return {"network": "resnet50"} if fifty and plain else None
    if kind not in ("vit", "dinov2") or not has(hidden_act="gelu", num_channels=3, qkv_bias=True, use_swiglu_ffn=False):
        return None
    width, depth = config["hidden_size"], config["num_hidden_layers"]
    return {
        "network": "transformer",
        "width": width,
        "patch": config["patch_size"],
        "depth": depth,
        "taps": (-(-depth // 2), -(-3 * depth // 4)),
        "heads": config["num_attention_heads"],
        "wider": config["intermediate_size"] if kind == "vit" else int(width * config["mlp_ratio"]),
        "places": config["image_size"] // config["patch_size"],
        "epsilon": config["layer_norm_eps"],
    }
