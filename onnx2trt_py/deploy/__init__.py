"""Refit, sparsity, calibration tables and recipes for other runtimes."""
