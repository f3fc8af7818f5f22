"""The paper's large image networks, from MONAI, and their pretrained weights."""

import re

import torch
from torch import Tensor, nn

from tellwhy.core import InputError, Option, notice, require
from tellwhy.fitted.base import Rows
from tellwhy.fitted.networks.image.networks import ImageNetwork, Shape
from tellwhy.fitted.networks.image.pretrained import read_weights
from tellwhy.fitted.networks.image.units import TensorPatches

_FIRST_FILTERS = {"resnet18": "conv1.weight", "densenet121": "features.conv0.weight"}
BACKBONES = tuple(_FIRST_FILTERS)


class Backbone(ImageNetwork):
    """A ResNet-18 or DenseNet121 predictor. ``pretrained`` names weights in timm's or torchvision's layout."""

    def __init__(self, name: str, shape: Shape, units: TensorPatches, outputs: int, pretrained: str | None) -> None:
        if min(shape[1:]) < 32:
            raise InputError(
                f"{name} needs images of at least 32 px, and these are read at {shape[2]} px. Raise {Option('size')}."
            )
        nets = require("monai.networks.nets", "vision")
        if name == "densenet121":
            body = nets.DenseNet121(spatial_dims=2, in_channels=shape[0] + 1, out_channels=outputs)
        else:
            body = nets.ResNet(
                "basic",
                [2, 2, 2, 2],
                [64, 128, 256, 512],
                spatial_dims=2,
                n_input_channels=shape[0] + 1,
                conv1_t_stride=2,
                bias_downsample=False,
                num_classes=outputs,
            )
        super().__init__(body, units, shape[0])
        self.name, self.pretrained = name, pretrained

    def adapt(self, rows: Rows) -> None:
        super().adapt(rows)
        if self.pretrained is None:
            return
        given = {_monai_name(key): value for key, value in read_weights(self.pretrained).items()}
        ours = {k: v for k, v in self.body.state_dict().items() if not re.match(r"fc\.|class_layers|.*num_batches", k)}
        first = _FIRST_FILTERS[self.name]
        if first in given and given[first].dim() == 4:
            given[first] = _for_channels(given[first], ours[first].shape[1] - 1)
        if wrong := [key for key, value in ours.items() if key not in given or given[key].shape != value.shape]:
            raise InputError(
                f"{self.pretrained} does not hold {self.name} weights: {len(wrong)} tensors, such as {wrong[0]}, are "
                f"missing or of another shape. Give weights in timm's layout, or another {Option('network')}."
            )
        self.body.load_state_dict({key: given[key] for key in ours}, strict=False)
        notice(f"Started {self.name} from {self.pretrained}.")


def _monai_name(key: str) -> str:
    return re.sub(r"(denselayer\d+)\.(?!layers)", r"\1.layers.", key)


def _for_channels(filters: Tensor, channels: int) -> Tensor:
    """First-layer filters for our channels and the mask. The mask's start at zero."""
    if filters.shape[1] != channels:
        filters = filters.sum(1, keepdim=True).expand(-1, channels, -1, -1) / channels
    return torch.cat([filters, torch.zeros_like(filters[:, :1])], 1)


class PaddedUNet(nn.Module):
    """The paper's selector: MONAI's UNet, with sides padded to what its four halvings need."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        nets = require("monai.networks.nets", "vision")
        self.unet = nets.UNet(2, channels + 1, heads, (16, 32, 64, 128, 256), (2, 2, 2, 2), norm="batch")

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        return self.unet(nn.functional.pad(x, (0, -width % 16, 0, -height % 16)))[..., :height, :width]
