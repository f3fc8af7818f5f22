"""``export``: a table, image or signal model as one ONNX file, checked against the model before it is written."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from tellwhy.core import InputError, PathLike, atomic, blaming, check_output, is_main_process, notice, require, warn
from tellwhy.data.readers import is_path
from tellwhy.fitted.explaining import IN_TARGET_UNITS
from tellwhy.fitted.loading import as_model
from tellwhy.fitted.model import Model
from tellwhy.fitted.onnx.graph import convert
from tellwhy.fitted.onnx.served import Served, describe, outputs_of

_CHECKED_ROWS = 64
_ROUNDING = 1e-4
"""The share of an output's range by which the two libraries may differ."""


def export(model: object, out: PathLike) -> None:
    """Write a table, image or signal model as one ONNX file, which outputs both the prediction and the evidence.

    The file's metadata entry ``tellwhy`` says, as JSON, how to prepare the input and read the outputs.

    Args:
        model: A tellwhy model, or its path.
        out: The .onnx file to write. Nothing is returned.

    Example:
        >>> import tellwhy
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> tellwhy.export(tellwhy.fit(X, y, method="realx", keep=2, epochs=2), "iris.onnx")
    """
    check_output(out, [model] if is_path(model) else [])
    model = as_model(model, "cpu", "Export what fit or load returns.")
    if not isinstance(model, Model) or (given := model.factory.onnx_input(_CHECKED_ROWS)) is None:
        raise InputError("Only table, image and signal models can be exported. Serve a text model from Python.")
    for package in "onnx", "onnxruntime":
        require(package, "export")
    if not is_main_process():
        return
    notice("Converting the model, and checking the result in onnxruntime.")
    served, rows = Served(model, given.encode), given.examples
    with torch.no_grad():
        expected = {name: output.numpy() for name, output in served(torch.from_numpy(rows)).items()}
    graph = convert(served, torch.from_numpy(rows[:3]), list(expected), traceable=not model.factory.networks)
    _declare_shapes(graph, expected | {"x": rows})
    graph.producer_name, graph.producer_version = "tellwhy", version("tellwhy")
    graph.metadata_props.add(key="tellwhy", value=json.dumps(describe(model, given, list(expected)), allow_nan=False))
    content = graph.SerializeToString()
    _check(content, rows, expected, model)
    with atomic(out) as temporary:
        temporary.write_bytes(content)


def _declare_shapes(graph: Any, examples: dict[str, np.ndarray]) -> None:
    for end in [*graph.graph.input, *graph.graph.output]:
        shape = end.type.tensor_type.shape
        shape.ClearField("dim")
        shape.dim.add(dim_param="rows")
        for size in examples[end.name].shape[1:]:
            shape.dim.add(dim_value=size)


def _check(content: bytes, rows: np.ndarray, expected: dict[str, np.ndarray], model: Model) -> None:
    """Refuse a file that onnxruntime answers differently, on one row or on many.

    The two libraries round differently, so two scores that are all but equal may swap places. One row may differ in
    that way, by its choices; a fault in the graph shows in many, or in the numbers alone.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    with blaming("onnxruntime cannot run this model, so nothing is written", "Upgrade it."):
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        batches = [session.run(list(expected), {"x": part}) for part in np.split(rows, [1, 8])]
    chose_otherwise, differs = np.zeros((2, len(rows)), bool)
    served = {name: np.concatenate(parts) for name, *parts in zip(expected, *batches, strict=True)}
    for number, head in enumerate(model.heads):
        for role, name in outputs_of(list(expected), number).items():
            ours, theirs = (outputs[name].reshape(len(rows), -1) for outputs in (expected, served))
            if ours.dtype.kind != "f":
                chose_otherwise |= (theirs != ours).any(1)
            else:
                usual = head.target.scale if role in ("value", "base", *IN_TARGET_UNITS) else 1.0
                differs |= ~(np.abs(theirs - ours) <= _ROUNDING * max(usual, np.ptp(ours))).all(1)
    if chose_otherwise.sum() > 1 or (differs & ~chose_otherwise).any():
        raise InputError(
            f"onnxruntime answers {(differs | chose_otherwise).sum()} of {len(rows)} made-up rows differently from the "
            "model, so nothing is written. Check that your own networks are deterministic, or serve from Python."
        )
    if chose_otherwise.any():
        warn(
            f"onnxruntime chose different evidence on 1 of {len(rows)} made-up rows, as rounding can where scores "
            "nearly tie."
        )
