"""LightGBM's estimators and ``Booster``, read from the model's text form."""

from typing import Any

import numpy as np

from tellwhy.direct.exact import links
from tellwhy.direct.exact.converters import Converted
from tellwhy.direct.exact.encoding import Categories, Encoder
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.tables import categorical_columns
from tellwhy.direct.exact.trees.forest import Tree, build_forest

LINKS = {
    **dict.fromkeys(["binary", "multiclass", "cross_entropy"], links.SOFTMAX),
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], links.VALUE),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], links.LOG),
    **dict.fromkeys(["lambdarank", "rank_xendcg", "custom"], links.SCORE),
    "multiclassova": links.ONE_VS_REST,
}
ZERO = float(np.float32(1e-35))  # LightGBM reads numbers up to this magnitude as zero.
# A node's ``decision_type`` has two flags, and above them two bits that say which values count as missing.
CATEGORICAL, DEFAULT_LEFT = 1, 2
NOTHING_MISSING, ZERO_MISSING, NAN_MISSING = 0, 1, 2


def convert(model: Any, background: Any) -> Converted:
    """Convert the trees that ``predict`` uses. Like it, the text form stops at the best iteration."""
    booster = getattr(model, "booster_", model)
    sections = booster.model_to_string().split("\nend of trees")[0].split("\nTree=")
    header, *stored = (dict(line.partition("=")[::2] for line in section.splitlines()) for section in sections)
    objective, *options = header.get("objective", "custom").split()
    if objective not in LINKS or "sqrt" in options:
        raise Unsupported(f"LightGBM's objective {header['objective']} is not supported")
    if any(tree.get("is_linear") == "1" for tree in stored):
        raise Unsupported("LightGBM's linear trees are not supported")

    link, outputs = LINKS[objective], int(header["num_tree_per_iteration"])
    if link == links.SOFTMAX and model is not booster and not hasattr(model, "predict_proba"):
        link = links.LOGISTIC_REGRESSOR
    factor = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    if "average_output" in header:
        factor *= outputs / len(stored)
    trees = [_tree(tree, factor, index % outputs) for index, tree in enumerate(stored)]
    forest, columns = build_forest(trees, np.zeros(outputs), link)

    zero_missing = _columns_where(stored, ZERO_MISSING)
    if zero_missing & _columns_where(stored, NAN_MISSING):
        raise Unsupported("only some of the trees read zero as missing")
    known = map(Categories, booster.pandas_categorical or [])
    categories = dict(zip(categorical_columns(background), known, strict=False))
    missing = dict.fromkeys(zero_missing, 0.0)
    encoder = Encoder(columns, categories=categories, missing=missing, zero_below=ZERO, round_integer_arrays=True)
    return Converted(forest, encoder, link)


def _field(tree: dict[str, str], name: str, dtype: type = np.int64) -> np.ndarray:
    return np.array(tree.get(name, "").split(), dtype)


def _columns_where(stored: list[dict[str, str]], missing_type: int) -> set[int]:
    """Return the columns that have a split with this way of reading missing values."""
    found = (_field(tree, "split_feature")[_field(tree, "decision_type") >> 2 == missing_type] for tree in stored)
    return {column for columns in found for column in columns.tolist()}


def _tree(tree: dict[str, str], factor: float, output: int) -> Tree:
    decision, threshold = _field(tree, "decision_type"), _field(tree, "threshold", np.float64)
    value = np.concatenate([np.zeros(len(decision)), factor * _field(tree, "leaf_value", np.float64)])
    is_categorical = decision & CATEGORICAL > 0
    # Where nothing counts as missing, NaN is read as zero. At a categorical split it always goes right.
    missing_left = np.where(decision >> 2 == NOTHING_MISSING, threshold >= 0, decision & DEFAULT_LEFT > 0)
    bounds, words = _field(tree, "cat_boundaries"), _field(tree, "cat_threshold").astype("<u4")
    codes = {}
    for node in np.flatnonzero(is_categorical).tolist():
        start, stop = bounds[int(threshold[node]) :][:2]
        codes[node] = np.flatnonzero(np.unpackbits(words[start:stop].view(np.uint8), bitorder="little"))

    def with_leaves(inner: np.ndarray) -> np.ndarray:
        return np.concatenate([inner, np.full(len(decision) + 1, -1)])

    def child(name: str) -> np.ndarray:
        number = _field(tree, name)  # Leaf i is written as ~i, and is placed after the inner nodes.
        return with_leaves(np.where(number < 0, len(decision) + ~number, number))

    tests = map(with_leaves, (_field(tree, "split_feature"), threshold, missing_left & ~is_categorical))
    return Tree._make([child("left_child"), child("right_child"), *tests, value, output, codes])
