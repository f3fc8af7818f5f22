"""Options as messages name them: a keyword in Python, and a flag on the command line."""

import shlex
from collections.abc import Iterator

_MARK = "\ufdd0"
"""Unicode reserves this character for a program's own use, so it delimits an option within a message."""
_ANY_VALUE = object()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Option(str):
    """An option, with or without a value, to be put into a message: ``f"Give {Option('task', 'regression')}."``.

    The message carries the option's name and both of its spellings, and whoever shows the message picks one.
    """

    def __new__(cls, name: str, value: object = _ANY_VALUE) -> "Option":
        if value is _ANY_VALUE:
            keyword, typed = f"`{name}`", flag(name)
        elif isinstance(value, bool):
            keyword, typed = f"{name}={value}", flag(name if value else f"no_{name}")
        else:
            # A value that begins with a dash would be taken for another flag, unless it is joined to this one.
            joint = "=" if str(value).startswith("-") else " "
            keyword, typed = f"{name}={value!r}", flag(name) + joint + shlex.quote(str(value))
        return super().__new__(cls, _MARK.join(["", name, keyword, typed, ""]))


def _spelled(message: str, place: int) -> Iterator[str]:
    parts = message.split(_MARK)
    return (part for at, part in enumerate(parts) if at % 4 in (0, place))


def with_keywords(message: str) -> str:
    return "".join(_spelled(message, 2))


def with_flags(message: str) -> str:
    return "".join(_spelled(message, 3))


def options_in(message: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(message.split(_MARK)[1::4]))
