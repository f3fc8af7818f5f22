"""Options for self-explaining networks."""

from pydantic import Field

from tellwhy.options.group import Options


class SennOptions(Options):
    """For ``fit``."""

    concepts: int | None = Field(None, ge=1, le=100)
    """For senn on images or text: how many concepts to learn. The default is 8."""
    robustness: float | None = Field(None, ge=0)
    """For senn: λ. More makes the relevances steadier, and the model closer to linear in its concepts."""
    reconstruction: float | None = Field(None, ge=0)
    """For senn on images or text: ξ, the weight on rebuilding the input from its concepts. The default is 1."""
    sparsity: float | None = Field(None, ge=0)
    """For senn on images or text: γ, the weight on the sum of the activations. The default is 0.004."""
    prototypes: bool = False
    """For senn on images or text: store each concept's prototypes, which are training rows, in the model file."""


class SennAuditOptions(Options):
    """For ``audit``."""

    stability_radius: float = Field(0.1, gt=0, le=10)
    """For senn: how far the search for instability moves an input: a root mean square, in standard deviations."""
