"""A file's rows reach a model as the frame that it was trained from would, and images as its own loader gives them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tellwhy
from tellwhy import InputError

seeded = settings(derandomize=True, deadline=None, max_examples=25)
QUICK = {"calls": 100, "keep": 1}
NAMES = st.sampled_from(
    ["rain", "Rain fall", "", "x0", "2024", "größe", "a.1", "per cent (%)", "in, out", "wind_speed"]
)
COLUMNS = {
    "floats": lambda rng, rows: rng.normal(size=rows).round(2),
    "whole": lambda rng, rows: rng.integers(5, size=rows),
    "blanks": lambda rng, rows: np.where(rng.random(rows) < 0.2, "", rng.integers(9, size=rows).astype(str)),
    "words": lambda rng, rows: rng.choice(["clay", "Sand", "NA", "None", "peat bog"], rows),
    "open ended": lambda rng, rows: np.append(rng.choice(["0", "1", "2"], rows - 1), "3+"),
    "truths": lambda rng, rows: rng.random(rows) < 0.5,
    "codes": lambda rng, rows: rng.choice(["007", "010", "123"], rows),
    "dates": lambda rng, rows: rng.choice(["2024-01-31", "2023-12-01"], rows),
}


def own_rows_seen(data, **options):
    """The frames that a function is given for the rows themselves."""
    seen = []

    def model(rows):
        seen.append(rows.copy())
        return np.full(len(rows), 0.3)

    with pytest.MonkeyPatch.context() as patch:  # So that its batches are neither cut nor answered from memory.
        patch.setattr("tellwhy.adapters.dispatch.Dispatcher.is_costly", False)
        return _first_batches(tellwhy.Explainer(model, **options, **QUICK), data, seen)


def _first_batches(explainer, data, seen):
    frames = []
    seen.clear()
    for _ in explainer.explain_in_pieces(data, rows=7):
        frames.append(seen[0])
        seen.clear()
    return pd.concat(frames, ignore_index=True)


@seeded
@given(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4), st.integers(0, 99))
def test_a_function_gets_what_read_csv_gives_in_chunks_of_any_size(tmp_path_factory, kinds, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("rows") / "rows.csv"
    columns = {f"c{at}": COLUMNS[kind](rng, 30) for at, kind in enumerate(["floats", *kinds])}
    pd.DataFrame(columns).to_csv(path, index=False)
    pd.testing.assert_frame_equal(own_rows_seen(path, background=path), pd.read_csv(path))


@seeded
@given(st.lists(NAMES, min_size=2, max_size=4), st.sampled_from([",", ", "]), st.integers(0, 99))
def test_a_model_that_was_fitted_on_read_csv_explains_that_file(tmp_path_factory, names, separator, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("rows") / "rows.csv"
    names = [
        "first",
        *(f'"{name}"' if "," in name else name for name in names if separator == "," or ("," not in name and name)),
    ]
    cells = np.c_[rng.normal(size=(40, len(names))).round(2).astype(str), rng.choice(["clay", "sand"], 40)]
    path.write_text("\n".join(separator.join(row) for row in [[*names, "soil"], *cells]) + "\n", "utf-8")
    frame = pd.read_csv(path)
    encoder = make_column_transformer((OneHotEncoder(), [frame.columns[-1]]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(frame, np.arange(40) % 2)
    found = tellwhy.explain(path, model, background=path, **QUICK)
    assert [one["probabilities"]["1"] for one in found] == pytest.approx(model.predict_proba(frame)[:, 1])


TRAINING = pd.DataFrame(
    {
        "size": np.arange(40) / 2,
        "soil": ["Clay", "Peat bog"] * 20,
        "sown": pd.date_range("2024-01-13", periods=40).strftime("%d/%m/%Y"),
    }
)


@pytest.mark.parametrize(
    "text",
    [
        "size,soil,sown\n1.5,Clay,14/01/2024\n2,Peat bog,01/06/2025\n",
        "SOWN;Size;SOIL\n2024-01-14;1,5;CLAY\n2025-06-01;2;peat  bog \n",
        "Field survey\nsize\tsoil\tsown\n1.5\tclay\t14 Jan 2024\n2\tPEAT BOG\t1 Jun 2025\n",
    ],
)
def test_other_spellings_are_brought_to_the_backgrounds(text, tmp_path, said):
    (tmp_path / "rows.csv").write_text(text)
    clean = pd.DataFrame({"size": [1.5, 2], "soil": ["Clay", "Peat bog"], "sown": ["14/01/2024", "01/06/2025"]})
    TRAINING.to_csv(tmp_path / "training.csv", index=False)
    for background in TRAINING, tmp_path / "training.csv":
        pd.testing.assert_frame_equal(own_rows_seen(tmp_path / "rows.csv", background=background), clean)
    assert not any("lacks" in message for message in said)


def test_a_category_that_the_background_lacks_is_named_and_a_rare_one_is_not(said):
    background = pd.DataFrame({"size": np.arange(9000) % 7, "soil": ["Clay"] * 8999 + ["Loess"]})
    rows = pd.DataFrame({"size": [1, 2], "soil": ["Loess", "Chalk"]})
    tellwhy.explain(rows, lambda some: expit(some["size"].to_numpy()), background=background, **QUICK)
    assert [message for message in said if "lacks" in message] == [
        "Column 'soil' holds 'Chalk', which the background lacks. The model gets it as it is: check its spelling."
    ]


def test_a_column_that_matches_none_of_the_models_categories_is_refused():
    shops = pd.DataFrame({"shop": ["101", "102"] * 20})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()).fit(shops, [0, 1] * 20)
    with pytest.raises(InputError, match="Column 'shop' holds 'north', 'south', and the model's categories"):
        tellwhy.explain(shops[:1], model, background=pd.DataFrame({"shop": ["north", "south"] * 20}))


def test_a_loader_gives_a_model_its_images_at_full_depth(tmp_path):
    pixels = np.random.default_rng(0).integers(4096, size=(12, 16, 16), dtype=np.uint16)
    files = [tmp_path / f"{at}.png" for at in range(12)]
    for image, file in zip(pixels, files, strict=True):
        Image.fromarray(image).save(file)

    def model(batch):
        return expit(batch[:, 0, :4, :4].mean((1, 2)) - 20)

    def loader(path):
        return np.asarray(Image.open(path)).astype(np.float32)

    ways = {"loader": loader, "preprocess": lambda image: image[None] / 100}
    found = tellwhy.explain(files[:2], model, background=files, grid=4, calls=200, **ways)
    assert [one["probabilities"]["1"] for one in found] == pytest.approx(model(pixels[:2, None] / 100), abs=1e-5)
    assert [[entry["box"] for entry in one["evidence"]] for one in found] == [[[0, 0, 4, 4]]] * 2


def test_a_dicom_files_stored_numbers_reach_a_model(shared):
    pydicom, seen = pytest.importorskip("pydicom"), []
    file = next((shared / "dicom").glob("CT_small*"))
    stored = pydicom.dcmread(file).pixel_array

    def model(batch):
        seen.append(batch[0])
        return np.full(len(batch), 0.3)

    tellwhy.explain([file], model, loader=lambda path: pydicom.dcmread(path).pixel_array, grid=2, calls=100)
    assert stored.max() > 255 and seen[0].dtype == stored.dtype and (seen[0] == stored).all()


def test_a_background_on_another_scale_is_refused():
    images = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    with pytest.raises(InputError, match="background's are float64 up to 1"):
        tellwhy.explain(images[:1], lambda batch: batch.mean((1, 2, 3)) / 255, background=images / 255, grid=2)


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    """Two of its classes share a name, as two of ImageNet's do."""
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    folder, sizes = tmp_path_factory.mktemp("vit"), {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    names = dict(enumerate(["crane", "owl", "crane"]))
    config = transformers.ViTConfig(
        num_hidden_layers=1, image_size=16, patch_size=8, id2label=names, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder, transformers.pipeline("image-classification", str(folder))


@pytest.mark.parametrize("file", ["turned.jpg", "deep.png"])
def test_a_hugging_face_model_sees_an_image_upright_and_in_its_own_range(vision_model, file, tmp_path):
    folder, pipeline = vision_model
    grey, tags = np.random.default_rng(0).integers(20, 230, (32, 24), dtype=np.uint8), Image.Exif()
    tags[274] = 6
    Image.fromarray(grey).save(tmp_path / "turned.jpg", exif=tags)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    own = [one["score"] for one in pipeline(str(tmp_path / file) if file == "turned.jpg" else Image.fromarray(grey))]
    for model in folder, pipeline:
        (record,) = tellwhy.explain([tmp_path / file], model, grid=2, calls=100)
        assert list(record["probabilities"]) == ["crane", "owl", "crane (2)"]
        assert sorted(record["probabilities"].values(), reverse=True) == pytest.approx(own, abs=1e-4)


def chances(found):
    return [one["probabilities"]["1"] for one in found]


def test_a_model_that_goes_by_position_gets_the_backgrounds_order_or_a_refusal(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)).round(2), columns=["age", "debt"])
    model, swapped = LogisticRegression().fit(table.to_numpy(), table["age"] > 0), table[["debt", "age"]][:3]
    table.to_csv(tmp_path / "training.csv", index=False)
    swapped.to_csv(tmp_path / "new.csv", index=False)
    own = model.predict_proba(table.to_numpy()[:3])[:, 1]
    for background in table, tmp_path / "training.csv":
        explainer = tellwhy.Explainer(model, background, classes=["0", "1"], **QUICK)
        assert chances(explainer.explain(tmp_path / "new.csv")) == pytest.approx(own)
        found = tellwhy.explain(tmp_path / "new.csv", model, background=background, classes=["0", "1"], **QUICK)
        assert chances(found) == pytest.approx(own)
        with pytest.raises(InputError, match="different orders"):
            explainer.explain(swapped)
        with pytest.raises(InputError, match="different orders"):
            tellwhy.explain(swapped, model, background=background)


