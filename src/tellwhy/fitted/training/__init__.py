"""The training loop, its checkpoints, and devices and processes."""
