"""Models of every family that tellwhy reads, each fitted on a small table, with its owner's own way to call it."""

import os
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import calibration, cluster, compose, ensemble, linear_model, model_selection, multiclass, multioutput
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

ROWS = 120
RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(
    {
        "rain today": RNG.normal(size=ROWS).round(3),
        "wind": RNG.normal(50, 10, ROWS).round(1),
        "storms": RNG.choice([0, 0, 1, 2, 5], ROWS),
    }
)
MIXED = NUMBERS.assign(
    soil=RNG.choice(["clay", "Sand", "peat bog"], ROWS),
    children=RNG.choice(["0", "1", "2", "3+"], ROWS),
    shop=RNG.choice(["101", "102", "205"], ROWS),
    flooded=RNG.random(ROWS) < 0.4,
    wind=NUMBERS["wind"].mask(RNG.random(ROWS) < 0.1),
)
TEXTS = ["soil", "children", "shop"]
CATEGORIES = MIXED.astype({name: pd.CategoricalDtype(sorted(set(MIXED[name]), reverse=True)) for name in TEXTS})
VALUE = (
    NUMBERS["rain today"]
    + NUMBERS["storms"] / 3
    + 2 * (MIXED["soil"] == "Sand")
    + (MIXED["children"] == "0")
    - 2 * (MIXED["shop"] == "102")
    + MIXED["flooded"]
).to_numpy()
TWO = np.where(np.median(VALUE) < VALUE, "bad", "good")
BINARY = (TWO == "bad").astype(int)
THREE = np.digitize(VALUE, np.quantile(VALUE, [1 / 3, 2 / 3]))
TARGETS = np.c_[BINARY, NUMBERS["wind"] > 50]


class Entry(NamedTuple):
    model: object
    table: object
    """What it was fitted on."""
    predictions: np.ndarray
    """Its own, for that table."""
    probabilities: np.ndarray | None = None
    options: dict = {}


def estimator(model, table, y=None):
    model.fit(table.copy(), y)
    probabilities = model.predict_proba(table.copy()) if hasattr(model, "predict_proba") else None
    return Entry(model, table, np.ravel(model.predict(table.copy())), probabilities)


def from_probabilities(model, table, probabilities, **options):
    probabilities = (
        np.c_[1 - probabilities, probabilities] if np.ndim(probabilities) == 1 else np.asarray(probabilities)
    )
    return Entry(model, table, probabilities.argmax(1), probabilities, options)


def second_target(model):
    model.fit(NUMBERS, TARGETS)
    probabilities = model.predict_proba(NUMBERS)
    probabilities = (
        probabilities[1] if isinstance(probabilities, list) else np.c_[1 - probabilities[:, 1], probabilities[:, 1]]
    )
    return Entry(model, NUMBERS, model.predict(NUMBERS)[:, 1], probabilities, {"output": 1})


def encoded(last, encoder=None):
    encoder = encoder or OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(compose.make_column_transformer((encoder, TEXTS), (numbers, [*NUMBERS, "flooded"])), last)


def logistic():
    return linear_model.LogisticRegression(max_iter=500)


def xgb(kind="Classifier", **options):
    return getattr(pytest.importorskip("xgboost"), f"XGB{kind}")(n_estimators=4, n_jobs=1, **options)


def lgbm(kind="Classifier", **options):
    small = {"n_estimators": 4, "n_jobs": 1, "verbose": -1, "min_child_samples": 5, "min_data_per_group": 5}
    return getattr(pytest.importorskip("lightgbm"), f"LGBM{kind}")(learning_rate=0.5, **small, **options)


SMALL_CATBOOST = {"iterations": 4, "depth": 3, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def catboost(kind="Classifier", **options):
    return getattr(pytest.importorskip("catboost"), f"CatBoost{kind}")(**SMALL_CATBOOST, **options)


def xgboost_booster(table=CATEGORIES, **parameters):
    xgboost = pytest.importorskip("xgboost")
    matrix = xgboost.DMatrix(table, BINARY, enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1} | parameters, matrix, 4)
    return from_probabilities(booster, table, booster.predict(matrix))