@pytest.mark.parametrize("kind", ["category", "number"])
def test_codes_that_may_be_text_or_numbers_are_asked_about_where_it_matters(kind, tmp_path):
    path = tmp_path / "rows.csv"
    pd.DataFrame({"zip": ["01067", "20095"] * 20, "age": range(40)}).to_csv(path, index=False)
    frame = pd.read_csv(path, dtype={"zip": str} if kind == "category" else None)

    def model(rows):
        return np.where(rows["zip"] == frame["zip"][0], 0.9, 0.2)

    with pytest.raises(InputError, match="'zip' holds codes such as 01067") as refusal:
        tellwhy.explain(path, model, **QUICK)
    assert refusal.value.options == ("type",)
    assert chances(tellwhy.explain(path, model, type={"zip": kind}, **QUICK)) == model(frame).tolist()
    surrogate = tellwhy.fit(path, model, type={"zip": kind}, keep=1, epochs=1, method="realx")
    found = surrogate.explain(path, full=True)
    assert [one["model_probabilities"]["1"] for one in found] == pytest.approx(model(frame))
    path.write_text("zip,age\n20095,3\n")
    (record,) = surrogate.explain(path, full=True, teacher=lambda rows: 0.9 - 0.6 * (rows["zip"] == frame["zip"][1]))
    assert record["model_probabilities"]["1"] == pytest.approx(0.3)


def test_plain_digits_can_be_given_as_text(tmp_path):
    (path := tmp_path / "rows.csv").write_text("zip,age\n" + "10115,1\n20095,2\n" * 15)
    with pytest.raises(InputError, match="COLUMN=category"):
        tellwhy.explain(path, lambda rows: rows["zip"].str.startswith("1"), **QUICK)
    assert own_rows_seen(path, background=path, type={"zip": "category"})["zip"][:2].tolist() == ["10115", "20095"]
