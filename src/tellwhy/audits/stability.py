"""``stability``: one measure for a tellwhy model and for anyone's explainer, such as SHAP or gradients."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from tellwhy.audits.lipschitz import by_neighbours, by_random_search, summarise
from tellwhy.core import InputError, Resampler
from tellwhy.data.readers import is_path
from tellwhy.data.tensors import as_numpy
from tellwhy.fitted.model import Model
from tellwhy.options import Options

_FEW_VALUES = 10
Attribute = Callable[[Any], Any]


class _Search(Options):
    radius: float = Field(gt=0, le=10)
    rows: int = Field(ge=2, le=5000)
    tries: int = Field(ge=1)
    seed: int = Field(ge=0)


def stability(
    data: Any,
    explainer: Any,
    *,
    of: str | None = None,
    columns: Sequence[Any] | None = None,
    radius: float = 0.1,
    rows: int = 200,
    tries: int = 40,
    seed: int = 0,
) -> dict[str, Any]:
    """How far attributions move when the input moves a little: max ‖Δ attribution‖ / ‖Δ input‖. Lower is more stable.

    The explainer is only called, never differentiated, so that every explainer faces the same search. Numbers are moved
    at random; texts, and tables with no number to move, are compared with their nearest rows. It is a lower bound.

    Args:
        data: A DataFrame, an array (a table or images), or a list of texts.
        explainer: A tellwhy model; or a function from some rows, in the form of ``data``, to their attributions: an
            array with one entry for each row, or a list of dicts from a name, such as a word, to a number.
        of: For a model, the field of its evidence to measure, such as ``relevance``. The default is its
            ``contribution``, ``effect`` or ``weight``, or else whether each unit is kept.
        columns: For a table, the columns to move. The default is those with fractions or more than ten numbers.
        radius: The most that an input moves: a root mean square, in standard deviations of ``data``.
        rows: How many rows of ``data`` to draw.
        tries: Moves for each row. The explainer is called once for each, on all the drawn rows.
        seed: Decides the rows and the moves.

    Returns:
        ``mean`` and ``relative`` (the mean over the attributions' typical length), each ``{"value", "low", "high"}``;
        ``median``; ``highest``; the counts of ``rows`` and of ``undefined`` ones; and the ``search`` that was used.

    Example:
        >>> import numpy as np, tellwhy
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> round(tellwhy.stability(X / X.std(0, ddof=1), lambda rows: 2 * rows)["median"], 2)
        2.0
    """
    _Search.of({"radius": radius, "rows": rows, "tries": tries, "seed": seed})
    data = _in_memory(data)
    drawn = np.sort(np.random.default_rng(seed).permutation(len(data))[:rows])
    x, rebuild, moved = _numbers(data, drawn, columns)
    if isinstance(explainer, Model):
        attribute = _of_model(explainer, of, explainer.factory.for_stability(data, moved))
    else:
        attribute = _of_function(explainer, of)
    here = _as_matrix(attribute(rebuild(x)), len(drawn))

    def change(points: Tensor) -> Tensor:
        difference = _as_matrix(attribute(rebuild(points)), len(drawn)).sub(here, fill_value=0.0)
        return torch.tensor(difference.to_numpy()).norm(dim=1)

    attribution = torch.tensor(here.to_numpy())
    if x.numel():
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            estimates = by_random_search(change, x, x.isfinite(), radius, tries)
    else:
        places = _places(rebuild(x))
        estimates = by_neighbours(attribution, places, places)
    summary = summarise(estimates, attribution, Resampler(np.arange(len(drawn)), seed=seed))
    return summary | {"search": "trial" if x.numel() else "neighbours"}


def _in_memory(data: Any) -> pd.DataFrame | np.ndarray | list[str]:
    if is_path(data) or not hasattr(data, "__len__") or len(data) < 2:
        raise InputError("stability takes a DataFrame, an array or a list of texts, with at least two rows.")
    if isinstance(data, pd.DataFrame):
        return data
    if all(isinstance(item, str) for item in data):
        return list(data)
    if (array := as_numpy(data)).dtype.kind not in "biuf" or array.ndim < 2:
        raise InputError(
            "stability needs an array of numbers with two or more axes. For mixed columns, give a DataFrame."
        )
    return array


def _numbers(
    data: Any, drawn: np.ndarray, columns: Sequence[Any] | None
) -> tuple[Tensor, Callable[[Tensor], Any], list]:
    """The drawn rows' movable numbers in standard deviations, the way back to ``data``'s form, and their columns."""
    if isinstance(data, list) or data.ndim > 2:
        if columns is not None:
            raise InputError("`columns` applies only to a table. Leave it out.")
        if isinstance(data, list):
            return torch.zeros(len(drawn), 0), lambda x: [data[row] for row in drawn], []
        pixels = data[drawn].astype(np.float64)
        spread = pixels.std() or 1.0
        return torch.tensor(pixels / spread), lambda x: (x.numpy() * spread).astype(np.float32), []
    frame = pd.DataFrame(data)
    numeric = frame.select_dtypes("number", exclude="timedelta").astype(np.float64)
    numeric = numeric.where(np.isfinite(numeric))
    if columns is None:
        many = (numeric.nunique() > _FEW_VALUES) | (numeric % 1 > 0).any()
        columns = list(numeric.columns[many & (numeric.std() > 0)])
    elif wrong := [name for name in columns if name not in numeric or not numeric[name].std() > 0]:
        raise InputError(f"`columns` names {wrong[0]!r}, which is not a column of numbers that vary. Remove it.")
    chosen = numeric[list(columns)]
    scale = chosen.std().to_numpy()

    def rebuild(x: Tensor) -> Any:
        moved = frame.iloc[drawn].copy()
        for name, values in zip(chosen.columns, (x.numpy() * scale).T, strict=True):
            moved[name] = values
        return moved if isinstance(data, pd.DataFrame) else moved.to_numpy(np.float64)

    return torch.tensor(chosen.iloc[drawn].to_numpy() / scale), rebuild, list(chosen.columns)


def _places(rows: Any) -> Tensor:
    """Discrete rows as points: a text's words, or a table's cells, each one-hot."""
    if isinstance(rows, list):
        codes = pd.DataFrame([dict.fromkeys(text.casefold().split(), 1.0) for text in rows]).fillna(0.0)
    else:
        codes = pd.get_dummies(pd.DataFrame(rows).astype(str), dummy_na=True)
    return torch.tensor(codes.assign(**{" ": 0.0}).to_numpy(np.float64))


def _of_function(function: Any, of: str | None) -> Attribute:
    if not callable(function):
        raise InputError(f"The explainer is a {type(function).__name__}. Give a tellwhy model, or a function of rows.")
    if of is not None:
        raise InputError("`of` applies only to a tellwhy model. Leave it out.")
    return function


def _of_model(model: Model, of: str | None, as_input: Callable[[Any], object]) -> Attribute:
    if len(model.heads) > 1:
        raise InputError("The model has several targets. Choose one with model.for_target(number).")

    first = chain([True], repeat(False))  # Later calls are about rows that we have moved.

    def attribute(rows: Any) -> Any:
        given = as_input(rows)
        (part,) = model.explain(given if next(first) else model.read_unreported(given)).targets.values()
        numbers = [name for name, values in part.evidence.items() if values.dtype.kind == "f" and values.ndim == 1]
        if of is not None and of not in numbers:
            raise InputError(f"This model's evidence has no {of!r}. It has: {', '.join(numbers) or 'no numbers'}.")
        field = of or next((name for name in ("contribution", "effect", "weight") if name in numbers), None)
        values = np.ones(len(part.owners)) if field is None else part.evidence[field]
        names = part.evidence["unit"] if model.modality.units.count is None else part.positions
        wide = pd.Series(values).groupby([part.owners, names]).sum().unstack(fill_value=0.0)
        return wide.reindex(range(len(part)), fill_value=0.0)

    return attribute


def _as_matrix(given: Any, rows: int) -> pd.DataFrame:
    """[rows, n] attributions. A column that another call lacks is zero there."""
    try:
        if isinstance(given, list) and given and isinstance(given[0], dict):
            given = pd.DataFrame(given).fillna(0.0)
        if not isinstance(given, pd.DataFrame):
            values = as_numpy(given if isinstance(given, Tensor) else getattr(given, "values", given))
            given = pd.DataFrame(values.reshape(len(values), -1))
        matrix = given.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            "The explainer must return numbers of the same shape for each row, or a list of dicts."
        ) from None
    if len(matrix) != rows or not np.isfinite(matrix.to_numpy()).all():
        raise InputError(f"The explainer must return finite numbers, with one entry for each of the {rows} rows given.")
    return matrix.reset_index(drop=True)
