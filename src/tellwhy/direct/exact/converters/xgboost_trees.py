"""XGBoost's estimators and ``Booster``, read from the model's JSON form."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy import special

from tellwhy.direct.exact import links
from tellwhy.direct.exact.converters import Converted, several_targets
from tellwhy.direct.exact.encoding import Categories, Encoder
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.tables import categorical_columns
from tellwhy.direct.exact.trees.forest import Tree, build_forest

LINKS = {
    **dict.fromkeys(["binary:logistic", "multi:softprob", "multi:softmax"], links.SOFTMAX),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"], links.LOG),
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror"], links.VALUE),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror"], links.VALUE),
    **dict.fromkeys(["binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"], links.SCORE),
    "reg:logistic": links.LOGISTIC_REGRESSOR,
}


def convert(model: Any, background: Any) -> Converted:
    """Convert the trees that ``predict`` uses: an estimator stops at its best iteration, and a Booster does not."""
    is_estimator = not isinstance(model, xgboost.Booster)
    learner = json.loads((model.get_booster() if is_estimator else model).save_raw("json"))["learner"]
    booster, settings = learner["gradient_booster"], learner["learner_model_param"]
    objective = learner["objective"]["name"]
    if booster["name"] == "gblinear":
        raise Unsupported("XGBoost's linear booster is not supported")
    if objective not in LINKS:
        raise Unsupported(f"XGBoost's objective {objective} is not supported")
    if int(settings.get("num_target", 1)) > 1:
        raise several_targets()

    stored = booster.get("gbtree", booster)["model"]
    count = len(stored["trees"])
    if is_estimator and "best_iteration" in learner["attributes"]:
        count = stored["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]
    weights = booster.get("weight_drop") or [1.0] * count
    trees = [_tree(stored["trees"][i], weights[i], stored["tree_info"][i]) for i in range(count)]

    link = LINKS[objective]
    offset = np.zeros(max(int(settings["num_class"]), 1)) + np.float32(json.loads(settings["base_score"]))
    if objective.endswith(":logistic"):
        offset = special.logit(offset)
        if is_estimator:
            link = links.SOFTMAX if hasattr(model, "predict_proba") else links.LOGISTIC_REGRESSOR
    elif link == links.LOG:
        offset = np.log(offset)
    forest, columns = build_forest(trees, offset, link)

    missing = getattr(model, "missing", None)
    markers = {} if missing is None or np.isnan(missing) else dict.fromkeys(columns.tolist(), missing)
    categories = {j: Categories(_categories(stored, background, j)) for j in categorical_columns(background)}
    return Converted(forest, Encoder(columns, np.float32, categories, absent=np.nan, missing=markers), link)


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise Unsupported("XGBoost's multi_output_tree strategy is not supported")
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    missing_left = np.array(tree["default_left"], bool)
    number = np.array(tree["split_conditions"], np.float32).astype(np.float64)  # A threshold, or a leaf's value.
    nodes = tree["categories_nodes"]
    codes = {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(nodes, tree["categories_segments"], tree["categories_sizes"], strict=True)
    }
    # XGBoost sends the listed categories right, and a number left only if it is strictly below the threshold.
    left[nodes], right[nodes], missing_left[nodes] = right[nodes], left[nodes], ~missing_left[nodes]
    threshold = np.nextafter(number, -np.inf)
    return Tree(left, right, np.array(tree["split_indices"]), threshold, missing_left, weight * number, output, codes)


def _categories(stored: dict[str, Any], background: Any, column: int) -> list[Any]:
    """Return a column's categories in training order. A model that does not record them uses the table's codes."""
    recorded = stored.get("cats", {}).get("enc")
    if not recorded:
        return background.dtypes.iloc[column].categories.tolist()
    values = recorded[column]["values"]
    if "offsets" not in recorded[column]:
        return values
    text = bytes(value & 0xFF for value in values)
    offsets = recorded[column]["offsets"]
    if not text.isascii() and isinstance(background, pd.DataFrame):
        # XGBoost measures pandas' strings in characters but stores bytes, which cuts their text short.
        own = background.dtypes.iloc[column].categories.tolist()
        if "".join(own).encode().startswith(text) and np.diff(offsets).tolist() == list(map(len, own)):
            return own
    return [text[start:stop].decode() for start, stop in pairwise(offsets)]
