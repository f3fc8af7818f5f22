"""Patterns that a model's decisions may rest on: the contract, and the two kinds that any grid of units has."""
