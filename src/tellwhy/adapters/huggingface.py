"""Hugging Face classifiers of texts and images: by name, as a model, or as a pipeline."""

import copy
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from PIL import Image, ImageOps

from tellwhy.adapters.base import Adapter, Tracer
from tellwhy.adapters.memory import Memory
from tellwhy.adapters.modules import Module
from tellwhy.adapters.tracing import TextTracer
from tellwhy.core import InputError, Option, cut, notice, require
from tellwhy.core.devices import choose_device
from tellwhy.data.huggingface import loading, longest_input, read_config, read_model, read_tokenizer, weight_files
from tellwhy.data.tensors import as_numpy
from tellwhy.options import TeacherOptions

_AT_ONCE = 32
Window = dict[str, list[int]]


def _columns_of(batch: Any) -> list[list[Any]]:
    """Texts or images; or the first and the second texts of pairs."""
    if isinstance(batch, pd.DataFrame) and batch.shape[1] == 2 and batch.map(type).eq(str).all(axis=None):
        return batch.to_numpy().T.tolist()
    if not isinstance(batch, list) or not isinstance(batch[0], str | Image.Image):
        raise InputError(
            f"A Hugging Face classifier reads one text or image for each row, or a pair of texts. Name its column with "
            f"{Option('text')} or {Option('image')}, and a pair's other text with {Option('other_columns')}."
        )
    return [batch]


def _as_loaded(image: Image.Image) -> Image.Image:
    """As transformers' own loader gives an image: upright, and in colour."""
    return ImageOps.exif_transpose(image).convert("RGB")


class Classifier(Module):
    """``model`` is a name, a folder, or a loaded model, whose tokenizer or processor is found by its own name.

    A loaded model that is given tensors is asked as any torch module is.
    """

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        self.name = model if isinstance(model, str) else model.name_or_path
        self.has_processor, self.needs_checks = bool(self.name), not isinstance(model, str)
        with loading(self.name):
            self.config = config = read_config(model) if isinstance(model, str) else model.config
        self.classes = [str(config.id2label[at]) for at in range(config.num_labels)]
        self.independent = config.problem_type == "multi_label_classification"
        if config.problem_type == "regression":
            self.task, self.form = "regression", "values"
        elif config.num_labels > 1 or self.independent:
            self.task, self.form = "classification", "probabilities"
        else:
            self.form = "scores"
        if config.num_labels > 1 and (self.independent or self.task == "regression") and options.output is None:
            raise InputError(
                f"{self.name} has independent outputs: {', '.join(self.classes)}. Pick one with {Option('output')}."
            )
        self._said_long = False

    @cached_property
    def _reads_images(self) -> bool:
        return type(self.config) in require("transformers", "text").MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING

    @cached_property
    def network(self) -> Any:
        if not isinstance(self.model, str):
            return super().network
        with loading(self.name):
            kind = "Image" if self._reads_images else "Sequence"
            network, missing = read_model(self.name, f"AutoModelFor{kind}Classification")
        if missing:
            raise InputError(
                f"{self.name} is not a fine-tuned classifier: it lacks {missing[0]}. To train from it, use "
                f"{Option('pretrained')}."
            )
        return network.to(choose_device(self.device))

    @cached_property
    def reader(self) -> Any:
        if not self.name:
            raise InputError("The model does not say where its tokenizer or processor is. Give it as a pipeline.")
        with loading(self.name):
            if not self._reads_images:
                return self._matching(read_tokenizer(self.name))
            return require("transformers", "text").AutoImageProcessor.from_pretrained(
                self.name, trust_remote_code=False
            )

    def _matching(self, tokenizer: Any) -> Any:
        """A loaded model that was given more tokens since it was saved has another tokenizer than the saved one."""
        if (
            not isinstance(self.model, str)
            and self.config.get_text_config().vocab_size != read_config(self.name).get_text_config().vocab_size
        ):
            raise InputError(
                f"The model's vocabulary has changed since it was loaded from {self.name}, so the tokenizer there is "
                "not its own. Give it as a pipeline, with its tokenizer."
            )
        return tokenizer

    @torch.no_grad()
    def call(self, batch: Any) -> np.ndarray:
        if isinstance(batch, torch.Tensor) or not (
            isinstance(self.model, str) or isinstance(batch, list | pd.DataFrame)
        ):
            return self.reply_to(super().call(batch).logits)
        if self._reads_images:
            raise InputError(f"{self.name} reads images. Name their column with {Option('image')}.")
        return self.reply_to(self._of_texts(*_columns_of(batch)))

    def tracer(self, kind: str) -> Tracer | None:
        return TextTracer(self) if kind == "text" else super().tracer(kind)

    def mask_token(self) -> str | None:
        return None if self._reads_images else self.reader.mask_token

    def reply_to(self, outputs: Any) -> np.ndarray:
        logits = as_numpy(outputs).astype(np.float64)
        if self.form != "probabilities":
            return logits
        return scipy.special.expit(logits) if self.independent else scipy.special.softmax(logits, 1)

    @cached_property
    def _memory(self) -> Memory:
        self.reader  # noqa: B018  # From a hub, its files join the weights only when they are first read.
        with loading(self.name):
            return Memory(weight_files(self.name)[0].parent)

    def recall(self, batch: Any) -> np.ndarray:
        """A loaded model may have been changed since it was last asked, so only one that is named is remembered."""
        if isinstance(self.model, str) and isinstance(batch, list) and isinstance(batch[0], str):
            return self._memory.answers(batch, self.call)
        return self.call(batch)

    def processed(self, images: list[Image.Image]) -> Any:
        if not self._reads_images:
            raise InputError(f"{self.name} reads text. Check {Option('teacher')}.")
        return self.reader(list(map(_as_loaded, images)), return_tensors="pt")["pixel_values"]

    def _of_texts(self, texts: list[str], *seconds: list[str]) -> np.ndarray:
        """A text that is too long is read in windows, whose logits are averaged in proportion to their length."""
        most, tokenizer = min(longest_input(self.network), self.reader.model_max_length), self.reader
        plain = [[text.encode(errors="replace").decode() for text in some] for some in (texts, *seconds)]
        encoded = dict(tokenizer(*plain, return_special_tokens_mask=True, verbose=False))
        windows = [
            (row, window)
            for row in range(len(texts))
            for window in _windows({key: lines[row] for key, lines in encoded.items()}, most)
        ]
        if len(windows) > len(texts) and not self._said_long:
            self._said_long = True
            notice(f"Texts longer than {self.name}'s {most} tokens are read whole, in windows, and averaged.")
        owners = np.array([row for row, _ in windows])
        lengths = np.array([len(window["input_ids"]) for _, window in windows])
        shares = lengths / np.bincount(owners, lengths)[owners].clip(1)
        # Padding on the left would move the words, and so is avoided. Otherwise, like lengths share a batch.
        pads = None not in (self.config.pad_token_id, tokenizer.pad_token_id) and tokenizer.padding_side == "right"
        bands = np.floor(3 * np.log2(lengths + 4)) if pads else lengths
        logits, order = np.zeros((len(texts), self.config.num_labels)), np.argsort(lengths, kind="stable")
        for _, band in groupby(order[lengths[order] > 0], key=bands.__getitem__):
            for run in cut(np.array(list(band)), 1 if self.config.pad_token_id is None else _AT_ONCE, None):
                some = [windows[at][1] for at in run]
                inputs = tokenizer.pad(some, padding=pads, return_tensors="pt", verbose=False)
                np.add.at(
                    logits,
                    owners[run],
                    self.forward(**inputs.to(self.network.device)).logits.cpu().double().numpy(force=True)
                    * shares[run, None],
                )
        return logits