def xgboost_margins():
    model = xgb(objective="binary:logitraw").fit(NUMBERS, BINARY)
    probabilities = expit(model.predict(NUMBERS, output_margin=True))
    return Entry(model, NUMBERS, model.predict(NUMBERS), np.c_[1 - probabilities, probabilities])


def lightgbm_booster(y=BINARY, **options):
    booster = lgbm(**options).fit(CATEGORIES, y).booster_
    return from_probabilities(booster, CATEGORIES, booster.predict(CATEGORIES))


def catboost_base():
    model = pytest.importorskip("catboost").CatBoost(SMALL_CATBOOST | {"loss_function": "Logloss"}).fit(NUMBERS, BINARY)
    return from_probabilities(model, NUMBERS, model.predict(NUMBERS, prediction_type="Probability"))


def network(change):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.BatchNorm1d(3, momentum=1.0), torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Linear(4, 3)
    module, rows = torch.nn.Sequential(*layers), torch.tensor(NUMBERS.to_numpy("float32"))
    module(rows)
    module = change(torch, module, rows) or module
    own = softmax(module.eval()(rows).detach().numpy(), 1)
    return from_probabilities(module.train(), NUMBERS.to_numpy("float32"), own, logits=True)


def pruned(torch, module, rows):
    from torch.nn.utils import prune

    prune.l1_unstructured(module[1], "weight", 0.3)


def statsmodels_formula():
    fitted = pytest.importorskip("statsmodels.formula.api").logit
    table = MIXED.drop(columns="wind")
    model = fitted("y ~ Q('rain today') + C(soil) + flooded", table.assign(y=BINARY)).fit(disp=0)
    return from_probabilities(model, table, model.predict(table).to_numpy())


def statsmodels_with_constant():
    api = pytest.importorskip("statsmodels.api")
    model = api.OLS(VALUE, api.add_constant(NUMBERS)).fit()
    return Entry(model, NUMBERS, model.predict(api.add_constant(NUMBERS)).to_numpy())


def keras_network():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    scaled = keras.layers.Normalization(mean=[0, 50, 1], variance=[1, 100, 4])
    model = keras.Sequential([keras.Input((3,)), scaled, keras.layers.Dropout(0.5), keras.layers.Dense(3, "softmax")])
    return from_probabilities(model, NUMBERS.to_numpy(), model.predict(NUMBERS.to_numpy(), verbose=0))


def onnx_session(last, y):
    table = NUMBERS.to_numpy("float32")
    graph = pytest.importorskip("skl2onnx").to_onnx(last.fit(table, y), table[:1])
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    own, *scores = session.run(None, {"X": table})
    return Entry(session, table, np.ravel(own), pd.DataFrame(scores[0]).to_numpy() if scores else None)


def mlflow_pyfunc():
    pyfunc = pytest.importorskip("mlflow.pyfunc")
    from mlflow.models import Model

    inner = logistic().fit(NUMBERS, TWO)
    model = pyfunc.PyFuncModel(Model(flavors={"python_function": {"loader_module": "mlflow.sklearn"}}), inner)
    return Entry(model, NUMBERS, model.predict(NUMBERS))


def function():
    def model(rows):
        rows["rain today"] += 2 * (rows["children"] == "0") - 2 * (rows["soil"] == "peat bog") + rows["flooded"]
        return expit(rows["rain today"].to_numpy())

    table = MIXED.drop(columns="shop")  # Nothing would tell a reader of its file that these digits are text.
    return from_probabilities(model, table, model(table.copy()))


def search(inner, grid):
    return model_selection.GridSearchCV(inner, grid, cv=2)


