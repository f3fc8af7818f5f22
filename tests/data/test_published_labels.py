"""Label and box files as NIH, CheXpert and VinDr publish them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy import InputError
from tellwhy.data.dataset import fit_targets
from tellwhy.data.files import Unreadable, locate
from tellwhy.data.images.boxes import read_boxes
from tellwhy.data.labels import warn_of_ungathered
from tellwhy.data.readers import open_source
from tellwhy.data.request import Request
from tellwhy.data.targets import Target
from tellwhy.options import Settings


def labels(data, **options):
    """For each target, each row's chance of the positive class, with -1 for unknown."""
    source, chosen = Request.parse(Settings, data, None, None, options).open()
    targets = [Target.model_validate_json(one.model_dump_json()) for one in fit_targets(source, chosen)]
    return {one.name: np.nan_to_num(one.encode(source)[:, -1], nan=-1).tolist() for one in targets}


def test_joined_findings_become_targets(said):
    cells = ["Mass", "No Finding", "Effusion|Mass", "effusion", None] * 10 + ["Hernia|Mass"]
    frame = pd.DataFrame({"findings": cells})
    found = {"effusion": [0, 0, 1, 1, -1] * 10 + [0], "Mass": [1, 0, 1, 0, -1] * 10 + [1]}
    assert {name.lower(): y for name, y in labels(frame, target="findings").items()} == {
        name.lower(): y for name, y in found.items()
    }
    assert any("not used as targets: 'Hernia'" in line for line in said)
    assert labels(frame, target="findings", blank="negative")["Mass"][:5] == [1, 0, 1, 0, 0]
    assert labels(frame, target="findings", positive="Mass") == {"findings": found["Mass"]}


def test_nihs_own_manifest(shared):
    path = shared / "cxr/Data_Entry_2017_v2020.csv.gz"
    theirs = pd.read_csv(path)["Finding Labels"].str.get_dummies().drop(columns="No Finding")
    assert labels(path, target="Finding Labels") == theirs.to_dict("list")


@pytest.mark.parametrize("blank", ["negative", "positive", "unknown", None])
@pytest.mark.parametrize("uncertain", ["negative", "positive", "unknown"])
def test_a_blank_and_minus_one_mean_what_the_user_says(tmp_path, blank, uncertain):
    frame = pd.DataFrame({"row": range(8), "Edema": [1.0, 0.0, -1.0, None] * 2})
    frame.to_csv(tmp_path / "train.csv", index=False)
    means = {"negative": 0, "positive": 1, "unknown": -1, None: -1}
    for data in frame, tmp_path / "train.csv":
        found = labels(data, target="Edema", blank=blank, uncertain=uncertain)
        assert found == {"Edema": [1, 0, means[uncertain], means[blank]] * 2}


def test_a_column_of_ones_and_blanks(said):
    frame = pd.DataFrame({"Crack": [1.0, None] * 3, "Rust": [1, 0, -1] * 2})
    with pytest.raises(InputError, match="--blank"):
        labels(frame, target="Crack")
    assert labels(frame, target="Crack", blank="negative") == {"Crack": [1, 0] * 3}
    labels(frame, target="Rust")
    assert "3 classes" in said[-1] and any("--uncertain" in message for message in said)


@pytest.mark.parametrize("cells", [[1, 0, -1], [1, None, -1], [1.0, 0.0, -1.0, None]])
@pytest.mark.parametrize("options", [{}, {"positive": 1}, {"blank": "negative"}])
def test_minus_one_beside_images_needs_a_meaning(cells, options):
    frame = pd.DataFrame({"Edema": cells * 2}).assign(Path="view.jpg")
    with pytest.raises(InputError, match=r"has -1 in 2 rows.*--uncertain unknown"):
        labels(frame, image="Path", target="Edema", **options)


def test_minus_one_is_a_class_if_the_user_says_so_or_it_is_one_of_two(said):
    frame = pd.DataFrame({"grade": [1, 0, -1] * 2, "side": [1, -1] * 3}).assign(Path="view.jpg")
    assert labels(frame, image="Path", target="grade", uncertain="class") == {"grade": [1, 0, 0] * 2}
    assert "3 classes" in said[-1]
    assert labels(frame, image="Path", target="side") == {"side": [1, 0] * 3}
    assert not any("--uncertain" in message for message in said)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from("RST"), st.sampled_from(["A", "B", "No finding"]))))
