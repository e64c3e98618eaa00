"""Branches, loops, sequences and optionals. `docs/control-flow.md` says what becomes of each."""
