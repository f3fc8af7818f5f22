"""Running a user's fine-tuned Hugging Face classifier as it is, on whole texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tellwhy.core import InputError, cut, notice, progress
from tellwhy.data.huggingface import loading, longest_input, read_model, read_tokenizer

_WINDOWS_AT_ONCE = 16
_TEXTS_AT_ONCE = 2048


@torch.no_grad()
def classifier_probabilities(
    name: str, texts: Sequence[str], device: str | None = None
) -> tuple[list[str], np.ndarray]:
    """The model's labels, and [N, K] probabilities. A model with one output gives [N, 1] of that output, unchanged.

    A text that is too long for the model is read in windows, whose logits are averaged in proportion to their length.
    """
    if not all(isinstance(text, str) for text in texts):
        raise InputError("--teacher reads one column of text, so it does not go with --query. Use --probabilities.")
    with loading(name):
        model, missing = read_model(name, "AutoModelForSequenceClassification")
        tokenizer = read_tokenizer(name)
    if missing:
        raise InputError(
            f"{name} is not a fine-tuned classifier: it lacks {missing[0]}. To train from it, use --pretrained."
        )
    config = model.config
    if config.problem_type == "multi_label_classification":
        raise InputError(f"{name} gives several labels at once. Save one's probability, and give --probabilities.")
    model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    most = min(tokenizer.model_max_length, longest_input(model))
    logits, windows = np.zeros((len(texts), config.num_labels)), np.zeros(len(texts), np.int64)
    with progress("teacher", len(texts)) as advance:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = [text.encode(errors="replace").decode() for text in texts[start : start + _TEXTS_AT_ONCE]]
            encoded = tokenizer(some, truncation=True, max_length=most, return_overflowing_tokens=True)
            owner = np.array(encoded["overflow_to_sample_mapping"])
            lengths = np.array([len(ids) for ids in encoded["input_ids"]])
            share = lengths / np.bincount(owner, lengths)[owner].clip(1)
            first = np.diff(owner, prepend=-1) > 0
            order = np.argsort(lengths, kind="stable")[(lengths == 0).sum() :]
            for batch in cut(order, _WINDOWS_AT_ONCE if config.pad_token_id is not None else 1, None):
                np.add.at(logits, start + owner[batch], _logits(model, encoded, batch) * share[batch, None])
                advance(int(first[batch].sum()))
            windows[start : start + len(some)] = np.bincount(owner)
    if long := int((windows > 1).sum()):
        notice(f"{long:,} texts are longer than {name}'s {most} tokens. It read them whole, in windows, and averaged.")
    labels = [str(config.id2label[i]) for i in range(config.num_labels)]
    return labels, logits if len(labels) == 1 else torch.from_numpy(logits).softmax(-1).numpy()


def _logits(model: Any, encoded: Any, batch: np.ndarray) -> np.ndarray:
    fill = {"input_ids": model.config.pad_token_id or 0, "attention_mask": 0}
    inputs = {
        key: torch.nn.utils.rnn.pad_sequence([torch.tensor(encoded[key][i]) for i in batch], True, value).to(
            model.device
        )
        for key, value in fill.items()
    }
    return model(**inputs).logits.double().cpu().numpy()
