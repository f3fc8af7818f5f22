"""Which files of a Hugging Face model are asked for. The hub is a folder here."""

import huggingface_hub
import pytest
import torch
import transformers

from tellwhy import InputError
from tellwhy.data.huggingface import read_model
from tellwhy.fitted.networks.text.pretrained import describe_encoder, embedding_table


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A tiny model in shards under the name some/model, and the files that were asked for."""
    sizes = {"vocab_size": 50, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model, asked = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=8)), []
    model.save_pretrained(tmp_path, max_shard_size="2KB")

    def download(name, file):
        asked.append(file)
        if not (tmp_path / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("something else went to the network"))
    return model, asked


def test_sharded_weights_are_read_as_a_model_and_as_vectors(hub, tmp_path):
    model, asked = hub
    for name in "some/model", str(tmp_path):
        assert torch.equal(embedding_table(name), model.embeddings.word_embeddings.weight)
        assert torch.equal(read_model(name)[0].pooler.dense.weight, model.pooler.dense.weight)
    assert len({file for file in asked if "-of-" in file}) > 1


def test_a_model_with_only_pickled_weights_is_refused_before_transformers_sees_its_name(hub, tmp_path):
    model, asked = hub
    for path in tmp_path.glob("model*"):
        path.unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="some/model has no safetensors weights"):
        read_model("some/model")
    assert asked == ["config.json", "model.safetensors", "model.safetensors.index.json"]


def test_a_folder_with_no_tokenizer_is_refused(hub, tmp_path):
    with pytest.raises(InputError, match="tokenizer"):
        describe_encoder(str(tmp_path))
