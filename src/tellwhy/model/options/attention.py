"""Options for attention classifiers."""

from tellwhy.model.options.group import Options


class AttentionOptions(Options):
    """For ``fit``."""


class AttentionAuditOptions(Options):
    """For ``audit``."""
