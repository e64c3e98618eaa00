"""Imports a float32 model in a 16-bit type, apart from what needs float32's range or exactness."""
