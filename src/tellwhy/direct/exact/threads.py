"""Dividing rows among threads. The compiled loops release Python's lock, so they use a core each."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba


def thread_count(threads: int | None) -> int:
    """By default it is ``NUMBA_NUM_THREADS``, or all cores."""
    return threads or int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def in_threads(work: Callable[[slice], None], rows: int, size: int, threads: int) -> None:
    """Call ``work`` for each run of ``size`` rows."""
    runs = [slice(start, start + size) for start in range(0, rows, size)]
    if min(threads, len(runs)) <= 1:
        list(map(work, runs))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, runs))
