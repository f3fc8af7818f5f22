"""Exact interventional Shapley values for tree models, linear models, and pipelines that end in one.

A *player* is what receives one Shapley value: an input column, or a group of them. A *feature* is a column of the
numbers that the final estimator computes with, after any pipeline steps. Each feature belongs to one player.
"""

from tellwhy.direct.exact.engine import ExactExplainer, exact_explainer
from tellwhy.direct.exact.errors import Unsupported

__all__ = ["ExactExplainer", "Unsupported", "exact_explainer"]
