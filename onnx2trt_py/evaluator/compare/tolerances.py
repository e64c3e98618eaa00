"""The relative error that rounding gives a right result, against one that was computed in float32."""

FLOAT32_TOLERANCE = 1e-3
HALF_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
TF32_TOLERANCE = HALF_TOLERANCES["float16"]  # It has as many bits.
QUANTIZED_TOLERANCE = 5e-2  # One last bit before a quantizer may be a whole step after it.
