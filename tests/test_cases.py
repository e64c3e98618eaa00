"""Small graphs of the kinds that users report as failing, each with recorded inputs and the oracle's results."""

import json
from pathlib import Path

import numpy as np
import pytest

from onnx2trt_py.testing import check
from onnx2trt_py.testing.models import as_model

MODELS = sorted((Path(__file__).parent / "models").glob("*.onnxtxt"))
NEED_THEIR_SHAPES = {"squeeze_no_axes_batch1"}


def arrays(entries):
    return {name: np.array(entry["data"], entry["dtype"]).reshape(entry["shape"]) for name, entry in entries.items()}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_model(path):
    data = json.loads(path.with_suffix(".json").read_text())
    inputs = as_model(path)[0].graph.input
    declares_dynamic_inputs = path.stem not in NEED_THEIR_SHAPES and any(
        not dim.HasField("dim_value") for info in inputs for dim in info.type.tensor_type.shape.dim
    )
    check(path, arrays(data["feeds"]), arrays(data["expected"]), dynamic=declares_dynamic_inputs)
