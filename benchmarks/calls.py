"""The cost of calling an `Engine` on CUDA tensors, beside a hand-written TensorRT loop and Polygraphy's TrtRunner.

ResNet-50 at batch 1. Each call is followed by a wait for the GPU. The callers take turns, and figures are medians of
the wall time. Needs torch with CUDA, and TensorRT-RTX.
"""

import argparse
import atexit
import os
import statistics
import time
from pathlib import Path

import tensorrt_rtx as trt
import torch
from zoo import CACHE, MODELS, print_header, print_row

import onnx2trt_py

INPUT, OUTPUT, SHAPE = "pixel_values", "output", (1, 3, 224, 224)
WARM_UP, ROUNDS, CALLS_A_ROUND = 10, 5, 40


def by_hand(context, image):
    """The least that TensorRT needs: everything is bound once, and each call overwrites the last result."""
    output = torch.empty((1, 1000), dtype=image.dtype, device="cuda")
    context.set_input_shape(INPUT, SHAPE)
    context.set_tensor_address(INPUT, image.data_ptr())
    context.set_tensor_address(OUTPUT, output.data_ptr())
    stream = torch.cuda.current_stream().cuda_stream
    return lambda: context.execute_async_v3(stream) and output


def with_polygraphy(context, image):
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    from polygraphy.backend.trt import TrtRunner

    runner = TrtRunner(context)
    runner.activate()
    atexit.register(runner.deactivate)
    return lambda: runner.infer({INPUT: image}, copy_outputs_to_host=False)[OUTPUT]


def with_engine(path, image, **options):
    engine = onnx2trt_py.Engine.load(path, runtime_cache=path.with_suffix(".cache"), **options)
    engine({INPUT: image})
    return lambda: engine({INPUT: image})[OUTPUT]


def milliseconds(call):
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def compare(path, dtype):
    image = torch.randn(SHAPE, dtype=dtype, device="cuda")
    own, default = torch.cuda.Stream(), torch.cuda.default_stream()
    torch.cuda.synchronize()
    torch.cuda.set_stream(own)
    ours = with_engine(path, image)
    runtime = trt.Runtime(trt.Logger())
    engine = runtime.deserialize_cuda_engine(path.read_bytes())
    config = engine.create_runtime_config()
    cache = config.create_runtime_cache()
    cache.deserialize(path.with_suffix(".cache").read_bytes())
    config.set_runtime_cache(cache)
    callers = {
        "Hand-written loop": (own, by_hand(engine.create_execution_context(config), image)),
        "`Engine`": (own, ours),
        "`Engine`, default stream": (default, ours),
        "`Engine`, `cuda_graphs=True`": (own, with_engine(path, image, cuda_graphs=True)),
        "`Engine`, `cuda_graphs=False`": (own, with_engine(path, image, cuda_graphs=False)),
        "Polygraphy's `TrtRunner`": (own, with_polygraphy(engine.create_execution_context(config), image)),
    }
    times = {name: [] for name in callers}
    for _ in range(ROUNDS):
        for name, (stream, call) in callers.items():
            torch.cuda.set_stream(stream)
            times[name] += [milliseconds(call) for _ in range(WARM_UP + CALLS_A_ROUND)][WARM_UP:]
    expected, least = callers["Hand-written loop"][1](), statistics.median(times["Hand-written loop"])
    print_header("Caller", "ms", "Ratio", "Relative difference of the result")
    for name, (_, call) in callers.items():
        median, difference = statistics.median(times[name]), (call() - expected).norm() / expected.norm()
        print_row(name, f"{median:.3f}", f"{median / least:.2f}", f"{difference:.0e}")


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("name", nargs="?", default="resnet50", choices=["resnet50", "resnet50-fp16"])
    arguments.add_argument("--random-weights", action="store_true", help="export without downloading")
    arguments.add_argument("--engine", type=Path, help="where to keep the engine, which is built if it is not there")
    options = arguments.parse_args()
    path = options.engine or CACHE / f"{options.name}.engine"
    if not path.exists():
        model = MODELS[options.name].path(options.random_weights)
        onnx2trt_py.build(model, shapes={INPUT: SHAPE}, self_check=False).save(path)
    compare(path, torch.float16 if options.name.endswith("fp16") else torch.float32)
