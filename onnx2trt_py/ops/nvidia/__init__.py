"""The operators that NVIDIA's tools export."""
