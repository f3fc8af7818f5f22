"""Pickling an object while another thread uses it, as a cluster does when it copies an explainer between workers."""

from typing import Any


class PickledAsSnapshot:
    """For a class whose attributes or dictionaries grow with use. Pickling fails if one grows as it is written."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value.copy() if isinstance(value, dict) else value for name, value in vars(self).copy().items()}
