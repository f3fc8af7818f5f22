"""A quick start and end for a command."""

import atexit
import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def collect_garbage_seldom() -> None:
    """What torch, pandas and the user's model make on import lasts as long as the process.

    Searching it for garbage, as they load and again at exit, would be a third of a short command's time.
    """
    if "pandas" not in sys.modules:  # Otherwise this is part of another program, whose garbage is its own affair.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    """A library that is built with nanobind, such as triton, would then print a page of supposed leaks."""
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()
