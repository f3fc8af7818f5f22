"""Telling a service's passing failure from a fault in the model or its input, and retrying the first kind."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import tenacity
from PIL import Image

from tellwhy.core import InputError, Option
from tellwhy.core.errors import first_line

_PASSING_TYPES = re.compile(
    "Connect|Timeout|RateLimit|Unavailable|NetworkError|ProtocolError|IncompleteRead|ChunkedEncoding|ClientPayload|"
    "gaierror"
)
"""Each client library has errors of its own for these, so they are known by name."""
_PASSING_MESSAGES = re.compile(
    r"\b(HTTP|status)( code| error)?\W{1,3}(429|50[0234])\b|Too Many Requests|Service Unavailable|Bad Gateway", re.I
)
_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_TRIES = 9
_FIRST_WAIT = 0.25
"""Seconds. It doubles after each failure, so the tries outlast a rate limit that is counted by the minute."""
_LONGEST_REQUESTED_WAIT = 120.0


class ModelFailure(InputError):
    """The model raised an error, or gave no answer."""

    position: int | None = None
    """Which of the inputs it failed on, where that is known."""


class Outage(InputError):
    """A service failed, through no fault of the input."""


def as_failure(error: Exception, batch: Any) -> InputError:
    """Word an error that the model raised for this batch."""
    if any(map(_is_passing, _causes(error))):
        return Outage(
            f"The model could not be reached in {_TRIES} tries: {first_line(error)}. Check the service, and try again."
        )
    if status_of(error):
        return ModelFailure(f"{first_line(error)}. Check the service's address and key, and that it takes this input.")
    are_images = isinstance(batch, list) and isinstance(batch[0], Image.Image)
    remedy = f"It was given PIL images: pass {Option('preprocess')}" if are_images else "Pass the data as it expects"
    return ModelFailure(f"{first_line(error)}. {remedy}, or wrap it in a function.")


def retrying(sleep: Callable[[float], Any]) -> tenacity.Retrying:
    """Calls a function until it raises no ``Outage``, or until the tries are used up."""
    backoff = tenacity.wait_exponential(_FIRST_WAIT) + tenacity.wait_random(0, _FIRST_WAIT)

    def wait(state: tenacity.RetryCallState) -> float:
        assert state.outcome is not None
        return max(backoff(state), *map(_requested_wait, _causes(state.outcome.exception())))

    return tenacity.Retrying(
        sleep, tenacity.stop_after_attempt(_TRIES), wait, tenacity.retry_if_exception_type(Outage), reraise=True
    )


def status_of(error: BaseException) -> int | None:
    """The HTTP error status, wherever requests, httpx, aiohttp, urllib or a vendor's client keeps it."""
    holders = error, getattr(error, "response", None)
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return next((int(status) for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _causes(error: object) -> Iterator[BaseException]:
    """An error and those that it wraps: its cause, urllib's reason, and the members of a task group."""
    if isinstance(error, BaseException):
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for inner in error.__cause__, vars(error).get("reason"), *members:
            yield from _causes(None if inner is error else inner)


def _is_passing(error: BaseException) -> bool:
    if status := status_of(error):
        return status in _PASSING_STATUSES
    by_type = any(_PASSING_TYPES.search(kind.__name__) for kind in type(error).__mro__)
    return by_type or _PASSING_MESSAGES.search(str(error)) is not None


def _requested_wait(error: BaseException) -> float:
    """The seconds in a Retry-After header."""
    holder: Any = getattr(error, "response", error)
    try:
        return min(_LONGEST_REQUESTED_WAIT, float(holder.headers["Retry-After"]))
    except (AttributeError, KeyError, TypeError, ValueError):
        return 0.0
