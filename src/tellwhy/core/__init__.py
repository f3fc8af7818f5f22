"""The ideas that every layer shares."""
