"""A blinded reader study: ``new``, ``serve`` and ``results``, as on the command line."""

from tellwhy.study.building import new
from tellwhy.study.report import results
from tellwhy.study.server import serve

__all__ = ["new", "results", "serve"]
