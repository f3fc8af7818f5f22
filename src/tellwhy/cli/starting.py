"""A quick start for a command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """What torch and pandas make on import lasts as long as the process, so it is never searched for garbage.

    That search, as they load and again at exit, would be a third of a short command's time.
    """
    if "pandas" in sys.modules:  # It is part of another program, whose garbage is its own affair.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
