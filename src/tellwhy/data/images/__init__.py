"""Image files, folders and arrays, to pixels."""
