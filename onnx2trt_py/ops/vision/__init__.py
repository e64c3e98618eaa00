"""Resizing, sampling and detection."""
