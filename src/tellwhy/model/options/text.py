"""Options for text, and for the rationale methods."""

from tellwhy.model.options.group import Options


class TextOptions(Options):
    """For ``fit``."""


class TextAuditOptions(Options):
    """For ``audit``."""
