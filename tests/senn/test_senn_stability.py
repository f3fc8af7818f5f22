"""The local Lipschitz estimate, on functions whose constant is known."""

import numpy as np
import pandas as pd
import pytest
import torch

from tellwhy import InputError
from tellwhy.audits.lipschitz import by_ascent, by_neighbours, by_random_search
from tellwhy.audits.stability import stability

MATRIX = torch.tensor([[3.0, 1, 0], [0, 1, 0], [1, 0, 0.5]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("free", [[True, True, True], [False, True, True]])
def test_both_searches_approach_the_largest_singular_value_from_below(free):
    x, movable = torch.randn(20, 3), torch.tensor(free).expand(20, 3)
    truth = torch.linalg.matrix_norm(MATRIX[:, free], 2)
    ascent = by_ascent(lambda points: (points @ MATRIX.T, points), x, movable, 0.1)
    trial = by_random_search(lambda points: ((points - x) @ MATRIX.T).norm(dim=1), x, movable, 0.1, 40)
    for found in ascent, trial:
        assert found.max() <= truth * 1.001
        assert found.min() > 0.9 * truth


def test_the_searches_stay_within_the_radius():
    x, seen = torch.zeros(5, 4), []

    def look(points):
        seen.append(points.detach())
        return points**3, points

    by_ascent(look, x, x == 0, 0.3)
    by_random_search(lambda points: look(points)[0].norm(dim=1), x, x == 0, 0.3, 10)
    assert torch.cat(seen).square().mean(1).sqrt().max().item() == pytest.approx(0.3)


def test_a_row_that_cannot_move_is_undefined_and_not_stable():
    x, movable = torch.ones(2, 2), torch.tensor([[True, True], [False, False]])
    assert by_ascent(lambda points: (2 * points, points), x, movable, 0.1).isnan().tolist() == [False, True]
    assert by_random_search(lambda points: (points - x).norm(dim=1), x, movable, 0.1, 4).isnan().tolist() == [
        False,
        True,
    ]
    assert by_ascent(lambda points: (points, 0 * points), x, movable, 0.1).isnan().all()


def test_neighbours_skip_copies_and_zero_distances():
    places = torch.tensor([[0.0]] * 12 + [[1.0], [3.0]])
    assert by_neighbours(places**2, places, places).tolist() == [3.0] * 12 + [4.0, 4.0]
    assert by_neighbours(places, places * 0, places).isnan().all()
    assert by_neighbours(places[:3], places[:3], places[:3]).isnan().all()


def table():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=60), "b": rng.integers(0, 900, 60), "code": rng.integers(0, 3, 60)}
    return pd.DataFrame(columns | {"name": rng.choice(["x", "y"], 60)}, index=np.arange(60)[::-1])


def test_a_function_gets_its_own_form_of_data_with_only_the_numbers_moved():
    frame, seen = table(), []
    frame.iloc[0, 0] = np.nan

    def explainer(rows):
        seen.append(rows)
        return (5 * rows[["a", "b"]] / frame[["a", "b"]].std()).fillna(0)

    found = stability(frame, explainer, tries=3)
    assert found["mean"]["value"] == pytest.approx(5)
    assert (found["rows"], found["search"], len(seen)) == (60, "trial", 4)
    assert seen[-1][["code", "name"]].equals(frame[["code", "name"]])
    assert np.isnan(seen[-1].iloc[0, 0])
    assert stability(frame, lambda rows: rows[["b"]], columns=["a"], tries=3)["highest"] == 0


def test_the_relative_figure_ignores_the_unit_and_a_seed_repeats():
    images = np.random.default_rng(0).integers(0, 255, (10, 4, 4), np.uint8)
    small, large = (stability(images, lambda x, k=k: torch.tensor(k * x**2), tries=5) for k in (1, 100))
    assert large["mean"]["value"] == pytest.approx(100 * small["mean"]["value"], rel=1e-3)
    assert large["relative"]["value"] == pytest.approx(small["relative"]["value"], rel=1e-3)


def test_a_jump_is_less_stable_than_a_slope():
    x = np.random.default_rng(0).normal(size=(200, 2))
    assert stability(x, np.sign)["highest"] > 10 * stability(x, np.tanh)["highest"]


def test_texts_are_compared_with_their_neighbours():
    found = stability(["a b", "a c", "d"], lambda texts: [dict.fromkeys(text.split(), 2.0) for text in texts])
    assert (found["search"], found["mean"]["value"]) == ("neighbours", pytest.approx(2))


@pytest.mark.parametrize(
    ("data", "explainer", "options", "message"),
    [
        ("file.csv", np.abs, {}, "takes a DataFrame"),
        (np.arange(5), np.abs, {}, "two or more axes"),
        (table(), "shap", {}, "function of rows"),
        (table(), lambda rows: rows, {}, "must return numbers"),
        (table(), lambda rows: np.ones((3, 2)), {}, "each of the 60 rows"),
        (table(), lambda rows: np.full(len(rows), np.nan), {}, "finite"),
        (table(), np.abs, {"columns": ["name"]}, "'name'"),
        (table(), np.abs, {"radius": 0}, "radius"),
        (table(), np.abs, {"of": "relevance"}, "only to a tellwhy model"),
    ],
)
def test_bad_input_is_named(data, explainer, options, message):
    with pytest.raises(InputError, match=message):
        stability(data, explainer, **options)
