"""Arithmetic, reductions, linear algebra and signal processing."""
