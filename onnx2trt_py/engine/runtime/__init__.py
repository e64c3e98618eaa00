"""Running engines on the GPU."""
