"""Nothing that is held out reaches a model, and repeats neither cross a split nor count as independent."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import customers, manifest, reviews, squares

import tellwhy

QUICK = {"method": "l2x", "keep": 1, "epochs": 1}
TABLE = customers(100).assign(day=np.arange(100), part=["train"] * 70 + ["test"] * 30)
TABLE = TABLE.assign(bill=TABLE["spend"] ** 2, pet=["cat", "dog"] * 50)
CELLS = {
    "spend": st.floats(-1e12, 1e12) | st.just(np.nan),
    "bill": st.floats(-1e12, 1e12) | st.just(np.nan),
    "plan": st.sampled_from(["basic", "gold", None]),
    "joined": st.sampled_from(["1901-01-01", None]),
    "pet": st.sampled_from(["cat", "dog", "dgo", "DOG", None]),
}
WAYS = [
    {"target": "bill", "split": "part"},
    {"target": "pet", "split": "part"},
    {"target": "pet", "split": "part", "balance": True},
    {"y": lambda rows: 100 * rows["spend"].fillna(0).to_numpy(), "task": "regression", "split": "part"},
]


def weights(data, **options):
    model = tellwhy.fit(data, **QUICK, **options)
    return [one.target.model_dump(exclude={"others"}) for one in model.heads], model.explainer.state_dict()


def assert_same(first, second):
    assert first[0] == second[0]
    assert [name for name, tensor in first[1].items() if not torch.equal(tensor, second[1][name])] == []


@pytest.mark.parametrize("options", WAYS)
def test_no_held_out_cell_or_label_changes_a_weight(options):
    before = weights(TABLE, **options)

    @settings(max_examples=4, deadline=None, derandomize=True)
    @given(st.lists(st.tuples(st.integers(70, 99), st.fixed_dictionaries(CELLS)), min_size=3, max_size=8))
    def check(changes):
        table = TABLE.copy()
        for row, cells in changes:
            table.loc[row, list(cells)] = list(cells.values())
        assert_same(before, weights(table, **options))

    check()


@pytest.mark.usefixtures("on_the_cpu")
def test_nor_in_the_latest_rows_or_in_texts_or_pictures():
    table, late = TABLE.drop(columns="part"), TABLE["day"] >= 90
    fits = [weights(table.assign(bill=table["bill"].mask(late, typo)), target="bill", time="day") for typo in (1, 1e9)]
    assert_same(*fits)
    texts, (pictures, labels), split = reviews(100), squares(100, 8), TABLE["part"].to_numpy()
    other = texts.mask(late, "quite new words", axis=0)
    assert_same(*(weights(one, text="text", target="mood", split=split) for one in (texts, other)))
    brighter = np.where(late.to_numpy()[:, None, None], 1e4, pictures)
    assert_same(*(weights(one, y=labels, split=split, grid=2) for one in (pictures.astype(float), brighter)))


def test_a_label_that_only_held_out_rows_have_is_named_and_left_out(said):
    table = TABLE.assign(pet=TABLE["pet"].mask(TABLE["day"] == 99, "dgo"))
    model = tellwhy.fit(table, target="pet", split="part", **QUICK)
    assert any("No training row has the label 'dgo'" in message for message in said)
    found = tellwhy.audit(table, model, epochs=1)
    assert (found["labels"], found["rows"]) == (["cat", "dog"], 29)


def coarse(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.geometric(0.3, rows) for name in "abcd"}).assign(y=rng.integers(2, size=rows))


def test_copies_in_a_coarse_table_stay_on_one_side_and_count_once():
    table = pd.concat([coarse(300)] * 5, ignore_index=True)
    found = tellwhy.audit(table, tellwhy.fit(table, target="y", **QUICK), epochs=1)
    assert found["notes"] == []
    assert found["rows"] >= 5 * found["groups"] > 200


def test_a_coarse_table_with_no_copies_keeps_its_rows_and_one_oversampled_class_is_named(said):
    table = coarse(1500)
    found = tellwhy.audit(table, tellwhy.fit(table, target="y", **QUICK), epochs=1)
    assert found["rows"] == found["groups"] == 300
    assert not any("repeat" in message for message in said)
    few = table[table["y"] == 1][:150]
    tellwhy.fit(pd.concat([table[table["y"] == 0], few.sample(750, replace=True, random_state=0)]), target="y", **QUICK)
    assert any("mostly repeated" in message for message in said)


@pytest.mark.parametrize("as_files", [True, False])
def test_one_picture_on_several_rows_is_one_group_on_one_side(as_files, tmp_path):
    if as_files:
        frame = pd.read_csv(manifest(tmp_path, 30, 8))[["image", "finding"]]
        for name in frame["image"]:
            shutil.copy(tmp_path / name, tmp_path / f"copy-{name}")
        pd.concat([frame, frame, frame.assign(image="copy-" + frame["image"])]).to_csv(
            tmp_path / "all.csv", index=False
        )
        data, labels, options = tmp_path / "all.csv", {}, {"image": "image", "target": "finding"}
    else:
        pictures, y = squares(30, 8)
        data, labels, options = np.tile(pictures, (3, 1, 1)), {"y": np.tile(y, 3)}, {}
    found = tellwhy.audit(data, tellwhy.fit(data, grid=2, **labels, **options, **QUICK), epochs=1, **labels)
    assert (found["rows"], found["groups"], found["notes"]) == (18, 6, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"test": TABLE[:7].assign(spend=1.0)}, "7 held-out rows share a group with training or validation rows"),
        ({"test": TABLE[:7].assign(day=-1)}, "7 held-out rows are duplicates of training or validation rows"),
        ({"split": ["val"] * 5 + ["train"] * 75 + ["test"] * 20}, "1 validation rows share a group with training rows"),
    ],
)
def test_fit_says_when_rows_that_should_be_new_are_not(options, words, said):
    table = TABLE.assign(day=TABLE["day"] // 2)
    tellwhy.fit(table, target="churn", group="day", ignore="part", **options, **QUICK)
    assert [message[: len(words)] for message in said if " rows share" in message or "duplicates" in message] == [words]


def test_rows_in_memory_need_no_labels_until_the_audit():
    x, y = TABLE[["spend", "plan"]], TABLE["churn"].to_numpy()
    assert tellwhy.fit(x[:70], y[:70], test=x[70:], **QUICK).facts.test_in_memory
