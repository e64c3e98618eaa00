import numpy as np
import pytest
from helpers import model_from

from onnx2trt_py.engine.builder.races import warn_of_races
from onnx2trt_py.engine.importing import ImportOptions, import_model


@pytest.mark.parametrize(
    ("shortcut", "precision", "warnings"), [("Conv(x, w)", None, 1), ("Relu(x)", None, 0), ("Conv(x, w)", "fp16", 0)]
)
def test_a_projection_shortcut_in_float32_is_warned_of(caplog, shortcut, precision, warnings):
    text = f"""g (float[1,16,8,8] x) => (y) {{
        a = Conv(x, w)  b = {shortcut}  [join] c = Add(a, b)  d = Relu(c)  y = Conv(d, w) }}"""
    model = model_from(text, w=np.full((16, 16, 1, 1), 0.1, np.float32))
    warn_of_races(import_model(model, ImportOptions(precision=precision)), "H100")
    assert caplog.text.count("'join' joins two float32 convolutions") == warnings
