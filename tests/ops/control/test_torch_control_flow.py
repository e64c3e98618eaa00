from pathlib import Path

import numpy as np
import pytest

from onnx2trt_py.testing import check

EXPORTS = sorted((Path(__file__).parent / "torch_exports").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_export(path):
    x = np.random.default_rng(0).standard_normal((4, 2, 3), np.float32)
    check(path, {"x": x}, build=False)
    check(path, {"x": -x[1:]}, static=False)
