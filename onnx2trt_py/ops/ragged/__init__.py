"""What the standard operators do in a loop whose sizes vary. `importer/ragged.py` calls these rules."""
