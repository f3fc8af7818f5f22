"""scikit-learn's decision trees, forests and gradient boosting."""

from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.tree import BaseDecisionTree

from tellwhy.direct.exact import links
from tellwhy.direct.exact.converters import Converted, several_targets, unknown_model
from tellwhy.direct.exact.encoding import Categories, Encoder
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.trees.forest import Tree, build_forest

FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)


def convert(model: Any, background: Any) -> Converted:
    """Convert any of scikit-learn's tree models that is a sum or a mean of trees."""
    if isinstance(model, BaseDecisionTree):
        return _mean_of_trees(model, [model])
    if isinstance(model, FORESTS):
        return _mean_of_trees(model, model.estimators_)
    if isinstance(model, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor):
        return _gradient_boosting(model)
    if isinstance(model, ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor):
        return _histogram_boosting(model)
    raise unknown_model(model)


def _tree(estimator: Any, factor: float, output: int | None = None) -> Tree:
    nodes = estimator.tree_
    value = factor * (nodes.value[:, 0] if output is None else nodes.value[:, 0, 0])
    left, right = nodes.children_left, nodes.children_right
    return Tree(left, right, nodes.feature, nodes.threshold, nodes.missing_go_to_left, value, output or 0)


def _mean_of_trees(model: Any, estimators: list[Any]) -> Converted:
    if model.n_outputs_ > 1:
        raise several_targets()
    if is_classifier(model) and model.n_classes_ < 2:
        raise Unsupported("the model was trained on a single class")
    trees = [_tree(estimator, 1 / len(estimators)) for estimator in estimators]
    link = links.PROBABILITY if is_classifier(model) else links.VALUE
    forest, columns = build_forest(trees, np.zeros(trees[0].value.shape[1]), link)
    return Converted(forest, Encoder(columns, np.float32), link)


def _gradient_boosting(model: Any) -> Converted:
    if not isinstance(model.init_, str | DummyClassifier | DummyRegressor):
        raise Unsupported("the boosting starts from another model's predictions (init=)")
    factor = 2 if model.loss == "exponential" else 1  # That loss models half of the log-odds.
    trees = [
        _tree(estimator, factor * model.learning_rate, output)
        for stage in model.estimators_
        for output, estimator in enumerate(stage)
    ]
    offset = factor * model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0]
    link = links.SOFTMAX if is_classifier(model) else links.VALUE
    forest, columns = build_forest(trees, offset, link)
    return Converted(forest, Encoder(columns, np.float32), link)


def _histogram_boosting(model: Any) -> Converted:
    column_of, categories = np.arange(model.n_features_in_), {}
    if model._preprocessor is not None:  # The model encodes its categorical columns and moves them to the front.
        column_of = np.argsort(~model.is_categorical_, kind="stable")
        known = model._preprocessor.named_transformers_["encoder"].categories_
        categories = {int(j): Categories(values.tolist()) for j, values in zip(column_of, known, strict=False)}

    def tree(predictor: Any, output: int) -> Tree:
        nodes, sets = predictor.nodes, predictor.raw_left_cat_bitsets
        codes = {
            int(node): np.flatnonzero(np.unpackbits(sets[nodes["bitset_idx"][node]].view(np.uint8), bitorder="little"))
            for node in np.flatnonzero(nodes["is_categorical"])
        }
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
        column, threshold = column_of[nodes["feature_idx"]], nodes["num_threshold"]
        return Tree(left, nodes["right"], column, threshold, nodes["missing_go_to_left"], nodes["value"], output, codes)

    trees = [tree(predictor, output) for stage in model._predictors for output, predictor in enumerate(stage)]
    link = links.SOFTMAX if is_classifier(model) else links.LOG if model.loss in ("poisson", "gamma") else links.VALUE
    forest, columns = build_forest(trees, model._baseline_prediction.ravel(), link)
    return Converted(forest, Encoder(columns, categories=categories), link)
