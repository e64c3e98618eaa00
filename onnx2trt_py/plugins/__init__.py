"""TensorRT plugins: finding creators, filling their fields, and knowing which library provides them."""
