"""From a model to an engine, and from an engine to results: profiles, builds, engine files and execution."""
