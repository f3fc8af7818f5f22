"""Other people's models as ``Attender``s. Neither is changed: each adapter works on a copy."""

import copy
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tellwhy.core import InputError, blaming
from tellwhy.fitted.methods.attention.attender import Attender, attendable
from tellwhy.modalities.text.units import KEY, UNIT

_VALUE_LAYERS = ("value", "v_lin", "v_proj", "value_proj")


class Seen(NamedTuple):
    inner: Any
    weights: Tensor
    """[B, heads, T] the model's own attention, with each head's summing to one over boundary tokens too."""
    allowed: Tensor


class Outside(Attender):
    """What the model gives to its boundary tokens stays as it is. The rest is scaled to sum to one."""

    def __init__(self) -> None:
        super().__init__()
        self.order: list[int] | None = None
        """Which of the model's outputs is which of the target's classes."""

    def attend(self, states: Seen) -> Tensor:
        weights = states.weights * states.allowed[:, None]
        return weights / weights.sum((1, 2), keepdim=True).clamp_min(1e-30)

    def decode(self, states: Seen, attention: Tensor) -> Tensor:
        own = states.weights.detach() * states.allowed[:, None]
        held = states.weights.detach() - own
        logits = self.logits(states, held[:, None] + attention * own.sum((1, 2))[:, None, None, None]).float()
        logits = torch.cat([torch.zeros_like(logits), logits], -1) if logits.shape[-1] == 1 else logits
        return logits if self.order is None else logits[..., self.order]

    def logits(self, states: Seen, weights: Tensor) -> Tensor:
        """[B, M, K] from [B, M, heads, T] weights on the model's own scale."""
        raise NotImplementedError


class OwnModel(Outside):
    """A module with ``embed(ids)``, ``encode(embedded, mask)``, ``attend(states, mask)`` and ``decode(states, α)``."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def embed(self, x: Tensor) -> Tensor:
        with blamed("embed"):
            return _shaped(self.model.embed(x[..., KEY].contiguous()), "embed", "texts, tokens, size", x.shape[:2])

    def encode(self, embedded: Tensor, x: Tensor) -> Seen:
        real = x[..., UNIT] > 0
        mask = real.clone()
        mask[:, 0] = True  # An empty text is shown as one token, id 0, since few models accept none.
        with blamed("encode"):
            states = self.model.encode(embedded, mask)
        with blamed("attend"):
            weights = _shaped(self.model.attend(states, mask), "attend", "texts, tokens", x.shape[:2]).float()
        if (weights < 0).any() or not (((weights * mask).sum(1) - 1).abs() < 0.02).all():
            raise InputError(
                "The model's attend must give weights that sum to 1 where the mask is true. Use a softmax there."
            )
        return Seen(states, (weights * mask)[:, None], attendable(x))

    def logits(self, states: Seen, weights: Tensor) -> Tensor:
        with blamed("decode"):
            outputs = [self.model.decode(states.inner, one[:, 0]) for one in weights.unbind(1)]
            return torch.stack([_shaped(one, "decode", "texts, classes", weights.shape[:1]) for one in outputs], 1)


class LastLayer(Outside):
    """A Hugging Face classifier's last layer, as seen from the token that it classifies from.

    That token's state is all that the classifier reads. So another attention needs only the last layer, on a text of
    one token whose value vector is replaced by the mixture. ``verify`` checks that this holds for the model at hand.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.from_last_token = hasattr(model, "score")
        self.tail = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
        self.swappable = _last_layer(model) is not None
        if self.swappable:
            del _layers(self.tail)[:-1]

    def embed(self, x: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(x[..., KEY])

    def encode(self, embedded: Tensor, x: Tensor) -> Seen:
        real, rows = x[..., UNIT] > 0, torch.arange(len(x), device=x.device)
        caught: dict[str, Tensor] = {}
        place = (real.sum(1) - 1).clamp_min(0) * self.from_last_token
        with ExitStack() as hooks, blamed("forward"):
            if self.swappable and (parts := _last_layer(self.model)):
                hooks.enter_context(parts[0].register_forward_pre_hook(lambda _, given: caught.update(state=given[0])))
                hooks.enter_context(parts[1].register_forward_hook(lambda _, given, made: caught.update(values=made)))
            if self.from_last_token:  # Given vectors and no ids, it would read the last column, padding or not.
                hooks.enter_context(
                    self.model.score.register_forward_pre_hook(lambda _, given: given[0][rows, place, None])
                )
            outputs = self.model(inputs_embeds=embedded, attention_mask=real.long(), output_attentions=True)
            weights = outputs.attentions[-1][rows, :, place]
        inner = (caught["state"][rows, place], caught["values"]) if self.swappable else None
        return Seen((inner, outputs.logits), weights * real[:, None], attendable(x))

    def logits(self, states: Seen, weights: Tensor) -> Tensor:
        inner, logits = states.inner
        if not (self.swappable and (parts := _last_layer(self.tail))):
            return logits[:, None].expand(-1, weights.shape[1], -1)
        (state, values), (layer, value) = inner, parts
        mixed = torch.einsum("bmht,bthd->bmhd", weights, values.unflatten(-1, (weights.shape[2], -1)))
        state = state.repeat_interleave(weights.shape[1], 0)[:, None]
        with (
            layer.register_forward_pre_hook(lambda _, given: (state, *given[1:])),
            value.register_forward_hook(lambda *_: mixed.reshape(len(state), 1, -1)),
        ):
            blank = state.new_zeros(len(state), 1, self.model.get_input_embeddings().embedding_dim)
            return self.tail(inputs_embeds=blank).logits.unflatten(0, weights.shape[:2])

    @torch.no_grad()
    def verify(self, x: Tensor) -> None:
        """Stay swappable only if the model's own attention, put back in, gives the model's own output."""
        try:
            states = self.encode(self.embed(x), x)
            rebuilt = self.logits(states, states.weights[:, None])[:, 0]
            self.swappable &= torch.allclose(rebuilt, states.inner[1], rtol=1e-3, atol=1e-5)
        except Exception:  # An unknown design can fail in any way. A fault of the model's own recurs at the next call.
            self.swappable = False


def _layers(model: Any) -> Any:
    lists = (part for part in model.modules() if isinstance(part, nn.ModuleList) and len(part))
    return next(lists, [])


def _last_layer(model: Any) -> tuple[nn.Module, nn.Module] | None:
    """The last layer, and the projection in it that makes the value vectors."""
    for layer in _layers(model)[-1:]:
        for name, part in layer.named_modules():
            if name.rpartition(".")[2] in _VALUE_LAYERS:
                return layer, part
    return None


def blamed(step: str) -> AbstractContextManager[None]:
    return blaming(f"The model's {step} failed", "See docs/reference/papers.md for what it is given.")


def _shaped(value: Any, step: str, axes: str, leading: torch.Size) -> Tensor:
    if not isinstance(value, Tensor) or value.dim() != axes.count(",") + 1 or value.shape[: len(leading)] != leading:
        gave = f"shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise InputError(f"The model's {step} gave {gave}. It must give a tensor of [{axes}].")
    return value
