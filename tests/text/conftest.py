"""Tiny surrogate models for Hugging Face models, made on the spot, and a small set of reviews."""

import string
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from tellwhy.data.source import Source
from tellwhy.fitted.base.rows import Rows
from tellwhy.fitted.networks.text.factory import TextFactory
from tellwhy.options import Settings

FILLER = ["the", "a", "film", "plot", "was", "and", "it", "with", "of", "cast", "story", "quite", "this", "scene"]
CUES = {"good": ["superb", "lovely", "moving"], "bad": ["awful", "tedious", "clumsy"]}


@pytest.fixture(scope="session")
def reviews():
    """Each text has one word that gives its label, among filler, in two sentences."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(300):
        label, words = str(rng.choice(list(CUES))), list(rng.choice(FILLER, rng.integers(5, 12)))
        words.insert(rng.integers(len(words)), cue := str(rng.choice(CUES[label])))
        words[2] += "."
        rows.append((" ".join(words), " ".join(rng.choice(FILLER, 3)), label, cue))
    return pd.DataFrame(rows, columns=["text", "query", "label", "cue"])


@pytest.fixture(scope="session")
def prepared(reviews):
    """A function from options to a kit, its training rows, and a way to encode more texts."""

    def prepare(frame=reviews, **options):
        settings, source, index = Settings(text="text", **options), Source(frame), np.arange(len(frame))
        factory = TextFactory.fit(source, index, settings)
        rows = Rows(
            factory.modality.encoder.encode(source), index, torch.tensor(pd.get_dummies(frame.label).to_numpy()).float()
        )

        def read(texts, queries="the plot. a superb cast"):
            inputs = factory.modality.encoder.encode(Source(pd.DataFrame({"text": texts, "query": queries})))
            return torch.from_numpy(inputs.read(np.arange(len(texts))))

        return SimpleNamespace(factory=factory, rows=rows, read=read)

    return prepare


@pytest.fixture(scope="session")
def berts(tmp_path_factory):
    """Folders with a BERT of 14 positions and a classifier on it. Words outside the filler split into letters."""
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    special = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "mask_token": "[M]",
    }
    letters = [start + letter for letter in string.ascii_lowercase for start in ("", "##")]
    tokens = {token: i for i, token in enumerate(dict.fromkeys([*special.values(), ".", *FILLER, *letters]))}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordPiece(tokens, unk_token="[UNK]"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    splitter.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        max_position_embeddings=14,
        initializer_range=0.4,
        id2label={0: "bad", 1: "good"},
        **sizes,
    )
    torch.manual_seed(0)
    folders = SimpleNamespace(
        encoder=str(tmp_path_factory.mktemp("bert")), classifier=str(tmp_path_factory.mktemp("tuned"))
    )
    transformers.BertModel(config).save_pretrained(folders.encoder)
    transformers.BertForSequenceClassification(config).save_pretrained(folders.classifier)
    for folder in (folders.encoder, folders.classifier):
        transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special).save_pretrained(folder)
    return folders
