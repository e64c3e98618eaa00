"""TensorRT's packages and releases: loading one, what it lacks, and what it gets wrong."""
