"""A real model, as it is published."""

import numpy as np
import pytest

from onnx2trt_py.testing import verify


@pytest.mark.download
@pytest.mark.parametrize("shape", [(1, 8), (3, 21)])
def test_minilm_matches_onnxruntime(shape):
    from huggingface_hub import hf_hub_download

    mask = np.ones(shape, np.int64)
    mask[1:, -4:] = 0
    ids = np.random.default_rng(0).integers(0, 30000, shape)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    result = verify(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds, tolerance=1e-4)
    assert result.oracle.startswith("onnxruntime")
    assert result, result
