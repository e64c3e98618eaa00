"""Slightly invalid files: one plausible meaning is taken with a warning, and two are refused by name."""
