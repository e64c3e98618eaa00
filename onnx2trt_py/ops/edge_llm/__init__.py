"""The attention nodes in the vision encoders that TensorRT Edge-LLM exports."""
