"""Options for translation."""

from tellwhy.model.options.group import Options


class TranslationOptions(Options):
    """For ``fit``."""


class TranslationAuditOptions(Options):
    """For ``audit``."""
