"""A quick start for a command."""

import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def collect_garbage_seldom() -> None:
    """What torch, pandas and the user's model make on import lasts as long as the process.

    Searching it for garbage as they load would be much of a short command's time. The search at exit must stay: without
    it, libraries that use nanobind, such as triton, print a page of supposed leaks.
    """
    if "pandas" not in sys.modules:  # Otherwise this is part of another program, whose garbage is its own affair.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
