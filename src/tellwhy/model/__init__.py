"""A fitted model: fit, load, explain, the estimators and export."""

from tellwhy.model import released_paths

released_paths.register()
