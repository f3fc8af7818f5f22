"""Tracing a torch network's outputs back to its input. The result only ranks units: every claim is checked by calls.

A network may do anything in its ``forward``, so whatever cannot be traced gives None, and is ranked by calls instead.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.adapters.base import Tracer
from tellwhy.adapters.modules import NETWORK_LOCK, Module
from tellwhy.data.tensors import as_numpy

if TYPE_CHECKING:
    from tellwhy.adapters.huggingface import Classifier

_UNTRACEABLE = RuntimeError, AttributeError, ValueError, TypeError, IndexError, NotImplementedError, AssertionError
_MIDDLE_SIDES = range(10, 41)
"""Layers of about the grid's own resolution. The last one is too coarse to move an edge, and early ones are noisy."""
_LEAST_SIDE = 3
_MOST_EXTRA_TOKENS = 8
"""Class tokens and registers, which come before the patches' tokens."""
_SKEW = 1.3


def _objective(adapter: Module, outputs: Tensor, weights: np.ndarray) -> Tensor:
    outputs, output = outputs.flatten(), adapter.options.output
    if output is not None:
        names = list(map(str, adapter.classes or ()))
        outputs = outputs[[names.index(output) if output in names else int(output)]]
    elif len(outputs) > 1 and outputs.min() >= 0 and abs(outputs.sum().item() - 1) < 1e-3:
        outputs = outputs.clamp_min(1e-30).log()
    return outputs @ outputs.new_tensor(weights)


class InputTracer(Tracer):
    """For a small network: the gradient at its input, times what hiding changes there. The first input is the whole."""

    def __init__(self, adapter: Module) -> None:
        self.adapter = adapter
        self._first: Tensor | None = None

    @torch.enable_grad()
    def forward(self, batch: Any) -> Any:
        try:
            main, *others = self.adapter.tensors(batch)
            self._input = main.detach().requires_grad_()
            outputs = self.adapter.forward(self._input.clone(), *others)
            self._outputs = getattr(outputs, "logits", outputs)
            return self.adapter.reply_to(self._outputs.detach())
        except _UNTRACEABLE:
            return None

    @torch.enable_grad()
    def backward(self, weights: np.ndarray, empty: Callable[[], Any]) -> np.ndarray | None:
        self._first = self._input.detach() if self._first is None else self._first
        try:
            (gradient,) = torch.autograd.grad(_objective(self.adapter, self._outputs, weights), self._input)
        except _UNTRACEABLE:
            return None
        return as_numpy((gradient * (self._first - self.adapter.tensors(empty())[0])).float()).ravel()


