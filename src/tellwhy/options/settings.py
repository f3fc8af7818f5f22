"""Every option of ``fit``, as one flat set of names shared by Python, the command line and the model file."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tellwhy.core import Amount, Budget, InputError, Option
from tellwhy.options.data import DataOptions, TextOptions
from tellwhy.options.group import Options
from tellwhy.options.methods import AttentionOptions, RationaleOptions, SennOptions
from tellwhy.options.translation import TranslationOptions
from tellwhy.options.values import CountOrShare, File


class TrainingOptions(Options):
    network: str | None = None
    """The architecture. Images and signals: mil, which scores each patch or window to find something anywhere, or conv.
    Images also: dense, resnet18, or densenet121 (with a UNet selector). Tables: linear, narrow or wide. Text: conv,
    lstm or rcnn."""
    pretrained: File = None
    """Weights to start from: a Hugging Face name, or a folder or file. Images: DINOv2, a ViT or a ResNet."""
    glance: int | None = Field(None, ge=1)
    """First show the model an N x N thumbnail, or a signal's range in N steps, to help it choose where to look. The
    thumbnail then counts as evidence too."""
    augment: bool = True
    """Shift and scale images and signals a little in training. Turn it off if exact position or size matters."""
    recipe: Literal["paper"] | None = None
    """paper: train with the settings of Jethani et al., instead of tellwhy's defaults."""
    epochs: int | None = Field(None, ge=1)
    """The maximum number of epochs in each training stage."""
    batch_size: int | None = Field(None, ge=2)
    """The number of rows in each update."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak learning rate of each training stage."""
    device: str | None = None
    """Such as cpu or cuda:1. The default is the CPU for tables, and otherwise a GPU if there is one."""

    def overrides(self) -> dict[str, Any]:
        """The fields of every schedule that the user has set."""
        chosen = {"epochs": self.epochs, "batch": self.batch_size, "lr": self.learning_rate}
        return {name: value for name, value in chosen.items() if value is not None}


class MethodOptions(Options):
    method: str | None = None
    """How evidence is selected. The default is stepwise for tables, and realx for text and signals. For images,
    validation rows choose between the two."""
    keep: CountOrShare = None
    """The most evidence for any row: a number of units (columns, patches, words or windows), or a share such as 10%."""
    keep_mean: CountOrShare = None
    """The amount of evidence to keep on average over rows: a number of units, or a share."""
    tolerance: CountOrShare = None
    """Choose the smallest selection whose validation accuracy is within this share, such as 5%, of the full input's."""
    penalty: float | None = Field(None, ge=0)
    """The weight (lambda) of a penalty on the share of units kept, in place of a fixed amount of evidence."""
    remember_rows: bool = True
    """Store a digest of the training data as a whole, so that an audit of that data can leave training rows out."""

    def budget(self) -> Budget:
        keep, mean, tolerance = (
            None if a is None else Amount.parse(a) for a in (self.keep, self.keep_mean, self.tolerance)
        )
        return Budget(keep, mean, None if tolerance is None else tolerance.value)


class Settings(
    TranslationOptions,
    AttentionOptions,
    SennOptions,
    RationaleOptions,
    TextOptions,
    TrainingOptions,
    MethodOptions,
    DataOptions,
):
    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        for first, second in [
            ("image", "text"),
            ("image", "signal"),
            ("text", "signal"),
            ("split", "time"),
            ("grid", "patch"),
            ("tolerance", "keep"),
            ("tolerance", "keep_mean"),
            ("penalty", "keep_mean"),
            ("penalty", "tolerance"),
        ]:
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise InputError(f"{Option(first)} and {Option(second)} decide the same thing. Give only one of them.")
        if self.tolerance is not None and not self.tolerance.endswith("%"):
            raise InputError(f"{Option('tolerance')} is {self.tolerance}. Give a share, such as 5%.")
        if self.negative is not None and self.positive is None:
            raise InputError(f"{Option('negative')} needs {Option('positive')}: name both classes.")
        return self

    def size_in_words(self) -> str:
        """How the size was set: the last column of the paper's Table 1."""
        parts = [("λ = ", self.penalty), ("k = ", self.keep), ("on average ", self.keep_mean)]
        return (
            ", ".join(f"{words}{value}".removesuffix(".0") for words, value in parts if value is not None)
            or "chosen on validation rows"
        )
