"""Options for self-explaining networks."""

from tellwhy.model.options.group import Options


class SennOptions(Options):
    """For ``fit``."""


class SennAuditOptions(Options):
    """For ``audit``."""
