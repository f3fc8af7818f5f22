"""Word vectors in the text form of GloVe, word2vec and fastText: a word, then its numbers, on each line."""

import gzip
import zlib
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import InputError
from tellwhy.modalities.text.encoder import normal

COMMONEST = 50_000
"""These files begin with their commonest words. So many are kept for new text, beside the training rows' own."""
_SUFFIXES = (".txt", ".vec", ".gz", ".bin", ".zip")


def is_vector_file(name: str) -> bool:
    return Path(name).is_file() or (name.lower().endswith(_SUFFIXES) and not Path(name).is_dir())


def choose_words(path: str, wanted: Container[str]) -> tuple[tuple[str, ...], int]:
    """The words to keep, in their normal form, and the vectors' size."""
    chosen: dict[str, None] = {}
    dim = 0
    for _, word, numbers in _entries(path):
        if len(chosen) < COMMONEST or word in wanted:
            chosen[word], dim = None, len(numbers)
    if not chosen:
        raise InputError(f"{path} has no vectors. Give a text file with a word and its numbers on each line.")
    return tuple(chosen), dim


def read_vectors(path: str, words: tuple[str, ...], dim: int) -> Tensor:
    """[1 + words, dim]. Row 0, for any other word, is their mean. Of words that differ in case, the first counts."""
    waiting = {word: row for row, word in enumerate(words, 1)}
    table = np.zeros((len(words) + 1, dim), np.float32)
    for line, word, numbers in _entries(path):
        if len(numbers) == dim and (row := waiting.pop(word, 0)):
            try:
                table[row] = np.array(numbers, np.float32)
            except ValueError:
                table[row] = np.nan
            if not np.isfinite(table[row]).all():
                raise InputError(f"{path}, line {line}: the vector of {word!r} is not all numbers. Fix that line.")
    if waiting:
        raise InputError(f"{path} has changed since the fit: it lacks {next(iter(waiting))!r}. Restore it, or refit.")
    table[0] = table[1:].mean(0)
    return torch.from_numpy(table)


def _entries(path: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's number, word and numbers. A word may have spaces in it, as a few of GloVe's do."""
    dim = 0
    try:
        with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig", newline="\n") as file:
            for line, text in enumerate(file, 1):
                cells = text.rstrip(" \t\r\n").replace("\t", " ").split(" ")
                if line == 1 and len(cells) == 2 and all(cell.isdecimal() for cell in cells):
                    dim = int(cells[1])
                elif cells != [""]:
                    dim = dim or max(1, len(cells) - 1)
                    if len(cells) <= dim:
                        raise InputError(f"{path}, line {line} has {len(cells) - 1} numbers, not {dim}. Fix that line.")
                    yield line, normal(" ".join(cells[:-dim])), cells[-dim:]
    except FileNotFoundError:
        raise InputError(f"There is no file of vectors at {path}. Check the path.") from None
    except (UnicodeDecodeError, OSError, EOFError, zlib.error) as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else error
        raise InputError(f"Cannot read {path}: {reason}. Give the vectors as a text file, plain or gzipped.") from None
