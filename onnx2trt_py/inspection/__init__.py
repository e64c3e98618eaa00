"""What `inspect`, `plugins` and `doctor` report."""
