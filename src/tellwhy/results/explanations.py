"""Explanations as users get them: they save, tabulate and draw themselves."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError, PathLike
from tellwhy.data.tables.cells import listed
from tellwhy.modalities import view_of
from tellwhy.reports.cases import Case
from tellwhy.reports.summary import summary_of
from tellwhy.results.columns import ExplainedRows, padded
from tellwhy.results.reason_codes import Groups, ReasonCodes, Wording
from tellwhy.results.shap_format import as_shap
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
        part = self._attributed(target)
        values = part.columns["attributions"] * part.signs[:, None] + 0.0
        return pd.DataFrame(values, self._row_labels, list(part.unit_names))

    def reason_codes(
        self,
        n: int = 4,
        *,
        adverse: object = None,
        reason_groups: Groups | None = None,
        reason_wording: Wording | None = None,
        target: str | None = None,
    ) -> pd.DataFrame:
        """Each row's top adverse reasons: the columns whose attributions push hardest towards the adverse outcome.

        A column that favours the row is never given, so a row may have fewer than ``n``. One-hot columns count as one.

        Args:
            n: The most reasons for a row.
            adverse: The adverse class; or for a model of values, ``"low"`` or ``"high"``. The default is the positive
                class, or a value below the threshold. With more than two classes, only rows of this class get reasons.
            reason_groups: Names for sets of columns whose attributions are added up, and count as one reason.
            reason_wording: Your own text for a column or a group.
            target: Which output, where several were explained.

        Returns:
            A line for each row, with the table's own index. ``adverse`` says whether the row got that outcome. Then,
            strongest first, come ``reason_1`` (the wording), ``reason_code_1`` (the column or group),
            ``reason_effect_1`` (its push, on the records' ``scale``), and so on up to ``n``.

        Example:
            >>> import numpy as np, pandas as pd, tellwhy
            >>> rows = pd.DataFrame(np.random.default_rng(0).integers(10, size=(300, 2)), columns=["late", "years"])
            >>> def score(rows):
            ...     return 700.5 - 20 * rows["late"] + 5 * rows["years"]
            >>> new = pd.DataFrame({"late": [8], "years": [9]})
            >>> result = tellwhy.explain(new, score, background=rows, threshold=655)
            >>> codes = result.reason_codes(2, reason_wording={"late": "Late payments"})
            >>> codes.loc[0, ["reason_1", "reason_2"]].tolist()
            ['Late payments', <NA>]
        """
        return ReasonCodes(n, adverse, reason_groups, reason_wording).frame(self._attributed(target), self._row_labels)

    def to_shap(self, target: str | None = None) -> Any:
        """The attributions as a ``shap.Explanation``, for SHAP's own plots. It needs the ``shap`` package.

        They are those of ``attributions()``, but columns have their display names, and one-hot or tied ones are one.

        Args:
            target: Which output, where several were explained.
        """
        return as_shap(self._attributed(target))

    @property
    def _row_labels(self) -> Any:
        return self._first.columns["row"] if self.index is None else self.index

    def _attributed(self, target: str | None) -> Explanation:
        if "attributions" not in (part := self._of_target(target)).columns:
            raise InputError("Only a table that is explained on your own model has attributions. Use to_frame().")
        return part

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

    def heatmap(self, row: int, target: str | None = None) -> np.ndarray:
        """One image's graded map: how strongly each part supports the prediction.

        A fitted model has no map of its own. Its map is of the kept patches' effects towards the predicted class, as
        shares of the largest (for a value, their sizes). Where its method gives no effects, it is the mask.

        Args:
            row: Which image, counted from 0.
            target: Which, where there are several.

        Returns:
            float32 [height, width] from 0 to 1, at the upright image's own size. There is one value for each patch,
            and the rest is interpolated, so it shows no finer detail. Two images' scales cannot be compared.
        """
        from tellwhy.modalities.image.marks import heatmap, size_of

        if self.kind != "image":
            raise InputError(f"Only images have a heatmap, and this is {self.kind} data. Use masks() or to_frame().")
        if (part := self._of_target(target)).of_concepts:
            raise InputError("Concepts are no part of the input, so they have no heatmap. Use to_frame().")
        case = Case(part, self._place_of(row, "map"))
        return heatmap(case, size_of(case))

    def summary(self) -> pd.DataFrame:
        """Which units are used, their importance, and which values push which way.

        Where there are attributions, every column is listed, and its importance is their mean size. Otherwise only the
        units in some row's evidence are, and one that is not kept may still matter.

        ``raises`` and ``lowers`` count the signs of Shapley values, which do not depend on the order of a model's
        steps. A fitted image or signal model has those only when it is explained with ``effects="shapley"``.
        """
        summaries = {
            name: summary_of(part, view_of(self.kind)).set_index("unit") for name, part in self.targets.items()
        }
        return pd.concat(summaries, names=["target"]) if len(summaries) > 1 else next(iter(summaries.values()))

    def save(
        self,
        path: PathLike,
        *,
        reason_codes: int | None = None,
        adverse: object = None,
        reason_groups: Groups | None = None,
        reason_wording: Wording | None = None,
    ) -> None:
        """Write .jsonl, .csv, .parquet, .npz, .html, a .pdf, .svg or .png figure, or a folder of images.

        Args:
            path: Its ending chooses the format.
            reason_codes: Also write up to this many adverse reasons for each row of a table.
            adverse: As for ``reason_codes()``.
            reason_groups: As for ``reason_codes()``.
            reason_wording: As for ``reason_codes()``.
        """
        write([self], path, ReasonCodes.asked_for(reason_codes, adverse, reason_groups, reason_wording))

    def __repr__(self) -> str:
        return f"<Explanations of {len(self):,} rows for {', '.join(self.targets)}>"

    def _repr_html_(self) -> str:
        from tellwhy.reports.explanations import explanations_fragment

        return explanations_fragment(self, view_of(self.kind))
