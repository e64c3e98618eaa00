"""Random whole graphs against onnxruntime. From the `tests` folder: `python -m fuzz --help`."""
