"""Slightly invalid files: one plausible meaning is taken with a warning, and two that differ are refused by name."""
