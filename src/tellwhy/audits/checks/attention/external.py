"""The attention tests on a model that tellwhy did not train: a Hugging Face classifier, or the user's own module."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.audits.checks.attention.adapters import LastLayer, Outside, OwnModel, blamed
from tellwhy.audits.checks.attention.subject import Effort, Subject
from tellwhy.audits.checks.attention.tokens import TokenInputs
from tellwhy.audits.context import AuditContext
from tellwhy.core import InputError, Option, notice, progress, warn
from tellwhy.data import huggingface
from tellwhy.data.huggingface import longest_input
from tellwhy.fitted.base import Rows
from tellwhy.fitted.methods.attention.model import schedule_for
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.options import AttentionAuditOptions

_PROTOCOL = ("tokenize", "embed", "encode", "attend", "decode")
_TRANSFORMER = Effort(tokens=2000, at_once=1024, deletions=40, steps=50)

Tokenizer = Callable[[str], Any]


def read_attention(given: object, context: AuditContext, options: AttentionAuditOptions) -> tuple[Tensor, Subject]:
    """The attention on each held-out row's own units, [rows, most units], and the model as the tests take it.

    ``given`` is a Hugging Face name, folder, model, pipeline or (model, tokenizer), or a module with ``_PROTOCOL``.
    """
    inputs = context.held.inputs
    if not isinstance(inputs, TextInputs) or len(inputs.texts) > 1:
        raise InputError(
            f"{Option('attention')} tests a classifier of one column of text. Give {Option('text')}, and no "
            f"{Option('query')}."
        )
    if context.task.regression:
        raise InputError(
            f"{Option('attention')} tests a classifier, and the target is a number. Give "
            f"{Option('task', 'classification')}."
        )
    is_own = not isinstance(given, str) and any(hasattr(given, step) for step in ("encode", "attend", "decode"))
    subject = (_own if is_own else _hugging_face)(given, context, options)
    network, held = subject.network, subject.held
    assert isinstance(network, Outside) and isinstance(held.inputs, TokenInputs)
    weights = torch.zeros(len(held), max(1, int(inputs.lengths[context.held.index].max())))  # type: ignore[index]
    means = torch.zeros_like(held.y)
    with torch.no_grad(), progress("reading the attention", len(held)) as advance:
        for batch in subject.batches(held):
            logits, attention = network(batch.x)
            _check(logits, context.task.outputs)
            means[batch.index.cpu()] = logits.softmax(-1).cpu()
            for row, own in zip(batch.index.tolist(), attention.cpu().numpy(), strict=True):
                pooled = held.inputs.pool(row, own, inputs.spans(int(context.held.index[row])))
                weights[row, : len(pooled)] = torch.from_numpy(pooled)
            advance(len(batch.index))
    network.order = _order(means, held.y)
    return weights, replace(subject, labels=[subject.labels[output] for output in network.order])


def _own(given: Any, context: AuditContext, options: AttentionAuditOptions) -> Subject:
    if lacking := [step for step in _PROTOCOL if not hasattr(given, step)]:
        raise InputError(f"The model for attention= has no {lacking[0]}. It needs {', '.join(_PROTOCOL)}.")
    if not isinstance(given, nn.Module):
        raise InputError(f"The model for attention= is a {type(given).__name__}. Make it a torch.nn.Module.")
    model: Any = given
    with blamed("deepcopy"):
        network = OwnModel(copy.deepcopy(model)).eval().to(context.training.loop.device)
    subject = _subject(network, model.tokenize, context, f"The attention of {type(model).__name__}, on its own tokens.")
    if not hasattr(model, "fresh"):
        if options.retrain:
            notice(
                "The attention tests that retrain are left out: give the model a fresh() that returns an untrained one."
            )
        return subject

    def fresh() -> OwnModel:
        with blamed("fresh"):
            return OwnModel(copy.deepcopy(model.fresh()))

    train, val = (_tokenised(rows, model.tokenize) for rows in (context.training.train, context.training.val))
    training = replace(context.training, train=train, val=val)
    return replace(subject, training=training, fresh=fresh, schedule=schedule_for(training))


def _hugging_face(given: Any, context: AuditContext, options: AttentionAuditOptions) -> Subject:
    model, tokenizer, name = _open(given)
    if model.config.is_encoder_decoder or model.config.problem_type == "multi_label_classification":
        raise InputError(f"{name} is an encoder-decoder or gives several labels. Give a classifier such as a BERT.")
    most, cut = min(tokenizer.model_max_length, longest_input(model)), []

    def tokenize(text: str) -> list[tuple[int, int, int]]:
        readable = text.encode(errors="replace").decode()
        encoded = tokenizer(readable, truncation=True, max_length=most, return_offsets_mapping=True)
        cut.append(len(tokenizer(readable, verbose=False)["input_ids"]) > most)
        return [(token, *span) for token, span in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)]

    network, config = LastLayer(model).eval().to(context.training.loop.device), model.config
    about = (
        f"Layer {config.num_hidden_layers} of {config.num_hidden_layers} of {name}, from the "
        f"{'last' if network.from_last_token else 'first'} token, as the mean of its {config.num_attention_heads} "
        "heads, with special tokens left out and a word's pieces summed."
    )
    subject = replace(_subject(network, tokenize, context, about), effort=_TRANSFORMER)
    notice(f"Attention: {about}")
    if any(cut):
        warn(f"{sum(cut):,} texts are longer than {name}'s {most} tokens. The rest of each is not read.")
    longest = np.argsort(subject.held.lengths, kind="stable")[-2:]  # type: ignore[arg-type]
    network.verify(subject.held.batch(longest, context.training.loop.device).x)
    if not network.swappable:
        notice(f"{name}'s output cannot be rebuilt from that attention, so it is not shuffled or searched.")
    if options.retrain:
        notice(f"The attention tests that retrain are left out for {name}: they would repeat its fine-tuning.")
    return (
        replace(subject, labels=[str(config.id2label[i]) for i in range(config.num_labels)])
        if config.num_labels > 1
        else subject
    )


def _open(given: Any) -> tuple[Any, Any, str]:
    """A private copy of the model, which returns its attention; its tokenizer; and its name."""
    if isinstance(given, str | os.PathLike):
        name, tokenizer = os.fspath(given), None
        with huggingface.loading(name):
            model, missing = huggingface.read_model(name, "AutoModelForSequenceClassification")
        if missing:
            raise InputError(f"{name} is not a fine-tuned classifier: it lacks {missing[0]}. Name one that is.")
    else:
        model, tokenizer = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        if hasattr(given, "tokenizer"):
            model, tokenizer = given.model, given.tokenizer
        if not any(kind.__name__.endswith("ForSequenceClassification") for kind in type(model).__mro__):
            raise InputError(
                f"attention= was given a {type(model).__name__}. Give a Hugging Face sequence classifier, its name or "
                f"folder, or a module with {', '.join(_PROTOCOL)}."
            )
        if tokenizer is None and not model.name_or_path:
            raise InputError(
                "The classifier for attention= does not say where its tokenizer is. Give (model, tokenizer)."
            )
        model, name = copy.deepcopy(model).float(), model.name_or_path or type(model).__name__
    with huggingface.loading(name):
        tokenizer = huggingface.read_tokenizer(name) if tokenizer is None else tokenizer
        if hasattr(model, "set_attn_implementation"):
            model.set_attn_implementation("eager")
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(f"{name}'s tokenizer does not say where its tokens are. Save it with a tokenizer.json.")
    model.config.use_cache = False
    model.config.pad_token_id = model.config.pad_token_id or 0
    return (
        model.requires_grad_(False),
        tokenizer,
        os.path.basename(name.rstrip(os.sep)) if os.path.isdir(name) else name,
    )


def _subject(network: Outside, tokenize: Tokenizer, context: AuditContext, about: str) -> Subject:
    held = _tokenised(context.held, tokenize)
    assert isinstance(held.inputs, TokenInputs)
    labels = [f"output {number}" for number in range(context.task.outputs)]
    return Subject(network, context.task, about, held, labels, held.inputs.spell, context.training)


def _tokenised(rows: Rows, tokenize: Tokenizer) -> Rows:
    texts = [rows.inputs.original(int(row)) for row in rows.index]
    return replace(
        rows, inputs=TokenInputs(texts, list(map(partial(_tokens, tokenize), texts))), index=np.arange(len(rows))
    )


def _tokens(tokenize: Tokenizer, text: str) -> np.ndarray:
    with blamed("tokenize"):
        given = list(tokenize(text))
    try:
        tokens = np.array(given, np.int64).reshape(len(given), 3)
        if ((tokens[:, 1] >= 0) & (tokens[:, 1] <= tokens[:, 2]) & (tokens[:, 2] <= len(text))).all():
            return tokens
    except (TypeError, ValueError):
        pass
    raise InputError(f"The model's tokenize must give (id, start, end) for each token, and did not for {text[:40]!r}.")


def _check(logits: Tensor, classes: int) -> None:
    if logits.shape[1] != classes:
        raise InputError(
            f"The model for {Option('attention')} has {logits.shape[1]} classes, and the target has {classes}. Check "
            f"{Option('target')}."
        )
    if not logits.isfinite().all():
        raise InputError(
            f"The model for {Option('attention')} gives NaN or infinity for a held-out text. Fix the model."
        )


def _order(means: Tensor, y: Tensor) -> list[int]:
    """Which output is which class, by agreement with the labels."""
    from scipy.optimize import linear_sum_assignment

    return list(linear_sum_assignment((y.T @ (means - means.mean(0))).numpy(), maximize=True)[1].tolist())
