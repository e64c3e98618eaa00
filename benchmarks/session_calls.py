"""What `InferenceSession.run` costs on numpy arrays, beside a hand-written TensorRT loop with the same copies.

The models are tiny, so that the GPU's own time hides nothing. The callers take turns, and figures are medians of the
wall time. Needs a GPU.
"""

import logging
import os
import statistics
import tempfile
import time

import numpy as np
import onnx.parser
from cuda.bindings import runtime as cuda
from zoo import print_header, print_row

import onnx2trt_py
from onnx2trt_py.backend.loading import load_backend

ROUNDS, CALLS_A_ROUND, ROOM = 10, 200, 1 << 20
MODELS = {
    "One input and one output": "(float[n, 256] a) => (float[n, 256] y) { y = Sigmoid(a) }",
    "Three inputs and two outputs": """(float[n, 256] a, float[n, 256] b, float[n, 256] c)
        => (float[n, 256] y, float[n, 256] z) { s = Add(a, b) y = Tanh(s) z = Mul(y, c) }""",
}


def by_hand(model, runtime_checks):
    """Memory is bound once. Shapes are set when they change, and each call gives new arrays."""
    trt, copy = load_backend(), cuda.cudaMemcpyKind.cudaMemcpyDefault
    with tempfile.NamedTemporaryFile() as file:
        onnx2trt_py.build(model, max_shapes={"n": 8}, runtime_checks=runtime_checks, self_check=False).save(file.name)
        runtime = trt.Runtime(trt.Logger())
        with open(file.name, "rb") as saved:
            engine = runtime.deserialize_cuda_engine(saved.read())
    context, (_, stream) = engine.create_execution_context(), cuda.cudaStreamCreate()
    memory = {name: int(cuda.cudaMalloc(ROOM)[1]) for name in engine}
    for name, address in memory.items():
        context.set_tensor_address(name, address)
    outputs = [name for name in engine if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
    types, shapes = {name: trt.nptype(engine.get_tensor_dtype(name)) for name in outputs}, {}

    def call(feeds, _alive=(runtime, engine)):
        for name, array in feeds.items():
            if shapes.get(name) != array.shape:
                context.set_input_shape(name, array.shape)
                shapes[name] = array.shape
            cuda.cudaMemcpyAsync(memory[name], array.ctypes.data, array.nbytes, copy, stream)
        context.execute_async_v3(int(stream))
        results = [np.empty(context.get_tensor_shape(name), types[name]) for name in outputs]
        for name, array in zip(outputs, results, strict=True):
            cuda.cudaMemcpyAsync(array.ctypes.data, memory[name], array.nbytes, copy, stream)
        cuda.cudaStreamSynchronize(stream)
        return results

    return call


def medians(callers, calls):
    times = [[] for _ in callers]
    for _ in range(ROUNDS):
        for caller, own in zip(callers, times, strict=True):
            for feeds in calls * (CALLS_A_ROUND // len(calls)):
                start = time.perf_counter()
                caller(feeds)
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main():
    logging.disable(logging.WARNING)
    os.environ["ONNX2TRT_PY_CACHE_SIZE"] = "0"
    print_header("Model", "Shapes", "Session, ms", "By hand, ms", "By hand with no run-time checks, ms")
    for title, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}')
        session = onnx2trt_py.InferenceSession(model, max_shapes={"n": 8}, self_check=False)
        callers = [lambda feeds, session=session: session.run(None, feeds), by_hand(model, True), by_hand(model, False)]
        generator, names = np.random.default_rng(0), [port.name for port in model.graph.input]
        calls = [{name: generator.random((rows, 256), np.float32) for name in names} for rows in (8, 3)]
        for feeds in calls:
            ours, *others = (caller(feeds)[0] for caller in callers)
            np.testing.assert_allclose(others, [ours] * 2, rtol=1e-5)
        time.sleep(2)  # TensorRT-RTX compiles kernels for these shapes in the background.
        for shapes, chosen in (("constant", calls[:1]), ("alternating", calls)):
            print_row(title, shapes, *(f"{median:.3f}" for median in medians(callers, chosen)))


if __name__ == "__main__":
    main()
