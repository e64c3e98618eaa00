"""Branches, loops, sequences and optionals. `docs/limits.md` says what becomes of each."""
