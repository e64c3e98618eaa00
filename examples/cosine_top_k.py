"""The rows of a table that are most like each query, with a separate reference. Run this file to test it."""

import numpy as np

import onnx2trt_py
from onnx2trt_py import arrays as xp


def in_numpy(queries, table, *, k):
    scores = np.float32([[a @ b / np.sqrt((a @ a) * (b @ b)) for b in table] for a in queries])
    best = np.argsort(-scores)[:, :k]
    return np.take_along_axis(scores, best, axis=1), best


@onnx2trt_py.converter("CosineTopK", domain=("com.acme", ""), reference=in_numpy)
def cosine_top_k(ctx, queries, table, *, k: int):
    if queries.ndim != 2:
        raise onnx2trt_py.InvalidModel("the queries need two axes")
    queries, table = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (queries, table))
    return xp.top_k(queries @ table.T, k)


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    for counts in ((2, 9), (17, 1000)):
        inputs = [np.random.default_rng(count).standard_normal((count, 32), np.float32) for count in counts]
        check_node("CosineTopK", *inputs, domain="com.acme", k=5, outputs=2)
    print("CosineTopK is right")
