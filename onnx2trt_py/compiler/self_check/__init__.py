"""A new engine is run and compared with the evaluator, and repaired if TensorRT has compiled it wrongly."""
