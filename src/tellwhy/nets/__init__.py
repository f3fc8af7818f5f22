"""Networks for tables, images, text and translation."""
