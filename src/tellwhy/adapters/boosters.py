"""XGBoost, LightGBM and CatBoost, as scikit-learn estimators or as boosters."""

import json
from typing import Any

import pandas as pd

from tellwhy.adapters.answers import Form
from tellwhy.adapters.estimators import Estimator
from tellwhy.options import TeacherOptions

_XGBOOST_FORMS: dict[str, Form | None] = {
    "binary:logistic": "probabilities",
    "multi:softprob": "probabilities",
    "binary:logitraw": "logits",
    "binary:hinge": "labels",
    "multi:softmax": "labels",
    "reg:logistic": None,
}
"""By objective. The others give values."""
_LIGHTGBM_CHANCES = ("binary", "multiclass", "softmax", "cross_entropy", "xentropy")


def _as_categories(table: Any, places: list[int]) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table
    return table.astype({name: "category" for at, name in enumerate(table.columns) if at in places})


class XGBoost(Estimator):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        self.booster = model.get_booster() if hasattr(model, "get_booster") else model
        if self.booster is model:
            objective = json.loads(model.save_config())["learner"]["objective"]["name"]
            self.columns, self.form = model.feature_names, _XGBOOST_FORMS.get(objective, "values")

    def in_its_form(self, table: Any) -> Any:
        """It reads text only as categories. Old versions trust the codes, which a new column would not share."""
        kinds = self.booster.feature_types or () if hasattr(self.booster, "get_categories") else ()
        return _as_categories(super().in_its_form(table), [at for at, kind in enumerate(kinds) if kind == "c"])

    def call(self, batch: Any) -> Any:
        return self.booster.inplace_predict(batch) if self.booster is self.model else super().call(batch)


class LightGBM(Estimator):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        self.booster = model if hasattr(model, "model_to_string") else model.booster_
        names = self.booster.feature_name()
        self.columns = None if names[0] == "Column_0" else names
        if self.booster is model:
            objective = str(model.params.get("objective", "regression"))
            self.form = (
                "probabilities"
                if objective in _LIGHTGBM_CHANCES
                else None
                if objective in ("custom", "none", "multiclassova")
                else "values"
            )

    def spelling(self, column: str) -> str:
        return column.replace(" ", "_")

    def in_its_form(self, table: Any) -> Any:
        """It wants pandas categories in the columns that had them."""
        table, known = super().in_its_form(table), self.booster.pandas_categorical
        if not known or not isinstance(table, pd.DataFrame):
            return table
        places = [at for at, dtype in enumerate(table.dtypes) if dtype.kind == "O"]
        declared = self.booster.params.get("categorical_column") or self.booster.params.get("categorical_feature")
        return _as_categories(table, places if len(places) == len(known) else [*places, *(declared or ())])


class CatBoost(Estimator):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        names = model.feature_names_
        self.columns = None if not names or names == list(map(str, range(len(names)))) else names

    def decide(self, batch: Any) -> Any:
        moved = len(self.classes or ()) == 2 and self.model.get_probability_threshold() != 0.5
        return super().decide(batch) if moved else None
