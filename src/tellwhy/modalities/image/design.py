"""The design of a pretrained vision network, which a model file stores with its encoder."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Design(BaseModel):
    """Enough to build the network with no download."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    network: Literal["transformer", "resnet50"]
    side: int = Field(224, ge=1)
    mean: tuple[float, float, float] = IMAGENET[0]
    spread: tuple[float, float, float] = IMAGENET[1]
    width: int = Field(2048, ge=1, le=2048)
    patch: int = Field(1, ge=1, le=64)
    depth: int = Field(0, ge=0, le=48)
    heads: int = Field(1, ge=1)
    wider: int = Field(1, ge=1, le=8192)
    places: int = Field(1, ge=1, le=128)
    """The side of the grid of learnt positions."""
    epsilon: float = 1e-6
    taps: tuple[int, ...] = Field((), max_length=4)
    """Earlier blocks whose outputs are read too. Models of format 2 have none, and have a convolutional selector."""
