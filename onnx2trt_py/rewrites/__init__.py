"""Patterns of several nodes that are converted as one."""
