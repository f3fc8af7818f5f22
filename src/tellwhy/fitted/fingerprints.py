"""Which rows and groups a model learnt from, as salted digests.

They reveal no values. Somebody who already holds a row can check whether it was used, so a user may leave them out.
"""

import base64
import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor


@dataclass(frozen=True)
class TrainingFingerprints:
    salt: bytes
    rows: np.ndarray
    """Sorted int64 digests, one for each row, repeats included."""
    groups: np.ndarray

    @classmethod
    def of(cls, fingerprints: np.ndarray, groups: np.ndarray | None = None) -> Self:
        """The salt comes from the whole set, so the same fit gives the same file and other fits share no digest."""
        salt = hashlib.blake2b(np.sort(fingerprints).tobytes(), digest_size=16).digest()
        names = [] if groups is None else {name for name in groups if name is not None}
        return cls(salt, np.sort(_digests(salt, fingerprints.tolist())), np.sort(_digests(salt, names)))

    def knows_rows(self, fingerprints: np.ndarray, likeliest: np.ndarray | None = None) -> np.ndarray:
        """[N] whether each row was learnt from.

        Where different rows are often alike by chance, give ``likeliest``: the rows in the order in which they should
        be presumed learnt. Each remembered row then accounts for one row only.
        """
        digests = _digests(self.salt, fingerprints.tolist())
        times = np.searchsorted(self.rows, digests, "right") - np.searchsorted(self.rows, digests)
        if likeliest is None:
            return times > 0
        earlier = np.empty(len(digests), np.int64)
        earlier[likeliest] = pd.Series(digests[likeliest]).groupby(digests[likeliest]).cumcount()
        return earlier < times

    def knows_groups(self, groups: np.ndarray) -> np.ndarray:
        """[N] whether each row's group was learnt from. A blank is a group of one."""
        return np.isin(_digests(self.salt, groups), self.groups) & pd.notna(groups)

    def tensors(self) -> dict[str, Tensor]:
        parts = {"salt": np.frombuffer(self.salt, np.uint8), "rows": self.rows, "groups": self.groups}
        return {f"memory/{name}": torch.tensor(part) for name, part in parts.items()}

    @classmethod
    def restore(cls, tensors: dict[str, Tensor]) -> Self | None:
        if "memory/salt" not in tensors:
            return None
        return cls(
            tensors["memory/salt"].numpy().tobytes(), tensors["memory/rows"].numpy(), tensors["memory/groups"].numpy()
        )


def _digests(salt: bytes, items: Iterable[object]) -> np.ndarray:
    hashed = (hashlib.blake2b(str(item).encode(errors="replace"), digest_size=8, key=salt).digest() for item in items)
    return np.frombuffer(b"".join(hashed), "<i8")


def digest_of(fingerprints: np.ndarray) -> str:
    """Recognises a whole set of rows, in their order."""
    return hashlib.blake2b(fingerprints.tobytes(), digest_size=16).hexdigest()


def pack_parts(parts: np.ndarray) -> str:
    """Each row's split as short text, so that the same data is split again exactly as it was."""
    return base64.b64encode(zlib.compress(parts.astype(np.int8).tobytes(), 9)).decode()


def unpack_parts(packed: str) -> np.ndarray:
    return np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(packed), 1 << 30), np.int8).copy()
