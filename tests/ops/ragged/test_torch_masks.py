"""Everyday PyTorch whose sizes depend on data, from both exporters, through `OnnxParser` and a plain builder."""

import numpy as np
import onnx
import pytest
from helpers import plain_engine

torch = pytest.importorskip("torch", reason="the models are exported here")


def assign(x):
    y, mask = torch.zeros_like(x), x > 0
    y[mask] = x[mask].sqrt()
    return y


def increment(x):
    y = x.clone()
    y[x > 0] += 1
    return y


def both_sides(x):
    y, mask = torch.zeros_like(x), x > 0
    y[~mask] = x[~mask] * 3
    y[mask] = x[mask].exp()
    return y


def on_rows(x):
    y, mask = x.clone(), x[:, 0] > 0
    y[mask] = x[mask].flip(-1).softmax(1)
    return y


def scatter(x):
    return x.masked_scatter(x > 0, x[x > 0] * 2)


def repeat(x):
    return torch.repeat_interleave(x, (x[:, 0].abs() * 3).long(), dim=0)


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("function", [assign, increment, both_sides, on_rows, scatter, repeat])
def test_masks(function, dynamo, dynamic, tmp_path):
    images = [np.random.default_rng(n).standard_normal((n, 4), np.float32) for n in (66, 7 if dynamic else 66)]
    images.append(-abs(images[1]) / 100)  # Nothing is chosen.
    axes = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    names = {"input_names": ["x"], "output_names": ["y"], "opset_version": 18} | (axes if dynamic else {})
    torch.onnx.export(Model(function), (torch.from_numpy(images[0]),), tmp_path / "m.onnx", dynamo=dynamo, **names)
    for x, found in zip(
        images, plain_engine(onnx.load(tmp_path / "m.onnx"), [{"x": x} for x in images])[1], strict=True
    ):
        np.testing.assert_allclose(found["y"], function(torch.from_numpy(x)), rtol=1e-5, atol=1e-6)
