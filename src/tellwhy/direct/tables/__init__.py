"""Reasons for a table's rows: attributions for all columns, a checked rule, and suggested changes."""
