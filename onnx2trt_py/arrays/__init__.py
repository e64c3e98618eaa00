"""Array operations on values."""
