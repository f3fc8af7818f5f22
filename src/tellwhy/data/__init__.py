"""From users' files and arrays to tensors, and from units back to what a person can see."""
