"""Sizes, shapes and types. Nothing here touches a network."""