class LayerTracer(InputTracer):
    """For a deep network, whose gradient at the input is mostly noise.

    The first input is the whole image. It gets a class activation map, from the last layer that has places.

    For later inputs, which hide a part, the whole image's activations in the middle layers are multiplied by the
    gradient. That values the hidden places too, by what they would add.
    """

    def __init__(self, adapter: Module) -> None:
        super().__init__(adapter)
        self._whole: dict[Any, Tensor] = {}

    def forward(self, batch: Any) -> Any:
        self._image: Tensor | None = None
        self._maps: dict[tuple[int, ...], tuple[int, Tensor]] = {}
        self._tokens: list[Tensor] = []
        with NETWORK_LOCK, ExitStack() as hooks:
            with suppress(RuntimeError):  # A scripted module takes no hooks, and is traced at its input.
                for name, part in self.adapter.network.named_modules():
                    hooks.enter_context(part.register_forward_hook(partial(self._record, name.count("."))))
            return super().forward(batch)

    def _record(self, depth: int, part: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        """Of each resolution, the last output of the outermost module is kept, since inner ones are side branches."""
        if not isinstance(output, Tensor) or not output.requires_grad or len(output) != 1:
            return
        if self._image is None and isinstance(part, nn.Conv2d) and output.ndim == 4:
            self._image, self._grid = inputs[0], tuple(output.shape[2:])
        if self._image is None:
            return
        if output.ndim == 3 and isinstance(part, nn.LayerNorm):
            if 0 <= output.shape[1] - np.prod(self._grid) <= _MOST_EXTRA_TOKENS:
                self._tokens.append(output)
        elif output.ndim == 4 and min(shape := tuple(output.shape[2:])) >= _LEAST_SIDE:
            skew = shape[0] / shape[1] * self._image.shape[3] / self._image.shape[2]
            if 1 / _SKEW < skew < _SKEW and depth <= self._maps.get(shape, (depth,))[0]:
                self._maps[shape] = depth, output

    def _layers(self) -> tuple[dict[Any, Tensor], list[Any]]:
        """By name; and the names of those that this input is traced through."""
        if self._tokens and len(self._maps) == 1:
            later = dict(list(enumerate(self._tokens))[len(self._tokens) * 2 // 5 :])
            return later, list(later)
        layers, last = {shape: layer for shape, (_, layer) in self._maps.items()}, min(self._maps)
        middle = [shape for shape in layers if max(shape) in _MIDDLE_SIDES]
        return layers, middle if self._whole and middle else [last]

    def _planes(self, layer: Tensor) -> Tensor:
        """[channels, down, across]."""
        if layer.ndim == 4:
            return layer[0].detach().float()
        return layer[0, -int(np.prod(self._grid)) :].T.reshape(-1, *self._grid).detach().float()

    @torch.enable_grad()
    def backward(self, weights: np.ndarray, empty: Callable[[], Any]) -> np.ndarray | None:
        if not self._maps:
            return super().backward(weights, empty)
        layers, names = self._layers()
        assert self._image is not None
        try:
            objective = _objective(self.adapter, self._outputs, weights)
            gradients = torch.autograd.grad(
                objective, [layers[name] for name in names], retain_graph=True, materialize_grads=True
            )
            self._whole = self._whole or {name: self._planes(layer) for name, layer in layers.items()}
            parts = map(partial(self._part, of_tokens=gradients[0].ndim == 3), names, map(self._planes, gradients))
            return self._in_the_input(sum(parts, torch.zeros((), device=self._image.device)))
        except (*_UNTRACEABLE, KeyError):
            return None
        finally:
            self._maps, self._tokens, self._outputs, self._image = {}, [], None, None

    def _part(self, name: Any, gradient: Tensor, *, of_tokens: bool) -> Tensor:
        """One layer's map, at the size of the image. Every token of a transformer has a large share in common."""
        assert self._image is not None
        whole = self._whole[name]
        plane = ((whole - whole.mean((1, 2), keepdim=True) if of_tokens else whole) * gradient).sum(0)
        plane = plane if of_tokens else plane / plane.abs().sum().clamp_min(1e-30) * plane.numel()
        return functional.interpolate(plane[None, None], self._image.shape[2:], mode="bilinear")

    def _in_the_input(self, heat: Tensor) -> np.ndarray:
        """A network may crop, flip or resize its input itself, so the map goes back the same way. What is dropped on
        that way gets NaN."""
        image = self._image
        assert image is not None

        def back(values: Tensor) -> Tensor:
            return torch.autograd.grad(image, self._input, values.to(image).expand_as(image), retain_graph=True)[
                0
            ].float()

        return as_numpy(back(heat) / back(torch.ones_like(heat))).ravel()


class TextTracer(Tracer):
    """The gradient with respect to the attention that each token gets, which is close to the effect of deleting it."""

    def __init__(self, adapter: "Classifier") -> None:
        self.adapter = adapter

    @torch.enable_grad()
    def forward(self, batch: Any) -> Any:
        network = self.adapter.network
        try:
            (self._text,) = batch
            tokens = dict(self.adapter.reader(self._text, return_offsets_mapping=True, return_tensors="pt"))
            self._offsets, count = tokens.pop("offset_mapping")[0].tolist(), tokens["input_ids"].shape[1]
            self._bias = torch.zeros(count, dtype=network.dtype, device=network.device, requires_grad=True)
            tokens = {name: value.to(network.device) for name, value in tokens.items()}
            self._outputs = self.adapter.forward(
                **tokens | {"attention_mask": self._bias.expand(1, 1, count, count)}
            ).logits
            return self.adapter.reply_to(self._outputs.detach())
        except (*_UNTRACEABLE, KeyError):
            return None

    @torch.enable_grad()
    def backward(self, weights: np.ndarray, empty: Callable[[], Any]) -> np.ndarray | None:
        try:
            (gradient,) = torch.autograd.grad(_objective(self.adapter, self._outputs, weights), self._bias)
        except _UNTRACEABLE:
            return None
        return by_character(len(self._text), self._offsets, as_numpy(gradient.float()))


def by_character(length: int, offsets: list[list[int]], values: np.ndarray) -> np.ndarray:
    """Each token's value, on its last character, since its first may be the space before it."""
    starts, ends = np.array(offsets, np.intp).reshape(-1, 2).T
    return np.bincount(ends[ends > starts] - 1, values[ends > starts], length)
