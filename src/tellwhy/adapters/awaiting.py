"""Waiting for an async function's answer from ordinary code."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from functools import cache
from typing import Any

_starting = threading.Lock()


def awaited(reply: Any) -> Any:
    """Its result, if it is awaitable. That works inside a running event loop too, as in Jupyter."""
    if not isinstance(reply, Awaitable):
        return reply

    async def result() -> Any:
        return await reply

    with _starting:
        loop = _loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(result(), loop)
    try:
        return future.result()
    finally:
        future.cancel()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all of a process's calls, since a client's connections belong to the loop that first used them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tellwhy-async", daemon=True).start()
    return loop
