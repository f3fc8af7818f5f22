"""Tables: a column is a unit."""
