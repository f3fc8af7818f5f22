"""What a newcomer tries first must work, or say what to do."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import customers, manifest, reviews, squares

import tellwhy
from tellwhy import InputError
from tellwhy.audits.terminal import print_audit

QUICK = {"keep": 1, "epochs": 1}


def test_a_column_of_splits_or_of_images_that_was_not_named_is_pointed_out(tmp_path, said):
    tellwhy.fit(manifest(tmp_path, 120, 8), "finding", **QUICK)
    assert any("'split' marks training" in line for line in said)
    assert any("'image' names image files" in line for line in said)
    with pytest.raises(InputError, match="Repeat the option"):
        tellwhy.fit(customers(), "churn", ignore="age,plan")


def test_stored_predictions_and_scores_as_pandas_writes_them(tmp_path, said, capsys):
    frame = customers(300).assign(p=lambda rows: 1 / (1 + np.exp(5 - rows["spend"] / 10)))
    with pytest.raises(InputError, match="Divide percentages"):
        tellwhy.fit(frame.assign(p=100 * frame["p"]), "churn", probabilities="p")
    model = tellwhy.fit(frame, "churn", probabilities="p", **QUICK)
    assert "full_prediction" in model.explain(frame.drop(columns="p"), full=True)[0]
    assert "not available" in said[-1]
    scores = pd.DataFrame(0.0, frame.index, frame.columns[:5]).assign(plan=1.0)
    scores.to_csv(tmp_path / "scores.csv")
    audit = tellwhy.audit(frame, model, scores=tmp_path / "scores.csv", subgroup="plan", epochs=1)
    assert audit["explanations"]["scores"]["usage"] == [{"unit": "plan", "share": 1}]
    print_audit(audit)
    printed = capsys.readouterr().out
    assert "explained model's class" in printed and "by plan: basic" in printed


def test_one_picture_is_one_row_and_a_folders_rows_are_named(tmp_path):
    pictures, labels = squares(40, 4)
    model = tellwhy.fit(pictures, labels, **QUICK)
    Image.fromarray(pictures[0]).save(tmp_path / "first.png")
    (record,) = model.explain(tmp_path)
    assert record.pop("id") == "first.png"
    assert list(model.explain(pictures[0])) == list(model.explain(Image.fromarray(pictures[0]))) == [record]


def test_texts_come_as_lines_or_in_a_list(tmp_path):
    model, texts = tellwhy.fit(reviews(60), "mood", text="text", **QUICK), ["superb, a film", "", "the text was awful"]
    (tmp_path / "lines.txt").write_text("\r\n".join(texts))
    pd.DataFrame({"n": range(3), "text": texts}).to_csv(tmp_path / "table.txt", index=False)
    for name in "lines.txt", "table.txt":
        assert list(model.explain(tmp_path / name)) == list(model.explain(texts))
    with pytest.raises(InputError, match="in a list"):
        model.explain("a superb film")
