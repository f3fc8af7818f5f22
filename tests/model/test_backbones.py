"""Frozen pretrained networks: they compute what transformers does, and hidden patches never reach them."""

import json

import numpy as np
import pytest
import torch
import transformers
from samples import squares

import tellwhy
from tellwhy.fitted.networks.image.trunks import TRUNKS, Memory
from tellwhy.fitted.networks.image.units import TensorPatches
from tellwhy.modalities.image.pretrained import design_of

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 24, "patch_size": 4}
PICTURES = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each kind's folder, and transformers' own model."""
    torch.manual_seed(0)
    models = {
        "dinov2": transformers.Dinov2Model(transformers.Dinov2Config(**TINY, layerscale_value=0.5)),
        "vit": transformers.ViTForImageClassification(transformers.ViTConfig(**TINY, intermediate_size=24)),
    }
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in models}
    for kind, model in models.items():
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(folders[kind])
        processing = {"size": {"height": 16, "width": 16}, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.3]}
        (folders[kind] / "preprocessor_config.json").write_text(json.dumps(processing))
    return {kind: (str(folders[kind]), model.base_model.eval()) for kind, model in models.items()}


def trunk_of(folder, glance=None):
    design = design_of(folder)
    trunk = TRUNKS[design.network](design, TensorPatches(4, 4, glance=glance), folder)
    trunk.fetch()
    return trunk


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_the_features_are_those_of_transformers_on_the_kept_tokens(saved, kind):
    folder, theirs = saved[kind]
    pixels = (PICTURES - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1)
    masks = (torch.arange(16) % torch.tensor([[1], [3], [4]]) == 0).float()
    for row, ours in enumerate(trunk_of(folder)(PICTURES, masks)):
        kept = torch.cat([torch.ones(1), masks[row]]) > 0
        with theirs.embeddings.register_forward_hook(lambda module, given, tokens, kept=kept: tokens[:, kept]):
            resized = {"interpolate_pos_encoding": True} if kind == "vit" else {}
            states = theirs(pixels[row : row + 1], output_hidden_states=True, **resized).hidden_states
        tapped = [theirs.layernorm(states[block][0]) for block in (1, 2, 2)]
        assert torch.allclose(
            ours, torch.cat([part for one in tapped for part in (one[0], one[1:].mean(0))]), atol=1e-4
        )


@pytest.mark.parametrize("glance", [None, 4])
def test_hidden_patches_change_nothing_and_a_relaxed_mask_has_the_true_gradient(saved, glance):
    trunk = trunk_of(saved["dinov2"][0], glance)
    masks = (torch.arange(16) < torch.tensor([[0], [7], [8]])).float()
    replaced = trunk.units.replace_hidden(PICTURES, masks, PICTURES.roll(1, 0))
    assert torch.allclose(trunk(replaced, masks), trunk(PICTURES, masks), atol=1e-4 if glance else 0)
    assert not torch.allclose(trunk(PICTURES.roll(1, 0), masks), trunk(PICTURES, masks), atol=1e-3)
    soft = torch.linspace(0.1, 0.9, 16).double()[None].requires_grad_()
    assert torch.autograd.gradcheck(lambda mask: trunk.double().features(PICTURES[:1].double(), mask).sum(), soft)


@pytest.mark.parametrize("grid", [2, 4])
def test_scores_of_tokens_choose_from_the_whole_image_and_predict_from_the_kept_patches(saved, grid, tmp_path):
    pictures, labels = squares(48, side=16)
    options = {"pretrained": saved["dinov2"][0], "network": "mil", "grid": grid, "keep": 2, "epochs": 2}
    tellwhy.fit(pictures, labels, device="cpu", **options).save(tmp_path / "model")
    explainer, x = (
        tellwhy.load(tmp_path / "model", device="cpu").explainer,
        torch.tensor(pictures[:6, None] / 255).float(),
    )
    assert len(explainer.predictor.sketch.trunk.blocks) == 1, "half of the two"
    with torch.no_grad():
        evidence = explainer(x)
        changed = explainer.units.replace_hidden(x, evidence.mask, x.roll(1, 0))
        assert torch.allclose(explainer.read(changed, evidence.mask), evidence.output, atol=1e-5)
        assert not torch.allclose(explainer(changed).score * evidence.mask, evidence.score * evidence.mask, atol=1e-3)
    entry = tellwhy.audit(pictures, tmp_path / "model", y=labels, epochs=1)["explanations"]["realx"]
    assert set(entry["verdicts"]) == {"finding_shown", "finding_absent", "finding_removed"}


def test_a_colour_model_is_frozen_and_opens_without_the_folder(saved, tmp_path):
    grey, labels = squares(48, side=20)
    pictures = np.stack([grey, grey // 2, 255 - grey], -1)
    options = {"method": "stepwise", "keep": 2, "epochs": 4, "learning_rate": 0.1}
    model = tellwhy.fit(pictures, labels, pretrained=saved["vit"][0], **options)
    assert "16 x 16 px with 3 channel(s), on a grid of 4 x 4" in model.modality.describe()
    assert np.mean(model.predict(pictures, full=True) == labels) > 0.9
    assert torch.equal(model.explainer.predictor.trunk.norm.weight.cpu(), saved["vit"][1].layernorm.weight)
    model.save(tmp_path / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tellwhy.modalities.image.pretrained.model_file", None)
        assert np.allclose(tellwhy.load(tmp_path / "model").predict_proba(pictures), model.predict_proba(pictures))
    assert tellwhy.audit(pictures, model, y=labels, epochs=1)["explanations"]["stepwise"]["replay"]["value"] == 1
    with pytest.raises(tellwhy.InputError, match="cannot be exported"):
        tellwhy.export(model, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "swin"},
        {"model_type": "dinov2", "use_swiglu_ffn": True},
        {"model_type": "resnet", "depths": [3, 4, 23, 3]},
        {"architecture": "efficientnet_b0"},
    ],
)
def test_another_design_is_refused_from_its_config_alone(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(tellwhy.InputError, match="design that --pretrained does not take"):
        tellwhy.fit(*squares(12), pretrained=str(tmp_path))


def test_what_was_remembered_in_bfloat16_is_worked_out_again_for_an_answer():
    memory, x, asked = Memory(), torch.full((1, 1), 1.001), []

    def work(rows):
        asked.append(rows)
        return x[rows] @ torch.ones(1, 1)

    def in_training():
        with torch.autocast("cpu", torch.bfloat16):
            return memory(work, x).item()

    assert [in_training(), in_training(), memory(work, x).item(), in_training()] == [1, 1, x.item(), x.item()]
    assert len(asked) == 2
