"""Masks, figures and files: each says what the records do."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import beats, customers, reviews, squares

import tellwhy
from tellwhy.cli.commands import main
from tellwhy.results.writing import write

FRAME = customers(90).assign(customer=["=1+1", *(f"{n:03}" for n in range(1, 90))])
GREY, LABELS = squares(30, side=64)
COLOUR = np.stack([GREY, GREY // 2, 255 - GREY], -1)


@pytest.fixture(scope="module")
def table():
    return tellwhy.fit(FRAME, target="churn", id="customer", keep=2, epochs=1)


@pytest.fixture(scope="module")
def pictures():
    return tellwhy.fit(COLOUR, LABELS, grid="2x4", size=16, keep=2, epochs=1)


@pytest.fixture
def files(tmp_path):
    """Of three sizes. The second cannot be read."""
    paths = [tmp_path / f"{name}.png" for name in ("a", "b", "c d", "e")]
    for path, picture, size in zip(paths, COLOUR, [(64, 64), (64, 64), (900, 500), (70, 90)], strict=False):
        Image.fromarray(picture).resize(size).save(path)
    paths[1].write_text("no image")
    return paths


def test_parquet_and_npz_hold_what_the_records_do_whatever_the_pieces(table, tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    for name in "out.parquet", "out.npz":
        write(table.explain_in_pieces(tmp_path / "rows.csv", rows=40), tmp_path / name)
    records, frame, arrays = (
        list(table.explain(FRAME)),
        pd.read_parquet(tmp_path / "out.parquet"),
        np.load(tmp_path / "out.npz"),
    )
    assert frame["id"].tolist() == arrays["id"].tolist() == FRAME.customer.tolist()
    assert frame["prediction"].tolist() == arrays["prediction"].tolist() == [one["prediction"] for one in records]
    chances = [one["probabilities"]["yes"] for one in records]
    assert frame["probability_yes"].tolist() == pytest.approx(chances, abs=1e-6)
    assert arrays["probabilities"][:, list(arrays["classes"]).index("yes")] == pytest.approx(chances, abs=1e-6)
    for record, cell, effects, mask in zip(records, frame["evidence"], arrays["effects"], arrays["masks"], strict=True):
        assert [entry["value"] for entry in json.loads(cell)] == [entry["value"] for entry in record["evidence"]]
        expected = {entry["unit"]: entry["effect"] for entry in record["evidence"]}
        assert dict(zip(arrays["units"][mask], effects[mask], strict=True)) == pytest.approx(expected, abs=1e-5)


def test_a_tables_figure_has_a_bar_for_each_effect_and_no_table_goes_to_a_folder(table, tmp_path):
    explanations = table.explain(FRAME[:3])
    (axes,) = explanations.plot(2).axes
    assert [bar.get_width() for bar in axes.patches] == [entry["effect"] for entry in explanations[2]["evidence"]]
    explanations.save(tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(tellwhy.InputError, match="no row 3"):
        explanations.plot(3)
    with pytest.raises(tellwhy.InputError, match="Only images"):
        explanations.save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["figure.pdf"]


def test_senn_gives_its_contribution_as_the_effect():
    (record,) = tellwhy.fit(FRAME, target="churn", id="customer", method="senn", epochs=1).explain(FRAME[:1])
    assert all(entry["effect"] == entry["contribution"] for entry in record["evidence"])
    no, yes = record["probabilities"].values()
    assert record["base"] + sum(one["effect"] for one in record["evidence"]) == pytest.approx(
        np.log(yes / no), abs=1e-4
    )


def test_masks_of_pictures_on_the_grid_and_at_their_own_sizes(pictures, files):
    explanations = pictures.explain(files, skip_unreadable=True)
    grid, original = explanations.masks("grid"), explanations.masks("original")
    assert grid.shape == (4, 2, 4) and original.shape == (4, 500, 900) and not original[1].any()
    assert [record["id"] for record in explanations] == list(map(str, files))
    assert np.array_equal(original[0, :64, :64], grid[0].repeat(32, 0).repeat(16, 1)) and not original[0, 64:].any()
    assert np.array_equal(original[2], grid[2].repeat(250, 0).repeat(225, 1)) and grid[2].any()
    assert len(explanations.plot([0, 2]).axes) == 6
    with pytest.raises(tellwhy.InputError, match="Row 1 could not be read"):
        explanations.plot(1)


def test_a_folder_of_overlays_is_full_size_whole_and_replaces_nothing(pictures, files, tmp_path, capsys):
    pictures.save(model := tmp_path / "model.tellwhy")
    pd.DataFrame({"image": [path.name for path in files]}).to_csv(tmp_path / "rows.csv", index=False)
    command = ["explain", str(tmp_path / "rows.csv"), "--model", str(model), "--out", str(out := tmp_path / "out")]
    assert main(command) == 2 and not list(tmp_path.glob("*out*"))
    assert main([*command, "--skip-unreadable"]) == 0
    names = ["000000-a.png", "000002-c_d.png", "000003-e.png", "explanations.csv", "side-by-side"]
    assert sorted(path.name for path in out.iterdir()) == names and len(pd.read_csv(out / names[3])) == 4
    assert sorted(path.name for path in (out / names[4]).iterdir()) == names[:3]
    drawn, original = (np.asarray(Image.open(path)) for path in (out / names[1], files[2]))
    same, kept = (drawn == original).all(2), pictures.explain(files[2:3]).masks("original")[0]
    assert same[kept].all() and same[~kept].mean() < 0.01
    assert main(command) == 2 and "already holds files" in capsys.readouterr().err


def test_one_colour_array_and_a_list_of_paths_are_pictures(pictures, files):
    (expected,) = pictures.explain(COLOUR[:1])
    for one in COLOUR[0], torch.from_numpy(COLOUR[0]).permute(2, 0, 1), Image.fromarray(COLOUR[0]):
        assert list(pictures.explain(one)) == [expected]
    assert pictures.predict_proba([str(files[0])])[0, 1] == pytest.approx(expected["probabilities"]["1"], abs=1e-4)
    (reason,) = tellwhy.explain(
        COLOUR[1], lambda x: x[:, 16:32, 16:32, 0].mean((1, 2)) > 125, background=COLOUR, grid=4
    )
    assert [entry["box"] for entry in reason["evidence"]] == [[16, 16, 16, 16]]
    fitted = tellwhy.fit(
        [files[0], files[2], files[3]] * 4, [0, 1, 1] * 4, grid=2, size=8, epochs=1, split=["train"] * 9 + ["val"] * 3
    )
    assert "images" in fitted.modality.describe()


def test_masks_and_figures_of_texts_and_signals():
    texts = reviews(20).text.tolist()
    words = tellwhy.explain(texts[1:4:2], lambda some: ["superb" in one for one in some], background=texts[::2])
    for text, mask in zip(texts[1:4:2], words.masks("original"), strict=True):
        assert "".join(np.array(list(text))[mask[: len(text)]]) == "superb"
    assert [one.get_text() for one in words.plot(0).axes[0].texts if one.get_bbox_patch()] == ["superb"]

    x, _, at = beats(40)
    options = {"kind": "signal", "window": 10, "by_channel": True, "rate": 10, "background": x[::2]}
    spikes = tellwhy.explain(x[1:2], lambda some: some.max((1, 2)) > 5, **options)
    assert np.argwhere(spikes.masks("grid")[0]).tolist() == [[1, at[1] // 10]]
    assert np.argwhere(spikes.masks("original")[0]).tolist() == [[1, at[1] - 5 + n] for n in range(10)]
    first, second = spikes.plot(0).axes
    assert not first.patches and [band.get_x() for band in second.patches] == [at[1] // 10]
