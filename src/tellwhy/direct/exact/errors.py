"""The error that tells a caller to use a general estimator instead."""


class Unsupported(Exception):
    """The model has no exact attributions. The message says why, in words for the user."""
