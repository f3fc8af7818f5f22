import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from study.studies import METHODS, answer, material, readers, simulate

from tellwhy.core.errors import InputError
from tellwhy.study import results
from tellwhy.study.building import create

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def raw(folder):
    with (folder / "answers.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_simulated_answers_are_unblinded_and_match_scipy(tmp_path, said):
    study = create(material(count=30), tmp_path / "s", cases=30, repeats=4)
    noise = np.random.default_rng(0).normal(size=(30, 2, 3))
    given = np.clip(np.round(noise + np.array([1.5, 2, 2.5])), 1, 3).astype(int)
    simulate(study, lambda reader, row, methods: answer(given[row - 100, reader, methods].tolist()))
    found = results(study, tmp_path / "out")

    ranks = stats.rankdata(given, axis=-1)
    means = ranks.mean(axis=1)
    assert found == json.loads((tmp_path / "out" / "results.json").read_text())
    assert found["finished"] and not any("unfinished" in message for message in said)
    assert "nfinished" not in (tmp_path / "out" / "report.html").read_text()
    for at, name in enumerate(METHODS):
        expected = {"value": means[:, at].mean(), "standard_error": stats.sem(means[:, at]), "cases": 30}
        assert found["methods"][name]["rank"] == pytest.approx(expected)
        assert found["readers"]["reader-2"]["ranks"][name]["value"] == pytest.approx(ranks[:, 1, at].mean())
        assert found["classes"]["label-1"][name]["value"] == pytest.approx(means[1::2, at].mean())
    assert (found["friedman"]["statistic"], found["friedman"]["p"]) == pytest.approx(stats.friedmanchisquare(*means.T))
    for pair in found["pairs"]:
        first, second = (means[:, METHODS.index(pair[side])] for side in ("first", "second"))
        assert (pair["statistic"], pair["p"]) == pytest.approx(stats.wilcoxon(first, second))
    least = min(found["pairs"], key=lambda pair: pair["p"])
    assert least["p_holm"] == pytest.approx(3 * least["p"])
    taus = [stats.kendalltau(*case).statistic for case in given]
    assert found["agreement"]["tau"]["value"] == pytest.approx(np.nanmean(taus))
    assert found["readers"]["reader-1"]["repeats"]["value"] == pytest.approx(1)

    lines = raw(tmp_path / "out")
    assert len(lines) == 2 * 34 * 3
    for line in lines:
        at = int(line["row"]) - 100, int(line["reader"][-1]) - 1, METHODS.index(line["method"])
        assert (int(line["given"]), float(line["rank"]), line["id"]) == (given[at], ranks[at], f"patient-{line['row']}")


def test_an_unfinished_study_is_marked_and_every_case_weighs_the_same(tmp_path, said):
    study = create(material(count=3), tmp_path / "s", cases=3, readers=3)
    empty = results(study, tmp_path / "out")
    assert empty["methods"][METHODS[0]]["rank"] == {"value": None, "standard_error": None, "cases": 0}
    assert (empty["friedman"], empty["pairs"], raw(tmp_path / "out")) == (None, [], [])

    def choose(reader, row, methods):
        if (reader, row) == (0, 101):
            return answer(None, none_adequate=True)
        return answer([method + 1 for method in methods]) if row == 100 and reader < 2 else None

    simulate(study, choose)
    found = results(study, tmp_path / "out")
    assert (found["finished"], found["cases_read"], found["readers"]["reader-1"]["none_adequate"]) == (False, 2, 1)
    assert [found["methods"][name]["rank"]["value"] for name in METHODS] == [1.5, 2, 2.5]
    assert "unfinished: 3 of 9" in said[-1] and "Unfinished" in (tmp_path / "out" / "report.html").read_text()


def test_the_last_answer_counts_and_cells_are_not_formulas(tmp_path):
    study = create(replace(material(), classes=["=1+1"] * 60), tmp_path / "s", cases=1, readers=["@a"])
    client, (link,) = readers(study)
    for revision, ranks in enumerate([[1, 2, 3], [2, 2, 2], [3, 1, 1]]):
        client.put(f"{link}cases/1", json=answer(ranks, revision))
    assert results(study, tmp_path / "out")["agreement"] is None
    lines = raw(tmp_path / "out")
    assert [(line["place"], line["rank"]) for line in lines] == [("A", "3.0"), ("B", "1.5"), ("C", "1.5")]
    assert [lines[0][column] for column in ("reader", "class", "seconds", "revision")] == ["'@a", "'=1+1", "4.5", "3"]


def test_audits_stand_beside_ranks(tmp_path, said):
    study = create(material(), tmp_path / "s", cases=2)
    figure = {"value": 0.777, "low": 0.7, "high": 0.85}
    explanation = {"evaluated": {"auroc": figure}, "mask_leak": None, "verdicts": {"sufficiency": "inconclusive"}}
    for file, name in ("audit.json", METHODS[1]), ("other.json", "stranger"):
        (tmp_path / file).write_text(json.dumps({"format": 1, "explanations": {name: explanation}}))
    found = results(study, tmp_path / "out", audit=[tmp_path, tmp_path / "other.json"])
    assert found["methods"][METHODS[1]]["audit"]["evaluated"]["auroc"] == figure
    assert found["methods"][METHODS[0]]["audit"] is None and any("other.json is not shown" in line for line in said)
    rows = (tmp_path / "out" / "report.html").read_text().split("<tr>")
    (row,) = (row for row in rows if "0.777" in row)
    assert METHODS[1] in row and "inconclusive" in row
    for audits, words in ([tmp_path] * 2, "earlier audit"), ([study], "not an audit"), (tmp_path / "no", "Cannot read"):
        with pytest.raises(InputError, match=words):
            results(study, tmp_path / "out", audit=audits)


def test_results_never_replace_the_study(tmp_path):
    study = create(material(), tmp_path / "answers.csv", cases=2)
    for out, words in (tmp_path, "also an input"), (study, "not a folder"):
        with pytest.raises(InputError, match=words):
            results(study, out)


def test_a_stored_study_of_format_1_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.study")) as db:
        db.executescript((Path(__file__).parent / "format_1.sql").read_text())
    client, (_, link) = readers(tmp_path / "old.study")
    case = client.get(f"{link}cases/2").json
    assert [case["text"][start:end] for ((start, end),) in case["candidates"]] == ["The", "warm"]
    assert client.put(f"{link}cases/2", json=answer([2, 1])).json["answered"] == [1, 2]
    found = results(tmp_path / "old.study", tmp_path / "out")
    assert found["finished"] and found["methods"]["adjective"]["rank"]["value"] == (1.25 + 1) / 2
