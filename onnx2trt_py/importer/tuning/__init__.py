"""Other layers for the same results, which TensorRT-RTX compiles to faster kernels."""