def _windows(tokens: Window, most: int) -> list[Window]:
    """Each has the marks with which the tokenizer opens and closes a text. Of a pair, each has the shorter text
    whole."""
    words = np.flatnonzero(np.array(tokens.pop("special_tokens_mask")) == 0)
    if len(tokens["input_ids"]) <= most:
        return [tokens]
    longer = max(np.split(words, np.flatnonzero(np.diff(words) > 1) + 1), key=len)
    first, end = int(longer[0]), int(longer[-1]) + 1
    if (room := most - (len(tokens["input_ids"]) - (end - first))) < 1:
        raise InputError(f"Both texts of a pair are longer than the model's {most} tokens. Shorten one of them.")
    return [
        {key: line[:first] + line[start : min(start + room, end)] + line[end:] for key, line in tokens.items()}
        for start in range(first, end, room)
    ]


class Pipeline(Adapter):
    """It is called as it is, so that its own settings hold."""

    has_processor = True

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        if type(model).__name__ not in ("TextClassificationPipeline", "ImageClassificationPipeline"):
            raise InputError(f"A {type(model).__name__} is no classifier of texts or images. Wrap it in a function.")
        config = model.model.config
        self.classes = [str(config.id2label[at]) for at in range(config.num_labels)]
        if config.problem_type == "regression":
            self.task, self.form = "regression", "values"
        if config.problem_type == "multi_label_classification" and config.num_labels > 1 and options.output is None:
            raise InputError(
                f"The pipeline has independent outputs: {', '.join(self.classes)}. Pick one with {Option('output')}."
            )

    def mask_token(self) -> str | None:
        return getattr(getattr(self.model, "tokenizer", None), "mask_token", None)

    def _numbered(self) -> Any:
        """The same pipeline and weights, with each class named by its position, since two may share a name."""
        pipeline, model = copy.copy(self.model), copy.copy(self.model.model)
        model.config = copy.copy(model.config)
        model.config.id2label = {at: str(at) for at in range(model.config.num_labels)}
        pipeline.model = model
        return pipeline

    def call(self, batch: Any) -> np.ndarray:
        firsts, *seconds = _columns_of(batch)
        batch = (
            [{"text": one, "text_pair": other} for one, other in zip(firsts, *seconds, strict=True)]
            if seconds
            else firsts
        )
        count, tokenizer = len(self.classes or ()), getattr(self.model, "tokenizer", None)
        pad_tokens = [getattr(one, "pad_token_id", None) for one in (tokenizer, self.model.model.config)]
        pads = tokenizer is None or (None not in pad_tokens and tokenizer.padding_side == "right")
        replies = self._numbered()(batch, top_k=count, batch_size=_AT_ONCE if pads else 1)
        return np.array(
            [[entry["score"] for entry in sorted(reply, key=lambda entry: int(entry["label"]))] for reply in replies]
        )
