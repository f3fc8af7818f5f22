"""Explanations as users get them: they save, tabulate and draw themselves."""

from typing import Literal

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError, PathLike
from tellwhy.data.tables.cells import listed
from tellwhy.modalities import view_of
from tellwhy.reports.cases import Case
from tellwhy.reports.summary import summary_of
from tellwhy.results.columns import ExplainedRows, padded
from tellwhy.results.writing import write


class Explanations(ExplainedRows):
    """One explanation for each input row, in order. Indexing and iteration give the rows as JSON-ready dicts.

    Example:
        >>> import tellwhy
        >>> result = tellwhy.explain(["I want a refund"], lambda texts: [0.9 if "refund" in t else 0.1 for t in texts])
        >>> result.to_frame()["unit"].tolist()
        ['refund']
        >>> result.save("why.html")
    """

    def to_frame(self) -> pd.DataFrame:
        """One line for each piece of evidence, with its row's prediction."""
        frames = []
        for name, part in self.targets.items():
            columns = {key: column[part.owners] for key, column in part.columns.items() if column.ndim == 1}
            columns |= {key: column if column.ndim == 1 else column.tolist() for key, column in part.evidence.items()}
            frames.append(pd.DataFrame(columns | ({"target": name} if len(self.targets) > 1 else {})))
        return pd.concat(frames, ignore_index=True)

    def attributions(self, target: str | None = None) -> pd.DataFrame:
        """Each column's Shapley value in each row, for a table that was explained on your own model.

        Args:
            target: Which output, where several were explained.

        Returns:
            A line for each row, with the table's own index. With two classes the values are for the positive one, and
            with more, for each row's predicted class.
        """
        if "attributions" not in (part := self._of_target(target)).columns:
            raise InputError("Only a table that is explained on your own model has attributions. Use to_frame().")
        values = part.columns["attributions"] * part.signs[:, None] + 0.0
        return pd.DataFrame(values, part.columns["row"] if self.index is None else self.index, list(part.unit_names))

    def _of_target(self, target: str | None) -> Explanation:
        if target not in self.targets and (target is not None or len(self.targets) > 1):
            raise InputError(f"There are several targets. Give target=, one of {listed(list(self.targets), 20)}.")
        return self.targets[target] if target else self._first

    def masks(self, shape: Literal["units", "grid", "original"] = "units", target: str | None = None) -> np.ndarray:
        """Booleans: each row's evidence. Shorter rows are padded with False, and a skipped row keeps nothing.

        Args:
            shape: ``units`` is [rows, units]. ``grid`` is [rows, down, across] for images. ``original`` is by
                pixel, by channel and sample, or by character.
            target: Which, where there are several.
        """
        if shape not in ("units", "grid", "original"):
            raise InputError(f"shape is {shape!r}. Choose from units, grid and original.")
        part, view = self._of_target(target), view_of(self.kind)
        if part.of_concepts:
            raise InputError("Concepts are no part of the input, so they have no masks. Use to_frame().")
        masks = part.by_unit(True)
        if shape == "grid":
            masks = view.on_grid(masks, part.units)
        elif shape == "original" and len(part) and view.original_mask(Case(part, 0)) is not None:
            masks = padded([np.asarray(view.original_mask(Case(part, row)))[None] for row in range(len(part))])
        return self.with_skipped(masks)

    def summary(self) -> pd.DataFrame:
        """Which units are used, their weight, and which values push which way. One not kept may still matter."""
        summaries = {
            name: summary_of(part, view_of(self.kind)).set_index("unit") for name, part in self.targets.items()
        }
        return pd.concat(summaries, names=["target"]) if len(summaries) > 1 else next(iter(summaries.values()))

    def save(self, path: PathLike) -> None:
        """Write .jsonl, .csv, .parquet, .npz, .html, a .pdf, .svg or .png figure, or a folder of images."""
        write([self], path)

    def __repr__(self) -> str:
        return f"<Explanations of {len(self):,} rows for {', '.join(self.targets)}>"

    def _repr_html_(self) -> str:
        from tellwhy.reports.explanations import explanations_fragment

        return explanations_fragment(self, view_of(self.kind))
