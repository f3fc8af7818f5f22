"""What a model relies on: patterns that are found on half of some rows, and tested on the other half."""