MODELS = {
    "logistic regression": lambda: estimator(logistic(), NUMBERS, TWO),
    "on an array": lambda: estimator(logistic(), NUMBERS.to_numpy(), THREE),
    "linear regression": lambda: estimator(linear_model.LinearRegression(), NUMBERS, VALUE),
    "labels only": lambda: estimator(encoded(LinearSVC()), MIXED, TWO),
    "support vectors": lambda: estimator(calibration.CalibratedClassifierCV(encoded(SVC()), cv=2), MIXED, THREE),
    "one-hot pipeline": lambda: estimator(encoded(logistic()), MIXED, TWO),
    "ordinal forest": lambda: estimator(
        encoded(ensemble.RandomForestClassifier(3, random_state=0), OrdinalEncoder()), MIXED, THREE
    ),
    "histogram boosting": lambda: estimator(
        ensemble.HistGradientBoostingRegressor(max_iter=4, min_samples_leaf=5), CATEGORIES, VALUE
    ),
    "in-place pipeline": lambda: estimator(
        make_pipeline(StandardScaler(copy=False), GaussianNB()), NUMBERS.to_numpy(), TWO
    ),
    "tuned threshold": lambda: estimator(
        model_selection.FixedThresholdClassifier(encoded(logistic()), threshold=0.2), MIXED, BINARY
    ),
    "searched pipeline": lambda: estimator(search(encoded(logistic()), {"logisticregression__C": [1]}), MIXED, TWO),
    "one against the rest": lambda: estimator(multiclass.OneVsRestClassifier(logistic()), NUMBERS, THREE),
    "several labels": lambda: second_target(multiclass.OneVsRestClassifier(logistic())),
    "chain": lambda: second_target(multioutput.ClassifierChain(logistic())),
    "several targets": lambda: second_target(
        multioutput.MultiOutputClassifier(model_selection.FixedThresholdClassifier(logistic(), threshold=0.1))
    ),
    "clusters": lambda: estimator(cluster.KMeans(30, n_init=1, random_state=0), NUMBERS),
    "mixture": lambda: estimator(GaussianMixture(3, random_state=0), NUMBERS),
    "outliers": lambda: estimator(ensemble.IsolationForest(n_estimators=3, contamination=0.3, random_state=0), NUMBERS),
    "xgboost": lambda: estimator(xgb(enable_categorical=True), CATEGORIES, THREE),
    "xgboost regressor": lambda: estimator(xgb("Regressor"), NUMBERS, VALUE),
    "xgboost on codes": lambda: estimator(
        xgb(enable_categorical=True, feature_types=["q", "q", "c"]), NUMBERS, NUMBERS["storms"].isin([1, 5])
    ),
    "xgboost on sparse": lambda: estimator(xgb(), sparse.csr_matrix(NUMBERS.to_numpy()), NUMBERS["storms"] == 0),
    "xgboost margins": xgboost_margins,
    "xgboost booster": xgboost_booster,
    "xgboost linear booster": lambda: xgboost_booster(NUMBERS, booster="gblinear"),
    "lightgbm": lambda: estimator(lgbm(), CATEGORIES, TWO),
    "lightgbm one against all": lambda: estimator(lgbm(objective="multiclassova"), NUMBERS, THREE),
    "lightgbm booster": lightgbm_booster,
    "lightgbm booster one against all": lambda: lightgbm_booster(THREE, objective="multiclassova"),
    "searched lightgbm": lambda: estimator(search(lgbm(), {"num_leaves": [4]}), CATEGORIES, BINARY),
    "calibrated lightgbm": lambda: estimator(calibration.CalibratedClassifierCV(lgbm(), cv=2), CATEGORIES, BINARY),
    "catboost": lambda: estimator(catboost(cat_features=TEXTS), MIXED, TWO),
    "catboost regressor": lambda: estimator(catboost("Regressor"), NUMBERS, VALUE),
    "catboost one against all": lambda: estimator(catboost(loss_function="MultiClassOneVsAll"), NUMBERS, THREE),
    "catboost base class": catboost_base,
    "torch": lambda: network(lambda *_: None),
    "torch scripted": lambda: network(lambda torch, module, rows: torch.jit.script(module)),
    "torch pruned": lambda: network(pruned),
    "statsmodels formula": statsmodels_formula,
    "statsmodels with a constant": statsmodels_with_constant,
    "keras": keras_network,
    "onnx classifier": lambda: onnx_session(logistic(), TWO),
    "onnx regressor": lambda: onnx_session(linear_model.LinearRegression(), VALUE),
    "mlflow": mlflow_pyfunc,
    "function": function,
}


@cache
def fitted(name):
    return MODELS[name]()
