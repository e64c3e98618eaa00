"""From bytes to a sorted graph whose weights stay where they are. Never imports TensorRT."""
