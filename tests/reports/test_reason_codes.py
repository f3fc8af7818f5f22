"""Reason codes, files that are alike from batch to batch, and SHAP's own plots."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from lending import BACKGROUND, NEW, explained, risk, score
from pyarrow import parquet
from samples import beats, reviews

import tellwhy
from tellwhy.cli.commands import main


def reasons(codes, row):
    return codes.filter(like="reason_code_").iloc[row].dropna().tolist()


def test_reasons_are_the_strongest_adverse_columns_and_never_a_favourable_one():
    result = explained()
    codes, pushes = result.reason_codes(6), result.attributions()
    pushes = pushes.T.groupby(lambda name: "plan" if name.startswith("plan_") else name).sum().T
    assert codes.index.equals(NEW.index) and codes.shape[1] == 1 + 3 * 6
    assert codes["adverse"].tolist() == [record["prediction"] == "bad" for record in result]
    assert 0 < codes["adverse"].sum() < len(codes)
    for row, (_, push) in enumerate(pushes.iterrows()):
        expected = push[push > 1e-3 * push.abs().max()].sort_values(ascending=False)
        assert reasons(codes, row) == expected.index.tolist()
        assert codes.filter(like="effect").iloc[row].dropna().tolist() == pytest.approx(expected.tolist())
        assert set(reasons(result.reason_codes(6, adverse="good"), row)).isdisjoint(expected.index)
    assert tellwhy.explain(NEW[:1], risk, background=BACKGROUND).reason_codes(6).dtypes.equals(codes.dtypes)


def test_a_group_counts_by_its_sum_and_takes_the_users_wording():
    row = NEW[:1].assign(late=2, income=200.0, plan_basic=1, plan_gold=0, plan_plus=0)
    result = tellwhy.explain(row, risk, background=BACKGROUND, display_names={"late": "Late payments"})
    assert result.reason_codes(1).iloc[0, 1:3].tolist() in (["Late payments", "late"], ["plan", "plan"])
    grouped = result.reason_codes(reason_groups={"Money": ["late", "income"]}, reason_wording={"plan": "Your plan"})
    assert "Money" not in reasons(grouped, 0) and "late" not in reasons(grouped, 0)
    assert grouped["reason_1"].iloc[0] == "Your plan"
    assert reasons(result.reason_codes(1, reason_groups={"All": ["plan_gold", "late"]}), 0) == ["All"]


def test_below_a_score_threshold_is_adverse_unless_the_user_says_otherwise():
    rows = NEW[:1].assign(late=4, income=90.0)
    result = tellwhy.explain(rows, score, background=BACKGROUND, threshold=655)
    low, high = result.reason_codes(), result.reason_codes(adverse="high")
    assert (reasons(low, 0), reasons(high, 0)) == (["late"], ["income"])
    assert low["adverse"].tolist() == [True] and high["adverse"].tolist() == [False]
    with pytest.raises(tellwhy.InputError, match="--adverse low"):
        tellwhy.explain(rows, score, background=BACKGROUND).reason_codes()


def test_an_unclear_adverse_class_is_refused():
    def two(rows):
        return pd.DataFrame({"bad": risk(rows), "good": 1 - risk(rows)})

    def three(rows):
        return pd.DataFrame({"bad": risk(rows), "fair": 0.7 * (1 - risk(rows)), "good": 0.3 * (1 - risk(rows))})

    for model in two, three:
        result = tellwhy.explain(NEW[:8], model, background=BACKGROUND, calls=1000)
        with pytest.raises(tellwhy.InputError, match="--positive"):
            result.reason_codes()
        codes = result.reason_codes(adverse="bad")
        assert codes["adverse"].any() and codes["reason_1"][codes["adverse"]].notna().all()
    assert codes["reason_1"][~codes["adverse"]].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "--reason-codes is 0"),
        ({"adverse": "worse"}, "classes are"),
        ({"reason_groups": {"A": ["lat"]}}, "Did you mean 'late'"),
        ({"reason_groups": {"A": "plan_gold", "B": "plan_plus"}}, "'plan' in both"),
        ({"reason_groups": {"income": ["late"]}}, "Rename the group"),
        ({"reason_groups": ["late"]}, "NAME=COLUMN"),
        ({"reason_wording": {"plan_gold": "Gold"}}, "whose reason is 'plan'"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(tellwhy.InputError, match=message):
        explained().reason_codes(**options)


def test_the_command_writes_reason_codes_and_users_text_stays_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    BACKGROUND.to_csv("background.csv", index=False)
    NEW[:4].assign(late=5).to_csv("new.csv", index=False)
    command = ["explain", "new.csv", "--teacher", "lending:risk", "--background", "background.csv", "--reason-codes"]
    command += ["2", "--reason-groups", "History=late,unused", "--reason-wording", "History==1+1, late", "--out"]
    assert [main([*command, name]) for name in ("a.csv", "a.jsonl", "a.npz", "a.pdf")] == [0, 0, 0, 2]
    table, record = pd.read_csv("a.csv"), json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])
    assert set(table["reason_1"]) == {"'=1+1, late"} and "reason_2" in table and "reason_3" not in table
    assert record["reason_codes"][0]["code"] == table["reason_code_1"][0] == np.load("a.npz")["reason_code"][0, 0]
    assert "Meets the 95% goal" in capsys.readouterr().err


def test_every_batch_has_the_same_columns_and_types_and_says_how_it_was_made(tmp_path):
    batches = NEW[:12], NEW[:1].assign(late=0, income=300.0), NEW[5:7].assign(late=9, unused=np.nan)
    schemas, headers = [], []
    for rows in batches:
        result = tellwhy.explain(rows, risk, background=BACKGROUND, threshold=0.3, seed=7, change=True, calls=2000)
        for name in "a.parquet", "a.csv", "a.npz", "a.html":
            result.save(tmp_path / name, reason_codes=5)
        schemas.append(parquet.read_schema(tmp_path / "a.parquet"))
        headers.append(list(pd.read_csv(tmp_path / "a.csv")))
    assert schemas[0] == schemas[1] == schemas[2] and "null" not in map(str, schemas[0].types)
    assert headers[0] == headers[1] == headers[2] == schemas[0].names
    made, frame, arrays = result[0]["settings"], pd.read_parquet(tmp_path / "a.parquet"), np.load(tmp_path / "a.npz")
    assert frame["index"].tolist() == arrays["index"].tolist() == rows.index.tolist()
    expected = [0.3, made["background"]["digest"], 7, made["version"]]
    assert frame.loc[0, ["threshold", "background_digest", "seed", "version"]].tolist() == expected
    assert json.loads(arrays["settings"].item()) == made
    assert arrays["attributions"][0].tolist() == list(result[0]["attributions"].values())
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "seed 7, a threshold of 0.3" in page and made["background"]["digest"] in page


def test_texts_and_signals_have_the_same_columns_with_little_evidence_as_with_much(tmp_path):
    def schema(*arguments, **options):
        tellwhy.explain(*arguments, **options).save(tmp_path / "a.parquet")
        return parquet.read_schema(tmp_path / "a.parquet")

    def praises(texts):
        return ["superb" in text and "film" in text for text in texts]

    texts = reviews(20).text.tolist()
    assert schema([""], praises, background=texts) == schema(["a superb film"], praises, background=texts)
    x, options = beats(40)[0], {"kind": "signal", "window": 10}
    quiet, spiked = (schema(x[[at]], lambda some: some.max((1, 2)) > 5, background=x[::2], **options) for at in (0, 1))
    assert quiet == spiked


def test_the_summary_has_every_column_by_its_attributions():
    summary, pushes = explained().summary(), explained().attributions()
    assert set(summary.index) == {"late", "income", "sex", "plan", "contract", "unused"}
    assert summary["importance"]["late"] == pytest.approx(pushes["late"].abs().mean())
    assert summary["importance"].is_monotonic_decreasing and "or more" in summary["raised_by"]["late"]


def test_shaps_own_plots_take_it():
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    values, chances = explained().to_shap(), risk(NEW)
    assert values.base_values + values.values.sum(1) == pytest.approx(np.log(chances / (1 - chances)))
    assert np.ptp(values.base_values) == 0 and set(values[:, "plan"].data) == {"basic", "gold", "plus"}
    shap.plots.waterfall(values[0], show=False)
    shap.plots.beeswarm(values, show=False)
    shap.plots.bar(values, show=False)
    for column in "income", "sex", "plan":
        shap.plots.scatter(values[:, column], color=values, show=False)
    pyplot.close("all")


def test_without_shap_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(tellwhy.InputError, match="pip install shap"):
        explained().to_shap()
