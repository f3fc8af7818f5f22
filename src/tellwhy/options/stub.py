"""Writes ``keywords.pyi``, from which type checkers and editors learn the options."""

from collections import defaultdict
from pathlib import Path

from tellwhy.options import keywords
from tellwhy.options.describing import spelled

PATH = Path(__file__).with_name("keywords.pyi")
_HEADER = """\
# Generated from the option fields. Do not edit: run python -m tellwhy.options.stub
# ruff: noqa
# fmt: off
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence, Sized
from os import PathLike
from typing import Any, Literal, TypedDict
"""


def source() -> str:
    """Each keyword is written once, in a base class of all the functions that take it."""
    classes = {name: one for name, one in vars(keywords).items() if name.endswith("Keywords")}
    takers, shared = defaultdict(list), defaultdict(list)
    for name, one in classes.items():
        for keyword in one.keywords:
            takers[f"{keyword.name}: {spelled(keyword.accepts)}"].append(name)
    for line, names in takers.items():
        shared[tuple(names)].append(line)
    bases = {names: f"_Part{number}" for number, names in enumerate(shared, 1)}
    lines = [_HEADER]
    for users, base in bases.items():
        lines += [f"class {base}(TypedDict, total=False):", *(f"    {line}" for line in shared[users])]
    lines += [f"class {name}({', '.join(bases[users] for users in bases if name in users)}): ..." for name in classes]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(source(), encoding="utf-8")
