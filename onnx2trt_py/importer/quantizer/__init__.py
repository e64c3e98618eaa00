"""Quantizes the products of a finished network, with scales from samples, from a file or from a table."""
