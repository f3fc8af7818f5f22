"""Findings about explanations: estimates, intervals, controls and verdicts."""
