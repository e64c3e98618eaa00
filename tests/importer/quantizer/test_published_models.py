"""On the GPU, quantized engines of real models are as close to the float model as the evaluator says."""

import json

import numpy as np
import onnxruntime
import pytest
from helpers import model_from

from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.execution import run_on_cpu

pytestmark = [pytest.mark.gpu, pytest.mark.download, pytest.mark.self_check]


def downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(repository, file), "rb") as stream:
        return stream.read()


def minilm(generator):
    def sentences():
        ids = generator.integers(2000, 12000, (4, 24))
        ids[:, 0], ids[:, -1] = 101, 102
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    return downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), [sentences() for _ in range(10)]


def resnet_18(generator):
    """Its convolutions, put together from the published weights, so that no exporter is needed."""
    content = downloaded("microsoft/resnet-18", "model.safetensors")
    start = 8 + int.from_bytes(content[:8], "little")
    index, nodes, weights = json.loads(content[8:start]), [], {}

    def weight(name):
        first, last = index[name]["data_offsets"]
        return np.frombuffer(content[start + first : start + last], np.float32).reshape(index[name]["shape"])

    def node(text):
        nodes.append(f"t{len(nodes)} = {text}")
        return f"t{len(nodes) - 1}"

    def convolution(x, name, stride):
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (weight(f"resnet.{name}.normalization.{part}") for part in parts)
        kernel, gain, n = weight(f"resnet.{name}.convolution.weight"), gain / np.sqrt(variance + 1e-5), len(nodes)
        weights.update({f"w{n}": kernel * gain[:, None, None, None], f"b{n}": bias - mean * gain})
        return node(f"Conv<strides={[stride] * 2}, pads={[kernel.shape[2] // 2] * 4}>({x}, w{n}, b{n})")

    x = node(f"Relu({convolution('x', 'embedder.embedder', 2)})")
    x = node(f"MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>({x})")
    for stage, block in np.ndindex(4, 2):
        name, stride = f"encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
        y = convolution(node(f"Relu({convolution(x, f'{name}.layer.0', stride)})"), f"{name}.layer.1", 1)
        x = convolution(x, f"{name}.shortcut", 2) if stride == 2 else x
        x = node(f"Relu({node(f'Add({x}, {y})')})")
    model = model_from(f"g (float[2,3,96,96] x) => (float[2,512,3,3] {x}) {{ {'  '.join(nodes)} }}", **weights)
    pictures = generator.standard_normal((10, 2, 3, 12, 12), np.float32).repeat(8, 3).repeat(8, 4)
    return model.SerializeToString(), [{"x": one} for one in pictures]


@pytest.mark.parametrize(
    ("case", "precision"),
    [(minilm, "int8"), (minilm, "fp8"), (minilm, "int4"), (resnet_18, "int8"), (resnet_18, "fp8")],
)
def test_the_engine_is_as_close_as_the_evaluator_says(case, precision):
    model, (*samples, unseen) = case(np.random.default_rng(0))
    shapes = {name: x.shape for name, x in unseen.items()}
    built = compile(model, Settings.of({"precision": precision, "samples": samples, "shapes": shapes}))
    (expected,) = onnxruntime.InferenceSession(model).run(None, unseen)
    (on_cpu,), (on_gpu,) = run_on_cpu(built.network, unseen).values(), Runner(built.plan).run(unseen).values()
    assert built.self_check.compared and built.self_check.repair is None
    assert relative_error(on_gpu, expected) == pytest.approx(relative_error(on_cpu, expected), rel=0.25)
    assert relative_error(on_gpu, expected) < 0.3
