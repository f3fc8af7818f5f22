"""Images: a cell of a grid is a unit."""
