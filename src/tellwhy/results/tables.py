"""Explanations as a table with a line for each row. Its columns and their types follow from the model and the options,
and never from the rows, so that the files of different batches can be joined."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from tellwhy.core import Explanation, PathLike, atomic
from tellwhy.data.tables.cells import spelling
from tellwhy.results.columns import ROW_KEYS, ExplainedRows
from tellwhy.results.reason_codes import FIELDS

Kind = Literal["text", "whole", "number", "flag", "wholes"]

_LISTED = 20
_ROW_GROUP = 20_000
_BY_DTYPE: dict[str, Kind] = {"b": "flag", "i": "whole", "u": "whole", "f": "number"}
_OF_ENTRIES: dict[str, Kind] = {
    "step": "whole",
    "channel": "whole",
    "region": "whole",
    "passage": "whole",
    "box": "wholes",
    "span": "wholes",
}
_OF_ENTRIES |= dict.fromkeys(("effect", "weight", "contribution", "activation", "relevance"), "number")
_ONLY_IN_JSON = ("range", "values")
_NESTED: dict[str, dict[str, Kind]] = {
    "rule": {"rule_holds": "number", "rule_coverage": "number"},
    "settings": {
        "threshold": "number",
        "positive": "text",
        "background_rows": "whole",
        "background_digest": "text",
        "seed": "whole",
        "version": "text",
        "holds_goal": "number",
    },
}
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class Table:
    """``evidence`` holds all of a row's as JSON, and its first entries also get columns of their own."""

    def __init__(self, pieces: Iterable[ExplainedRows], reasons: int) -> None:
        """Each row has columns for so many ``reasons``."""
        rest = iter(pieces)
        self.pieces = itertools.chain([first := next(rest)], rest)
        kinds: dict[str, Kind] = {"row": "whole", "id": "text"}
        kinds["index"] = "text" if first.index is None else _BY_DTYPE.get(first.index.dtype.kind, "text")
        self.kinds = {key: kinds[key] for key in ROW_KEYS if key in first._first.columns}
        for name, part in first.targets.items():
            prefix = f"{name}." * (len(first.targets) > 1)
            self.kinds |= {prefix + key: kind for key, kind in _kinds(part, first.kind, reasons).items()}
        self.kinds |= {"error": "text"} if first.skipping else {}

    def lines(self) -> Iterator[list[Any]]:
        for record in itertools.chain.from_iterable(self.pieces):
            cells = {key: record[key] for key in (*ROW_KEYS, "error") if key in record}
            for name, part in record.get("targets", {"": record}).items():
                cells |= {f"{name}.{key}": cell for key, cell in _flat(part).items()} if name else _flat(part)
            yield list(map(cells.get, self.kinds))

    def write_parquet(self, path: PathLike) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        types = {"text": pa.string(), "whole": pa.int64(), "number": pa.float64(), "flag": pa.bool_()}
        types["wholes"] = pa.list_(pa.int64())
        schema, lines = pa.schema([(_text(name), types[kind]) for name, kind in self.kinds.items()]), self.lines()
        with atomic(path) as temporary, parquet.ParquetWriter(temporary, schema) as writer:
            while some := list(itertools.islice(lines, _ROW_GROUP)):
                columns = [
                    pa.array(list(map(_text, cells)) if kind == "text" else cells, types[kind])
                    for kind, cells in zip(self.kinds.values(), zip(*some, strict=True), strict=True)
                ]
                writer.write_table(pa.table(columns, schema=schema))


def _text(cell: Any) -> str | None:
    if not isinstance(cell, str):
        return None if cell is None else spelling(cell)
    return cell if cell.isascii() else cell.encode(errors="backslashreplace").decode()


def _kinds(part: Explanation, data_kind: str, reasons: int) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for key, column in part.columns.items():
        if key.endswith("probabilities") or key == "attributions":
            kinds |= dict.fromkeys(_spread(key, dict.fromkeys(part.keys_of(key))), "number")
            kinds |= {"standard_errors": "text"} if key == "attributions" else {}
        elif key.endswith("prediction"):
            kinds[key] = _kind_of_classes(column, part.labels) if part.labels else "number"
        elif key == "reason_codes":
            for place, (field, name) in itertools.product(range(1, reasons + 1), FIELDS.items()):
                kinds[f"{name}_{place}"] = "number" if field == "effect" else "text"
        elif key in _NESTED:
            kinds |= _NESTED[key]
        elif key not in ROW_KEYS:
            dtype = "b" if key == "adverse" else column.dtype.kind if column.ndim == 1 else "O"
            kinds[key] = _BY_DTYPE.get(dtype, "text")
    numbered = data_kind in ("image", "signal") and not part.of_concepts
    of_entries: dict[str, Kind] = {**_OF_ENTRIES, "unit": "whole" if numbered else "text"}
    for place in range(1, _listed(part) + 1):
        kinds |= {f"{key}_{place}": of_entries.get(key, "text") for key in part.evidence if key not in _ONLY_IN_JSON}
    return kinds | {"evidence": "text"}


def _listed(part: Explanation) -> int:
    return min(_LISTED, part.most or (part.units.count if part.inputs.lengths is None else None) or _LISTED)


def _kind_of_classes(predictions: np.ndarray, labels: tuple[str, ...]) -> Kind:
    """Text, unless every class is a truth value, or every class a number."""
    if not len(predictions) or isinstance(example := predictions[:1].tolist()[0], str):
        return "text"
    try:
        whole = all(float(label).is_integer() for label in labels)
    except ValueError:
        return "flag" if {label.lower() for label in labels} <= {"true", "false"} else "text"
    return "flag" if isinstance(example, bool) else "whole" if whole and isinstance(example, int) else "number"


def _spread(key: str, values: Mapping[str, Any]) -> dict[str, Any]:
    singular = "attribution" if key == "attributions" else key.removesuffix("ies") + "y"
    return {f"{singular}_{name}": value for name, value in values.items()}


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if value is None or key in ROW_KEYS:
            continue
        if key.endswith("probabilities") or key == "attributions":
            cells |= _spread(key, value)
        elif key == "evidence":
            for place, entry in enumerate(value[:_LISTED], 1):
                cells |= {f"{name}_{place}": item for name, item in entry.items()}
            cells[key] = _as_json(value)
        elif key == "reason_codes":
            for place, reason in enumerate(value, 1):
                cells |= {f"{FIELDS[field]}_{place}": item for field, item in reason.items()}
        elif key == "rule":
            cells |= {f"rule_{name}": item for name, item in value.items()}
        elif key == "settings":
            cells |= {"holds_goal" if name == "holds" else name: item for name, item in value.items()}
            cells |= {f"background_{name}": item for name, item in value["background"].items()}
        else:
            cells[key] = _as_json(value) if isinstance(value, dict | list) else value
    return cells
