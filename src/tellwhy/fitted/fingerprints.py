"""Which rows and groups a model learnt from, so that an audit can leave them out.

A digest for each row would let anyone with the model file test a row, or recover ids by trying them. So a file holds
only ``SealedRows``, which says nothing until all of the training data is presented again. Digests for each row exist
in memory, and in files of format 4 or earlier.
"""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

_SEALED = "sealed:"


class Presented(NamedTuple):
    """Rows, as they are given to ``fit`` or to an audit."""

    fingerprints: np.ndarray
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "Presented":
        return Presented(self.fingerprints[rows], None if self.groups is None else self.groups[rows])

    def followed_by(self, other: "Presented") -> "Presented":
        groups = None if self.groups is None or other.groups is None else np.concatenate([self.groups, other.groups])
        return Presented(np.concatenate([self.fingerprints, other.fingerprints]), groups)

    def order(self) -> np.ndarray:
        """The same however the rows were shuffled."""
        names = [] if self.groups is None else [_digests(b"", self.groups)]
        return np.lexsort([*names, self.fingerprints])


@dataclass(frozen=True)
class TrainingFingerprints:
    """A salted digest for each row and each group that a model learnt from."""

    salt: bytes
    rows: np.ndarray
    """Sorted int64 digests, one for each row, repeats included."""
    groups: np.ndarray
    sealed: "SealedRows | None" = None
    """What is saved in their place. Only those read from an earlier format have none."""

    @classmethod
    def at_fit(cls, rows: Presented, learnt: np.ndarray) -> Self:
        """``learnt`` is [N] booleans."""
        return replace(cls.of(*rows.take(learnt)), sealed=SealedRows.of(rows, learnt))

    @classmethod
    def of(cls, fingerprints: np.ndarray, groups: np.ndarray | None = None) -> Self:
        salt = hashlib.blake2b(np.sort(fingerprints).tobytes(), digest_size=16).digest()
        names = [] if groups is None else {name for name in groups if name is not None}
        return cls(salt, np.sort(_digests(salt, fingerprints.tolist())), np.sort(_digests(salt, names)))

    def opened(self, candidates: Iterable[Presented]) -> Self:
        """These need no data to open them."""
        return self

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

    @property
    def description(self) -> str:
        """For ``info``."""
        return "yes, as salted digests" if self.sealed is None else self.sealed.description

    def tensors(self) -> dict[str, Tensor]:
        if self.sealed is not None:
            return self.sealed.tensors()
        parts = {"salt": np.frombuffer(self.salt, np.uint8), "rows": self.rows, "groups": self.groups}
        return {f"memory/{name}": torch.tensor(part) for name, part in parts.items()}


@dataclass(frozen=True)
class SealedRows:
    """Recognises two whole sets of rows, in any order: all that ``fit`` was given, and all that it learnt from.

    It holds nothing about any one row that can be read without the rest, and no group's name in any form.
    """

    sizes: np.ndarray
    """[2] how many rows each set has."""
    checks: np.ndarray
    """[2, 16] bytes: a digest of each set."""
    flags: np.ndarray
    """One bit for each row of the first set, for whether it was learnt from, encrypted with that set as the key."""

    description = "only as a whole: no single row or id can be tested"

    @classmethod
    def of(cls, rows: Presented, learnt: np.ndarray) -> Self:
        sets = [np.sort(rows.fingerprints), np.sort(rows.fingerprints[learnt])]
        flags = _encrypted(np.packbits(learnt[rows.order()]).tobytes(), sets[0])
        return cls(np.array(list(map(len, sets))), np.stack(list(map(_check, sets))), np.frombuffer(flags, np.uint8))

    def opened(self, candidates: Iterable[Presented]) -> TrainingFingerprints | None:
        """From the first candidate that is either set, or begins or ends with one. None if there is no such."""
        return next((TrainingFingerprints.of(*rows) for one in candidates for rows in self._learnt_among(one)), None)

    def _learnt_among(self, given: Presented) -> Iterator[Presented]:
        for is_all, size, check in zip((True, False), self.sizes.tolist(), self.checks, strict=True):
            for rows in given.take(np.s_[:size]), given.take(np.s_[-size:]):
                if not np.array_equal(_check(key := np.sort(rows.fingerprints)), check):
                    continue
                if is_all:
                    flags = np.frombuffer(_encrypted(self.flags.tobytes(), key), np.uint8)
                    rows = rows.take(rows.order()[np.unpackbits(flags, count=size) == 1])
                yield rows

    def tensors(self) -> dict[str, Tensor]:
        return {f"memory/{name}": torch.tensor(part) for name, part in vars(self).items()}


TrainingRecord = TrainingFingerprints | SealedRows


def stored_record(tensors: dict[str, Tensor]) -> TrainingRecord | None:
    """From a model file's tensors."""
    parts = {name.removeprefix("memory/"): one.numpy() for name, one in tensors.items() if name.startswith("memory/")}
    if "salt" in parts:
        return TrainingFingerprints(parts["salt"].tobytes(), parts["rows"], parts["groups"])
    return SealedRows(**parts) if parts else None


def _check(fingerprints: np.ndarray) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(digest_of(fingerprints)), np.uint8)


def _encrypted(content: bytes, fingerprints: np.ndarray, purpose: bytes = b"learnt") -> bytes:
    """A second call with the same rows decrypts it."""
    stream = hashlib.shake_256(purpose + fingerprints.tobytes()).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _digests(salt: bytes, items: Iterable[object]) -> np.ndarray:
    hashed = (hashlib.blake2b(str(item).encode(errors="replace"), digest_size=8, key=salt).digest() for item in items)
    return np.frombuffer(b"".join(hashed), "<i8")


def digest_of(fingerprints: np.ndarray) -> str:
    """Recognises a whole set of rows, in their order."""
    return hashlib.blake2b(fingerprints.tobytes(), digest_size=16).hexdigest()


def pack_parts(parts: np.ndarray, fingerprints: np.ndarray) -> str:
    """Each row's split as short text, so that the same data is split again exactly as it was.

    It is encrypted with the rows as the key, since a row's number may be its id.
    """
    packed = zlib.compress(parts.astype(np.int8).tobytes(), 9)
    return _SEALED + base64.b64encode(_encrypted(packed, fingerprints, b"parts")).decode()


def unpack_parts(packed: str, fingerprints: np.ndarray) -> np.ndarray:
    content = base64.b64decode(packed.removeprefix(_SEALED))
    if packed.startswith(_SEALED):
        content = _encrypted(content, fingerprints, b"parts")
    return np.frombuffer(zlib.decompressobj().decompress(content, 1 << 30), np.int8).copy()
