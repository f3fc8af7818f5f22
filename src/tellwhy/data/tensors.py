"""Users' torch tensors, handled without importing torch: whoever has passed one has imported it already."""

import sys
from typing import Any

import numpy as np


def is_tensor(thing: object) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].Tensor)


def is_array(thing: Any) -> Any:
    """Whether it is a NumPy array or a tensor."""
    return isinstance(thing, np.ndarray) or is_tensor(thing)


def as_numpy(values: Any) -> np.ndarray:
    """From a sparse matrix too. A tensor keeps its type, except that bfloat16, which NumPy lacks, becomes float32."""
    if not is_tensor(values):
        return values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy(force=True)


def as_type_of(values: np.ndarray, example: Any) -> Any:
    """``values`` as a tensor with the type and device of ``example``, if that is a tensor."""
    return example.new_tensor(values) if is_tensor(example) else values


def stack(items: list[Any]) -> Any:
    """Arrays, or tensors, along a new first axis."""
    return sys.modules["torch"].stack(items) if is_tensor(items[0]) else np.stack(items)
