"""Arrays whose lengths stay on the GPU, because they depend on data or on a loop's trip.

No tensor in a TensorRT loop may have such a length. Outside loops one may, but the host must then wait to read it.
"""
