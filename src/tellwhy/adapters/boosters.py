"""XGBoost, LightGBM and CatBoost, as scikit-learn estimators or as boosters."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from tellwhy.adapters.estimators import Estimator, steps_of, unwrapped
from tellwhy.adapters.outputs import Form
from tellwhy.options import TeacherOptions

_XGBOOST_FORMS: dict[str, Form | None] = {
    "binary:logistic": "probabilities",
    "multi:softprob": "probabilities",
    "binary:logitraw": "logits",
    "binary:hinge": "labels",
    "multi:softmax": "labels",
    "reg:logistic": None,
}
_LIGHTGBM_FORMS: dict[str, Form | None] = {"custom": None, "none": None}
_LIGHTGBM_FORMS |= dict.fromkeys(("binary", "multiclass", "multiclassova", "cross_entropy"), "probabilities")
"""By objective. The others give values."""


class Booster(Estimator):
    """The model may be the booster itself, or a search, a calibrator or the like that passes its input on to one."""

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        self.inner = first_to_read(model)

    def needs_categorical(self) -> bool:
        return True


def first_to_read(model: Any) -> Any:
    """The estimator that is given the table as it is."""
    return steps_of(unwrapped(model))[0]


class XGBoost(Booster):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        self.booster = self.inner.get_booster() if hasattr(self.inner, "get_booster") else self.inner
        learner = json.loads(self.booster.save_config())["learner"]
        objective, self._is_linear = learner["objective"]["name"], learner["gradient_booster"]["name"] == "gblinear"
        if self.booster is model:
            self.columns, self.form = model.feature_names, _XGBOOST_FORMS.get(objective, "values")
        elif self.inner is model and objective == "binary:logitraw" and self.classes:
            self.form = "logits"  # Its predict_proba gives the margin, and not a probability.

    def categories(self, names: list[str], texts: set[int]) -> dict[int, list[Any]]:
        """Older versions keep none, and trust the codes. So does a model that was fitted on codes."""
        if not hasattr(self.booster, "get_categories") or "c" not in (self.booster.feature_types or ()):
            return {}
        kept = self.booster.get_categories(export_to_arrow=True)
        return (
            {}
            if kept.empty()
            else {at: some.to_pylist() for at, (_, some) in enumerate(kept.to_arrow()) if some is not None}
        )

    def call(self, batch: Any) -> Any:
        if self.booster is not self.model:
            return self.model.predict(batch, output_margin=True) if self.form == "logits" else super().call(batch)
        if self._is_linear:
            return self.booster.predict(sys.modules["xgboost"].DMatrix(batch))
        return self.booster.inplace_predict(batch)

    def decider(self, *, own_rows: bool) -> Callable[[Any], Any] | None:
        if self.booster is self.model:
            return None
        return self.model.predict if self.form == "logits" else super().decider(own_rows=own_rows)


class LightGBM(Booster):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        self.booster = self.inner if hasattr(self.inner, "model_to_string") else self.inner.booster_
        names = self.booster.feature_name()
        self.columns = None if names[0] == "Column_0" else names
        self._header = self.booster.dump_model(num_iteration=1)
        if self.booster is model:
            self.form = _LIGHTGBM_FORMS.get(self._header.get("objective", "custom").split()[0], "values")
            if self._header["num_class"] > 1:
                self.classes = list(range(self._header["num_class"]))

    def takes_array(self, labels: pd.Index) -> bool:
        return self.columns is None and not self.booster.pandas_categorical

    def categories(self, names: list[str], texts: set[int]) -> dict[int, list[Any]]:
        """It lists the categories of each pandas column that had them, without saying which columns those were."""
        known, params = self.booster.pandas_categorical or [], self.booster.params
        declared = params.get("categorical_column") or params.get("categorical_feature") or ()
        for positions in {*declared}, {*declared, *texts}, texts:
            if len(positions) == len(known):
                return dict(zip(sorted(positions), known, strict=True))
        return {}

    def decider(self, *, own_rows: bool) -> Callable[[Any], Any] | None:
        return None if self.booster is self.model else super().decider(own_rows=own_rows)


class CatBoost(Estimator):
    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        super().__init__(model, options, device)
        names = model.feature_names_
        self.columns = None if not names or names == list(map(str, range(len(names)))) else names
        loss = str(model.get_all_params().get("loss_function"))
        if loss.startswith(("Logloss", "CrossEntropy", "MultiClass", "MultiLogloss", "MultiCrossEntropy")):
            self.task, self.form = "classification", "probabilities"
            self.classes = [0, 1] if loss.startswith(("MultiLog", "MultiCross")) else self.classes or [0, 1]
        else:
            self.task, self.form = "regression", "values"

    def takes_array(self, labels: pd.Index) -> bool:
        return False

    def call(self, batch: Any) -> Any:
        return self.model.predict(batch, **({} if self.form == "values" else {"prediction_type": "Probability"}))

    def decider(self, *, own_rows: bool) -> Callable[[Any], Any] | None:
        if self.form == "values":
            return None
        moved = (
            hasattr(self.model, "get_probability_threshold")
            and len(self.classes or ()) == 2
            and self.model.get_probability_threshold() != 0.5
        )
        return (
            partial(self.model.predict, prediction_type="Class") if moved or own_rows or self.options.output else None
        )
