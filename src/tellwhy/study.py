"""A blinded reader study: ``new``, ``serve`` and ``results``, as on the command line."""

from tellwhy.app.study import results, serve
from tellwhy.app.study.starting import new

__all__ = ["new", "results", "serve"]
