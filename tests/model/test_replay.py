"""Stepwise's promise, from the raw input on, with any weights."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import customers, squares

import tellwhy

seeded = settings(derandomize=True, deadline=None, max_examples=12)


def scramble(model, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.explainer.parameters():
        parameter.data = 0.2 * torch.randn(parameter.shape, generator=generator).to(parameter.device)
    model.explainer.tuning.pop("fixed", None)


def with_hidden_cells_replaced(model, seed):
    frame, other = customers(30, seed), customers(30, seed + 1).assign(spend=1e9 * (-1) ** seed)
    other.loc[::2, ["spend", "plan"]] = [np.nan, "never seen"]
    before = list(model.explain(frame))
    for row, record in enumerate(before):
        hidden = list(set(frame.columns) - {entry["unit"] for entry in record["evidence"]})
        frame.loc[row, hidden] = other.loc[row, hidden]
    return before, list(model.explain(frame))


@pytest.fixture(scope="module")
def table_model():
    return tellwhy.fit(customers(100), target="churn", keep=3, epochs=1)


@pytest.fixture(scope="module")
def image_model():
    return tellwhy.fit(*squares(40), grid=4, size=16, keep=6, epochs=1)


@seeded
@given(seed=st.integers(0, 1000))
def test_no_hidden_cell_matters(table_model, seed):
    scramble(table_model, seed)
    before, after = with_hidden_cells_replaced(table_model, seed)
    assert before == after


def test_a_selector_that_sees_everything_does_not_replay():
    model = tellwhy.fit(customers(100), target="churn", method="realx", keep=3, epochs=1)
    scramble(model, 0)
    before, after = with_hidden_cells_replaced(model, 0)
    assert before != after


@seeded
@given(seed=st.integers(0, 1000), height=st.integers(5, 70), width=st.integers(5, 70))
def test_no_hidden_pixel_matters_at_any_size(image_model, seed, height, width):
    scramble(image_model, seed)
    pictures, others = np.random.default_rng(seed).integers(0, 256, (2, 4, height, width), dtype=np.uint8)
    before = list(image_model.explain(pictures))
    for row, record in enumerate(before):
        for x, y, w, h in (entry["box"] for entry in record["evidence"]):
            others[row, y : y + h, x : x + w] = pictures[row, y : y + h, x : x + w]
    assert (others != pictures).any()
    assert list(image_model.explain(others)) == before
