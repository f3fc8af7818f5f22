"""Hugging Face language models, causal or encoder-decoder: by name, as a model, or in a pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from inspect import signature
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.adapters.base import Continuation
from tellwhy.adapters.modules import NETWORK_LOCK, Module, in_eval_mode
from tellwhy.core import InputError, Option, require, warn
from tellwhy.core.devices import choose_device
from tellwhy.data.huggingface import loading, read_config, read_model, read_tokenizer
from tellwhy.options import TeacherOptions

_LONGEST_WITHOUT_POSITIONS = 4096
"""Tokens, for a model with relative positions, such as T5. Its memory grows with their square."""
_SPARE_TOKENS = 8
_ATTENDING_TOGETHER = 8
"""Tokens of an answer, whose attention is in memory at once."""


class LanguageModel(Module):
    """It decodes greedily, whatever its own settings say, since a reason cannot be checked on random answers."""

    task, form, scores_answers, needs_checks = "generation", "labels", True, False
    max_tokens = 128

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        self._given_tokenizer = getattr(model, "tokenizer", None)
        super().__init__(model if self._given_tokenizer is None else model.model, options, device)
        self.name = model if isinstance(model, str) else self.model.name_or_path
        with loading(self.name):
            self.config = read_config(model) if isinstance(model, str) else self.model.config
        self.is_causal = not self.config.is_encoder_decoder

    @cached_property
    def network(self) -> Any:
        if not isinstance(self.model, str):
            return super().network
        with loading(self.name):
            network, missing = read_model(self.name, f"AutoModelFor{'Causal' if self.is_causal else 'Seq2Seq'}LM")
        if missing:
            raise InputError(f"{self.name} is not a language model: it lacks {missing[0]}. Name one that generates.")
        return network.to(choose_device(self.device))

    @cached_property
    def tokenizer(self) -> Any:
        if self._given_tokenizer is not None:
            return self._given_tokenizer
        if not self.name:
            raise InputError("The model does not say where its tokenizer is. Give it as a pipeline.")
        with loading(self.name):
            return read_tokenizer(self.name)

    def _rendered(self, prompt: str) -> tuple[str, bool]:
        """In the chat template, if there is one; and whether the tokenizer's own marks must still be added."""
        prompt = prompt.encode(errors="replace").decode()
        if not (self.is_causal and self.tokenizer.chat_template):
            return prompt, True
        turn = [{"role": "user", "content": prompt}]
        return self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True), False

    def _prompt_ids(self, prompt: str) -> list[int]:
        text, marks = self._rendered(prompt)
        ids = self.tokenizer(text, add_special_tokens=marks, verbose=False)["input_ids"]
        return ids or [self.tokenizer.bos_token_id or self.tokenizer.eos_token_id]

    def _answer_ids(self, prompt: str, parts: list[str]) -> list[list[int]]:
        """Of consecutive parts of an answer. A model that just continues its prompt begins with a space."""
        text, is_plain = self._rendered(prompt)
        space = " " * (self.is_causal and is_plain and bool(text[-1:].strip()))
        beginnings = (space + some if some else "" for some in accumulate(parts))
        ids = [self.tokenizer(some, add_special_tokens=False, verbose=False)["input_ids"] for some in beginnings]
        return [ids[-1][start:end] for start, end in pairwise([0, *map(len, ids)])]

    @cached_property
    def _longest(self) -> int:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None) or _LONGEST_WITHOUT_POSITIONS

    def check_prompt(self, prompt: str, answer: str | None, place: str) -> None:
        count = len(self._prompt_ids(prompt))
        room = self.is_causal * (self.max_tokens if answer is None else len(self._answer_ids(prompt, [answer])[0]))
        if count + room > self._longest:
            fewer = f", or a lower {Option('max_tokens')}" * (answer is None and count < self._longest)
            raise InputError(
                f"{place}: the prompt has {count:,} tokens{f', and the answer needs {room:,}' * bool(room)}, but "
                f"{self.name or 'the model'} reads at most {self._longest:,}. Nothing is cut. Give a shorter "
                f"context{fewer}."
            )

    def _ids(self, ids: list[int]) -> Tensor:
        return torch.tensor([ids], device=self.network.device)

    def _inputs(self, prompt: list[int], answer: list[int]) -> dict[str, Tensor]:
        """Those from which the next token of an answer is predicted."""
        if self.is_causal:
            return {"input_ids": self._ids(prompt + answer)}
        start = self.network.generation_config.decoder_start_token_id
        return {"input_ids": self._ids(prompt), "decoder_input_ids": self._ids([start, *answer])}

    @torch.no_grad()
    def call(self, batch: list[Continuation]) -> list[Any]:
        """One at a time, so that no padding can change an answer."""
        return [self._log_probability(one) if one.is_scored else self._generated(one) for one in batch]

    def _log_probability(self, asked: Continuation) -> float:
        begun, expected = self._answer_ids(asked.prompt, [asked.begun, asked.expected or ""])
        if not expected:
            return 0.0
        last = {"logits_to_keep": len(expected)} if self.is_causal else {}
        inputs = self._inputs(self._prompt_ids(asked.prompt), begun + expected[:-1])
        logits = self.forward(**inputs, **last, use_cache=False).logits[0, -len(expected) :]
        return float(logits.float().log_softmax(1)[range(len(expected)), expected].sum())

    def _generated(self, asked: Continuation) -> str:
        begun, expected = self._answer_ids(asked.prompt, [asked.begun, asked.expected or ""])
        inputs, own = self._inputs(prompt := self._prompt_ids(asked.prompt), begun), self.network.generation_config
        given = inputs["input_ids" if self.is_causal else "decoder_input_ids"].shape[1]
        most = self.max_tokens if asked.expected is None else 2 * len(expected) + _SPARE_TOKENS
        ends = np.ravel(own.eos_token_id if own.eos_token_id is not None else []).tolist()
        plain = require("transformers", "text").GenerationConfig(
            max_new_tokens=max(1, min(most, self._longest - given)),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            min_length=0,
            eos_token_id=own.eos_token_id,
            pad_token_id=next(iter(ends), 0),
            decoder_start_token_id=own.decoder_start_token_id,
        )
        seen = self._ids([1] * (given if self.is_causal else len(prompt)))
        with in_eval_mode(self.network):
            ids = self.network.generate(**inputs, attention_mask=seen, generation_config=plain)[0, given:].tolist()
        if asked.expected is None and len(ids) == most and ids[-1] not in ends:
            warn(f"Some answers stop at the limit of {most} tokens. For longer ones, raise {Option('max_tokens')}.")
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()

    @torch.no_grad()
    def attention(self, prompt: str, claims: list[str], spans: np.ndarray) -> np.ndarray | None:
        """Each head's attention to a span is squared, which favours the heads that attend to little else."""
        (text, marks), answers = self._rendered(prompt), self._answer_ids(prompt, claims)
        if (start := text.find(prompt.strip())) < 0:
            return None
        with suppress(NotImplementedError, TypeError, ValueError, AttributeError, KeyError):  # It has no attention.
            tokens = self.tokenizer(text, add_special_tokens=marks, return_offsets_mapping=True, verbose=False)
            ends = np.array(tokens["offset_mapping"])[:, 1:] - start + len(prompt) - len(prompt.lstrip())
            inside = torch.tensor((ends > spans[:, 0]) & (ends <= spans[:, 1]), device=self.network.device).float()
            rows = [
                (weights[..., : len(inside)].float() @ inside).square().mean(0)
                for weights in self._attending(tokens["input_ids"], [one for some in answers for one in some])
            ]
            parts = torch.cat(rows).split(list(map(len, answers)))
            return torch.stack([part.sum(0) for part in parts]).numpy(force=True)
        return None

    def _attending(self, prompt: list[int], answer: list[int]) -> Iterator[Tensor]:
        """[heads of the later layers, tokens, keys] for a few of the answer's tokens at a time.

        The prompt is read as usual, and only the answer's rows of attention are ever in memory.
        """
        network = self.network
        cache = "cache" if "cache" in signature(network.forward).parameters else "past_key_values"
        if self.is_causal:
            known = {cache: self.forward(self._ids(prompt[:-1]), logits_to_keep=1, use_cache=True)[cache]}
            fed, name, kind = [prompt[-1], *answer[:-1]], "input_ids", "attentions"
        else:
            with in_eval_mode(network):
                known = {"encoder_outputs": network.get_encoder()(input_ids=self._ids(prompt))}
            fed = [network.generation_config.decoder_start_token_id, *answer[:-1]]
            name, kind = "decoder_input_ids", "cross_attentions"
        for first in range(0, len(fed), _ATTENDING_TOGETHER):
            some = {name: self._ids(fed[first : first + _ATTENDING_TOGETHER])}
            with self._showing_attention():
                output = self.forward(**some, **known, output_attentions=True, use_cache=True)
            known[cache], layers = output[cache], output[kind]
            yield torch.cat([layer[0] for layer in layers[len(layers) // 2 :]])

    @contextmanager
    def _showing_attention(self) -> Iterator[None]:
        """The usual, fused attention gives no weights."""
        with NETWORK_LOCK:
            usual = self.network.config._attn_implementation
            self.network.set_attn_implementation("eager")
            try:
                yield
            finally:
                self.network.set_attn_implementation(usual)
