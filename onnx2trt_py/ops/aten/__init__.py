"""The ATen operators that PyTorch exports as they are."""
