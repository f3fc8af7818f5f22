"""Models that users already have: how to ask one, and how to read its answers."""
