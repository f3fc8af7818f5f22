"""Reasons and changes that are found, and checked, by asking the user's own model."""
