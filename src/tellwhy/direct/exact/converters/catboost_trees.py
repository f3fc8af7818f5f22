"""CatBoost's models with numeric and one-hot features, read from the model's JSON form."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import catboost
import numpy as np

from tellwhy.direct.exact import links
from tellwhy.direct.exact.converters import Converted, several_targets
from tellwhy.direct.exact.encoding import Encoder
from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.tables import column_names
from tellwhy.direct.exact.trees.forest import Tree, build_forest

CLASSIFIER_LINKS = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "MultiClass"], links.SOFTMAX),
    "MultiClassOneVsAll": links.ONE_VS_REST,
}


def convert(model: Any, background: Any) -> Converted:
    """Convert a model, unless it has features that CatBoost derives from several columns or from text."""
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise Unsupported("CatBoost's text and embedding features are not supported")
    stored = _export(model)
    features = stored["features_info"]
    if features.get("ctrs"):
        raise Unsupported(
            "CatBoost encodes some categories by target statistics, which can combine columns; "
            "a one_hot_max_size of at least the number of categories avoids that"
        )
    factor, offset = stored["scale_and_bias"]
    link = _link(model, len(offset))

    # CatBoost finds a frame's columns by name if it can, and by position otherwise.
    position = {str(name): j for j, name in enumerate(column_names(background) or [])}
    by_name = all(name in position for name in model.feature_names_)
    column_of = [position[name] if by_name else j for j, name in enumerate(model.feature_names_)]
    numeric, categorical = features.get("float_features", []), features.get("categorical_features", [])

    def test(split: dict[str, Any]) -> tuple[int, float, bool, int]:
        """Return a split's column, threshold, side for missing values, and category code (-1 if it is numeric)."""
        if split["split_type"] == "FloatFeature":
            feature = numeric[split["float_feature_index"]]
            missing_left = feature["nan_value_treatment"] != "AsTrue"
            return column_of[feature["flat_feature_index"]], float(np.float32(split["border"])), missing_left, -1
        feature = categorical[split["cat_feature_index"]]
        return column_of[feature["flat_feature_index"]], 0.0, False, feature["values"].index(split["value"])

    trees = []
    for tree in stored.get("oblivious_trees") or stored["trees"]:
        splits, split_of, left, value = (_symmetric if "leaf_values" in tree else _nested)(tree, len(offset))
        tests = [*map(test, splits), (0, 0.0, False, -1)]
        column, threshold, missing_left, code = (np.array(field)[split_of] for field in zip(*tests, strict=True))
        codes = {node: [code[node]] for node in np.flatnonzero(code >= 0).tolist()}
        # CatBoost sends the matching category right, so the children of those nodes change places.
        right = left + (code < 0)
        trees.append(Tree(left + (code >= 0), right, column, threshold, missing_left, factor * value, 0, codes))
    forest, columns = build_forest(trees, np.array(offset), link)

    hashes = Hashes()
    categories = {column_of[one["flat_feature_index"]]: OneHot(one.get("values", []), hashes) for one in categorical}
    return Converted(forest, Encoder(columns, np.float32, categories), link)


def _link(model: Any, outputs: int) -> links.Link:
    loss = model.get_all_params().get("loss_function", "").split(":")[0]
    if outputs > 1 and loss not in CLASSIFIER_LINKS:
        raise several_targets()
    if isinstance(model, catboost.CatBoostClassifier):
        return CLASSIFIER_LINKS.get(loss, links.SOFTMAX)
    if isinstance(model, catboost.CatBoostRegressor):
        return links.LOG if loss in ("Poisson", "Tweedie") else links.VALUE
    return links.SCORE


def _symmetric(tree: dict[str, Any], outputs: int) -> tuple[list[Any], np.ndarray, np.ndarray, np.ndarray]:
    """Return a tree's splits, and for each node its split, its left child (the right one is next) and its value.

    All nodes at one depth share a split. The last split gives the highest bit of a leaf's number, so it is the root.
    """
    splits = (tree["splits"] or [])[::-1]
    leaves = 2 ** len(splits)
    depth = np.repeat(np.arange(len(splits) + 1), 2 ** np.arange(len(splits) + 1))
    left = np.concatenate([2 * np.arange(leaves - 1) + 1, np.full(leaves, -1)])
    return (
        splits,
        depth,
        left,
        np.vstack([np.zeros((leaves - 1, outputs)), np.reshape(tree["leaf_values"], (leaves, -1))]),
    )


def _nested(tree: dict[str, Any], outputs: int) -> tuple[list[Any], np.ndarray, np.ndarray, np.ndarray]:
    """Return the same as ``_symmetric``, for a tree that is stored as nested nodes."""
    nodes, splits, split_of, left = [tree], list[Any](), [], []
    for node in nodes:
        split_of.append(len(splits) if "split" in node else -1)
        left.append(len(nodes) if "split" in node else -1)
        if "split" in node:
            splits.append(node["split"])
            nodes += [node["left"], node["right"]]
    value = np.array([np.zeros(outputs) + node.get("value", 0) for node in nodes])
    return splits, np.array(split_of), np.array(left), value


def _export(model: Any, pool: Any = None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_bytes())


def _text(category: Any) -> str:
    """Return the text that CatBoost hashes for a string, an integer or a boolean."""
    if isinstance(category, bytes):
        return category.decode()
    return category if isinstance(category, str) else str(int(category))


class Hashes:
    """CatBoost's 32-bit hashes of categories, which are all that a model stores of them.

    CatBoost has no public hash function, but it lists the hashes of a pool's categories when it exports a model with
    that pool. A one-tree model is kept for this, and each category is looked up once.
    """

    def __init__(self) -> None:
        self.known: dict[str, int] = {}
        self.model: Any = None

    def __call__(self, values: list[Any]) -> list[int]:
        texts = [_text(value) for value in values]
        if new := [[text] for text in texts if text not in self.known]:
            if self.model is None:
                model = catboost.CatBoostRegressor(iterations=1, silent=True, allow_writing_files=False, thread_count=1)
                self.model = model.fit([["a"], ["b"]], [0, 1], cat_features=[0])
            listed = _export(self.model, catboost.Pool(new, cat_features=[0]))["features_info"]["cat_features_hash"]
            self.known.update({entry["value"]: entry["hash"] for entry in listed})
        return [self.known[text] for text in texts]


class OneHot:
    """Give each category its position among those that the trees test, and -1 to any other."""

    def __init__(self, tested: list[int], hashes: Hashes) -> None:
        self.codes = {signed % 2**32: code for code, signed in enumerate(tested)}
        self.hashes = hashes

    def __call__(self, values: list[Any]) -> list[float]:
        return [self.codes.get(hashed, -1) for hashed in self.hashes(values)]
