"""The examples check themselves, on the GPU if there is one. So does the code on the page about custom operators."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from onnx2trt_py.importer.registry import USER
from onnx2trt_py.testing import check_node

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def no_converters_left_behind(monkeypatch):
    monkeypatch.setattr(USER, "_table", {})


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "is right" in capsys.readouterr().out


@pytest.mark.parametrize(("image", "size"), [((5, 9), (3, 4)), ((2, 3), (5, 7)), ((8, 6), (4, 1)), ((1, 1), (2, 1))])
def test_adaptive_pooling_at_other_sizes(image, size):
    in_numpy = runpy.run_path(str(ROOT / "examples/adaptive_pooling.py"))["in_numpy"]
    x = np.random.default_rng(1).standard_normal((1, 2, *image), np.float32)
    check_node("AdaptiveAveragePool", x, domain="com.acme", output_size=size, expected=in_numpy(x, *size), build=False)


def test_the_code_in_the_docs_runs():
    page = (ROOT / "docs/custom-operators.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "page"})
    assert USER.find("com.acme", "BiasSwish", 1)
