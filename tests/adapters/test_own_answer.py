"""The contract: for every family of model and every form of data, a record shows the model's own answer.

The only other outcome is a refusal that ``REFUSALS`` lists.
"""

import numpy as np
import pandas as pd
import pytest
from model_zoo import MODELS, fitted
from scipy import sparse

import tellwhy
from tellwhy import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
EXPLAINED = 7
REORDERED = "reordered, with an index and a spare column"


def as_frame(table):
    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(table).add_prefix("feature")


def text_as(dtype):
    def form(table, path):
        texts = [name for name in table if table[name].dtype.kind == "O"]
        return table.astype(dict.fromkeys(texts, dtype))

    return form


def file(suffix, write):
    def form(table, path):
        write(as_frame(table), path := path.with_suffix(suffix))
        return path

    return form


def as_a_spreadsheet_saves_it(frame, path):
    """A title, semicolons, decimal commas and capitals."""
    loud = frame.apply(lambda column: column.astype(str).str.upper() if column.dtype.kind == "O" else column)
    path.write_text(
        "Weather report\n" + loud.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False), "utf-8-sig"
    )


FRAME_FORMS = {
    REORDERED: lambda table, _: table.iloc[:, ::-1].assign(spare="x").set_axis(table.index[::-1] * 2),
    "objects": text_as(object),
    "strings": text_as("string"),
    "polars": lambda table, _: pytest.importorskip("polars").from_pandas(table),
    "records": lambda table, _: table.to_dict("records"),
}
NUMBER_FORMS = {
    "array": lambda table, _: np.asarray(table, np.float64),
    "lists": lambda table, _: np.asarray(table).tolist(),
    "sparse": lambda table, _: sparse.csr_matrix(np.asarray(table, np.float64)),
}
FILE_FORMS = {
    "csv": file(".csv", lambda frame, path: frame.to_csv(path, index=False)),
    "parquet": file(".parquet", lambda frame, path: frame.to_parquet(path)),
    "xlsx": file(".xlsx", lambda frame, path: frame.to_excel(path, index=False)),
    "spreadsheet csv": file(".csv", as_a_spreadsheet_saves_it),
}
FORMS = {"as fitted": lambda table, _: table} | FRAME_FORMS | NUMBER_FORMS | FILE_FORMS

REFUSALS = {
    # The model itself refuses these.
    ("in-place pipeline", "sparse"): "Cannot center sparse matrices",
    ("mixture", "sparse"): "dense data is required",
    ("xgboost linear booster", "sparse"): "did not contain feature names",
    ("function", "polars"): "The model failed on the background, row 0",
    ("function", "records"): "The model failed on the background, row 0",
    ("function", "strings"): "The model failed on the background, row 0",
    # These declare no columns, so nothing shows that a spare one is not theirs, or how theirs are spelt.
    **{(name, REORDERED): "has no column 'spare'" for name in ("function", "mlflow", "statsmodels formula")},
    ("mlflow", "spreadsheet csv"): "feature names should match",
}
"""By model and form, the words of the refusal."""


def forms_for(name):
    table = fitted(name).table
    if sparse.issparse(table):
        return ["as fitted"]
    numeric = not isinstance(table, pd.DataFrame) or all(dtype.kind in "if" for dtype in table.dtypes)
    return [
        "as fitted",
        *list(FRAME_FORMS) * isinstance(table, pd.DataFrame),
        *list(NUMBER_FORMS) * numeric,
        *FILE_FORMS,
    ]


def assert_own_answers(records, entry, prefix=""):
    count = len(records)
    shown = [record[f"{prefix}prediction"] for record in records]
    if entry.predictions.dtype.kind == "f" and entry.probabilities is None:
        assert shown == pytest.approx(entry.predictions[:count], rel=1e-5, abs=1e-5)
    else:
        assert shown == entry.predictions[:count].tolist()
    if entry.probabilities is not None and not prefix:
        probabilities = [list(record["probabilities"].values()) for record in records]
        np.testing.assert_allclose(probabilities, entry.probabilities[:count], atol=1e-5)


def explained(entry, form, folder):
    """With the fitted table as the background, one row alone, and then some in chunks. Then with both in this form."""
    options = entry.options | {"calls": 100, "keep": 1}
    rows = [FORMS[form](entry.table[:count], folder / f"first-{count}") for count in (1, EXPLAINED)]
    yield tellwhy.explain(rows[0], entry.model, background=entry.table, **options)
    if form == "spreadsheet csv" and isinstance(entry.table, pd.DataFrame) and "soil" in entry.table:
        background = entry.table  # A model that declares no categories has only this to show their case.
    else:
        background = FORMS[form](entry.table, folder / "background")
    explainer = tellwhy.Explainer(entry.model, background, **options)
    yield [record for chunk in explainer.explain_in_pieces(rows[1], rows=3) for record in chunk]


@pytest.mark.parametrize("name", MODELS)
def test_every_form_of_data_gives_the_models_own_answer(name, tmp_path, subtests):
    entry = fitted(name)
    for form in forms_for(name):
        with subtests.test(form):
            if refusal := REFUSALS.get((name, form)):
                with pytest.raises(InputError, match=refusal):
                    list(explained(entry, form, tmp_path))
                continue
            for records in explained(entry, form, tmp_path):
                assert_own_answers(records, entry)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_fit_gets_the_same_answers(name, tmp_path):
    entry = fitted(name)
    surrogate = tellwhy.fit(entry.table, entry.model, keep=1, epochs=1, method="realx", **entry.options)
    assert_own_answers(list(surrogate.explain(entry.table[:EXPLAINED], full=True)), entry, "model_")
    if isinstance(entry.table, pd.DataFrame):
        path = FORMS["csv"](entry.table[:1], tmp_path / "one")
        assert_own_answers(list(surrogate.explain(path, full=True)), entry, "model_")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_an_overview_gets_the_same_decisions(name):
    """With the model's own decisions as the labels, it is never wrong."""
    entry = fitted(name)
    of_values = entry.probabilities is None and entry.predictions.dtype.kind == "f"
    labels = None if of_values else entry.predictions
    found = tellwhy.overview(entry.table, entry.model, y=labels, calls=4000, **entry.options)
    assert sum(found["decisions"].values()) == found["tested_rows"]
    assert of_values or found["errors"] == 0
