import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from study.studies import METHODS, UNITS, Pictures, material, query

import tellwhy
from tellwhy.core.errors import InputError
from tellwhy.study import design
from tellwhy.study.building import create

quick = settings(derandomize=True, deadline=None, max_examples=60)


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=1), st.integers(1, 30))
def test_a_group_gives_at_most_one_case_and_none_is_wasted(rows, count):
    classes, groups = np.array(rows).T
    drawn = design.draw_cases(classes, groups, count, np.random.default_rng(0))
    assert len(drawn) == len(set(groups[drawn])) == min(count, len(set(groups)))


def test_rare_classes_get_their_share():
    classes = np.repeat(["common", "rare", "rarest"], [1000, 30, 2])
    drawn = design.draw_cases(classes, np.arange(len(classes)), 20, np.random.default_rng(0))
    assert Counter(classes[drawn]) == {"common": 9, "rare": 9, "rarest": 2}


@quick
@given(st.integers(1, 60), st.integers(2, 9), st.floats(0, 1), st.integers(0, 99))
def test_places_are_balanced_and_repeats_come_later_in_new_places(cases, methods, share, seed):
    repeats = int(share * cases)
    trials = design.schedule(cases, methods, repeats, np.random.default_rng(seed))
    first = {trial.case: at for at, trial in enumerate(trials) if not trial.repeat}
    assert sorted(first) == list(range(cases)) and len(trials) == cases + repeats
    assert all(sorted(trial.methods) == list(range(methods)) for trial in trials)
    layouts = np.array([trials[at].methods for at in first.values()])
    assert np.ptp([np.bincount(place, minlength=methods) for place in layouts.T]) <= 1
    for at, trial in enumerate(trials):
        if trial.repeat:
            assert at - first[trial.case] > (cases // 3 if repeats <= cases // 2 else 0)
            assert np.not_equal(trial.methods, trials[first[trial.case]].methods).all()


def test_neither_the_last_page_nor_a_neighbour_tells_a_method():
    layouts = np.array([trial.methods for trial in design.schedule(2000, 4, 0, np.random.default_rng(0))])
    for known, unknown in (layouts[:-1, 0], layouts[1:, 0]), (layouts[:, 0], layouts[:, 1]):
        assert np.bincount(unknown[known == 0]).max() < 0.42 * (known == 0).sum()


def test_the_seed_fixes_all_but_the_links_and_readers_differ(tmp_path):
    one, same, other = (create(material(), tmp_path / str(at), seed=seed) for at, seed in enumerate([0, 0, 1]))
    for table in "cases", "trials":
        sql = f"SELECT * FROM {table}"
        assert query(one, sql) == query(same, sql) != query(other, sql)
    assert len({row for study in (one, same) for row in query(study, "SELECT secret FROM readers")}) == 4
    orders = [query(one, f"SELECT number FROM trials WHERE reader = {reader} ORDER BY page") for reader in (0, 1)]
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])


def test_the_control_is_random_and_as_large_as_the_methods(tmp_path, said):
    study = create(material(), tmp_path / "s", control=True)
    controls = [tuple(json.loads(marks)[-1]) for (marks,) in query(study, "SELECT marks FROM cases")]
    assert {len(marks) for marks in controls} == {4} and len(set(controls)) > 40
    assert not any("readers could" in message for message in said)
    assert "embeds your data" in said[-1] and "burned into an image" in said[-1]


def test_whatever_would_unblind_is_warned_of(tmp_path, said):
    plain = material()
    masks = plain.masks | {"greedy": np.ones((60, UNITS), dtype=bool)}
    create(replace(plain, masks=masks), tmp_path / "s", question="Is Greedy any good?")
    for words in "'greedy' keeps 100.0%", "'greedy' keeps the same units", "names the method 'greedy'":
        assert any(words in message for message in said)


def test_padding_empty_rows_and_too_few_groups(tmp_path, said):
    short = replace(material("text"), units=np.tile([0, 5], 30), groups=np.arange(60) // 10)
    study = create(short, tmp_path / "s", control=True)
    assert query(study, "SELECT count(*), min(row % 2) FROM cases") == [(6, 1)]
    assert query(study, "SELECT DISTINCT round(kept, 9) FROM methods") == [(0.2,)]
    assert any("30 left out" in message for message in said) and any("6 cases, not 50" in message for message in said)


@pytest.mark.parametrize("name", ["s", "s-journal"])
def test_an_existing_study_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("answers")
    with pytest.raises(InputError, match="may hold readers' answers"):
        create(material(), tmp_path / "s")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["answers"]


def test_nor_is_one_that_appears_meanwhile_and_a_failure_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Pictures, "original", lambda *_: (tmp_path / "s").write_text("answers") and Image.new("L", (4, 4))
    )
    with pytest.raises(InputError, match="may hold readers' answers"):
        create(material("image"), tmp_path / "s")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["answers"]


@pytest.mark.parametrize(
    ("methods", "options", "words"),
    [
        (METHODS[:1], {}, "from 2 to 9"),
        (("a", "random control"), {"control": True}, "name of the control"),
        (METHODS, {"cases": 0}, "at least one case"),
        (METHODS, {"readers": 0}, "at least one reader"),
        (METHODS, {"readers": ["a", "a "]}, "repeated"),
        (METHODS, {"repeats": 51}, "from 0 to 50"),
        (METHODS, {"question": " "}, "blank"),
        (METHODS, {"seed": -1}, "--seed"),
    ],
)
def test_bad_settings_are_refused(tmp_path, methods, options, words):
    with pytest.raises(InputError, match=words):
        create(material(methods=methods), tmp_path / "s", **options)
    assert not list(tmp_path.iterdir())


def test_a_study_opens_by_its_path_where_that_has_no_address_that_sqlite_takes(tmp_path, monkeypatch):
    study = create(material(), tmp_path / "50% #1?.study", cases=2)
    monkeypatch.setattr(type(study), "as_uri", lambda path: f"file://server/share/{path.name}")
    assert tellwhy.study.results(study, tmp_path / "out", audit=[])["cases"] == 2
