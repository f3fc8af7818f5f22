"""A blinded reader study: make one from the methods' evidence, serve it to readers, and work out its results."""

from tellwhy.app.study.building import create
from tellwhy.app.study.material import Material
from tellwhy.app.study.report import results
from tellwhy.app.study.server import serve

__all__ = ["Material", "create", "results", "serve"]
