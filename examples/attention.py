"""Causal attention. The function is plain numpy, so it is also its own reference. Run this file to test it."""

import numpy as np

import onnx2trt_py


@onnx2trt_py.converter("CausalAttention", domain="com.acme", reference=True)
def causal_attention(ctx, query, key, value):
    scores = query @ np.swapaxes(key, -1, -2) * query.shape[-1] ** -0.5
    scores = np.where(np.tril(np.ones_like(scores, dtype=bool)), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ value


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    for shape in ((1, 2, 5, 8), (2, 3, 300, 16)):
        check_node(
            "CausalAttention", *np.random.default_rng(0).standard_normal((3, *shape), np.float32), domain="com.acme"
        )
    print("CausalAttention is right")