def test_readers_rows_are_gathered_by_any_or_by_most(rows):
    rows = [*rows, *((100 + n, "R", ["A", "B", "No finding"][n % 3]) for n in range(30))]
    frame, files = pd.DataFrame(rows, columns=["file", "rad", "what"]), list(dict.fromkeys(row[0] for row in rows))
    anyone, most = (labels(frame, image="file", target="what", **how) for how in ({"gather": True}, {"rater": "rad"}))
    for finding in "AB":
        saw = [{rad for one, rad, what in rows if (one, what) == (file, finding)} for file in files]
        read = [{rad for one, rad, _ in rows if one == file} for file in files]
        assert anyone[finding] == [bool(some) for some in saw]
        assert most[finding] == [2 * len(some) > len(every) for some, every in zip(saw, read, strict=True)]


def test_readers_columns_of_ones_and_zeros_are_voted_on(said):
    frame = pd.DataFrame({"file": list("aaabbbc"), "rad": list("RSTRSTR"), "Edema": [1, 1, 0, 0, 1, 0, None]})
    assert labels(frame, image="file", target="Edema", rater="rad") == {"Edema": [1, 0, -1]}
    warn_of_ungathered(open_source(frame), Settings(image="file", target="Edema"))
    assert said[-1].startswith("2 files are named by rows with different labels")
    with pytest.raises(InputError, match="row 1: 'rad' differs"):
        labels(frame, image="file", target="Edema", gather=True, group="rad")


def test_a_readers_doubt_is_no_finding_and_counts_as_the_user_says():
    frame = pd.DataFrame({"file": list("aaabbbcd"), "rad": list("RSTRSTRR"), "Edema": [1, -1, 0, -1, -1, 1, 0, 1]})
    voting = {"image": "file", "target": "Edema", "rater": "rad"}
    with pytest.raises(InputError, match="--uncertain"):
        labels(frame, **voting)
    for meaning, first_two in ("positive", [1, 1]), ("negative", [0, 0]), ("unknown", [0, 1]):
        assert labels(frame, uncertain=meaning, **voting) == {"Edema": [*first_two, 0, 1]}


def test_ids_without_an_ending_and_paths_from_above_the_table(tmp_path):
    folder = tmp_path / "all/small"
    for name in "train/p1/view.jpg", "train/1.2.3.dicom", "train/1.2.3.txt", "twin.png", "twin.jpg":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()

    def found(name):
        (folder / "t.csv").write_text(f"file,y\n{name},1\n")
        (file,) = locate(open_source(folder / "t.csv"), "file")
        return None if isinstance(file, Unreadable) else file.relative_to(folder).as_posix()

    for name in "small/train/p1/view.jpg", "all/small/train/p1/view.jpg", "train/p1/view", "view":
        assert found(name) == "train/p1/view.jpg"
    assert (found("1.2.3"), found("other/train/p1/view.jpg")) == ("train/1.2.3.dicom", None)
    with pytest.raises(InputError, match=r"could be twin\.png or twin\.jpg"):
        found("twin")


def boxes(tmp_path, text, name="Mass", findings=()):
    (tmp_path / "boxes.csv").write_text(text)
    target = Target(name=name, task="classification", labels=["0", "1"], values=[0, 1])
    read = read_boxes(str(tmp_path / "boxes.csv"), target, findings)
    return dict(zip(read.images, read.boxes.tolist(), strict=True))


NIH = "Image Index,Finding Label,Bbox [x,y,w,h],,,\na.png,Mass,1.5,2,3,4\nb.png,Infiltrate,5,6,7,8\n"


def test_boxes_by_size_or_by_corners_and_for_their_own_finding(tmp_path):
    vindr = "image_id,class_name,class_id,x_min,y_min,x_max,y_max\na.png,Mass,1,1.5,2,4.5,6\nc,No finding,14,,,,\n"
    assert boxes(tmp_path, NIH) == boxes(tmp_path, vindr) == {"a.png": [1.5, 2, 3, 4]}
    assert boxes(tmp_path, NIH, "Infiltration") == {"b.png": [5, 6, 7, 8]}
    assert boxes(tmp_path, NIH, "Edema", ["Edema", "Mass"]) == {}
    assert len(boxes(tmp_path, NIH, "abnormal")) == 2


def test_a_box_tables_header_is_found_below_a_title_of_as_many_cells(tmp_path):
    text = "made by,someone,on,a,day\nimage,x,y,w,h\na.png,1,2,3,4\nb.png,5,6,7,8\n"
    assert boxes(tmp_path, text) == {"a.png": [1, 2, 3, 4], "b.png": [5, 6, 7, 8]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("image,x1,y1,x2,y2\na,5,5,4,9\n", "line 2: the box ends before it begins"),
        ("image,x1,y1,x2,y2\na,5,,6,9\nb,1,1,2,2\n", "line 2: the box lacks its y1"),
        ("image,a,b,c,d\na,1,2,3,4\n", "x, y, w and h, or its x_min"),
    ],
)
def test_wrong_boxes_are_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        boxes(tmp_path, text)
