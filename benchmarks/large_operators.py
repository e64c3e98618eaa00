"""Operators that are composed from many layers, at real sizes: agreement with onnxruntime, and latency on the GPU.

Latency is the median by CUDA events, without copies to and from the host, and with TF32 off.
Exits with 1 if any result differs.
"""

import argparse
import statistics
import sys
import time

import numpy as np
from zoo import print_header, print_row

from onnx2trt_py.backend.api import module_of
from onnx2trt_py.engine.importing import import_model
from onnx2trt_py.engine.plan import Engine
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.execution import build_for
from onnx2trt_py.testing.models import node_model
from onnx2trt_py.testing.oracle import run_oracle

COUNT = 100_000
WARM_UP, RUNS = 3, 15


def node(operator, *inputs, constants=(), outputs=1, **attributes):
    return node_model(operator, inputs, attributes, opset=18, outputs=outputs, constants=constants)


def uniform(random, *shape):
    return random.random(shape, np.float32)


def scatter_elements(reduction):
    def make(random):
        base, updates = uniform(random, 10_000) + 0.5, uniform(random, COUNT) + 0.5
        return node("ScatterElements", base, random.integers(0, 10_000, COUNT), updates, reduction=reduction)

    return make


def scatter_rows(random):
    indices = random.integers(0, 10_000, (COUNT, 1))
    return node("ScatterND", uniform(random, 10_000, 64), indices, uniform(random, COUNT, 64), reduction="add")


def suppression(random):
    """Boxes crowd around 60 objects, and each scores well in its object's class, as a detector's do."""
    owners = random.integers(0, 60, 8400)
    centers = (uniform(random, 60, 2) * 640)[owners] + uniform(random, 8400, 2) * 40
    halves = 20 + uniform(random, 8400, 2) * 40
    scores = uniform(random, 80, 8400) * 0.26
    scores[owners, np.arange(8400)] = uniform(random, 8400)
    boxes = np.concatenate([centers - halves, centers + halves], 1)
    return node("NonMaxSuppression", boxes[None], scores[None], [100], [0.45], [0.25], constants=(2, 3, 4))


def roi_align(random):
    corners = uniform(random, 1000, 2) * 400
    regions = np.concatenate([corners, corners + 16 + uniform(random, 1000, 2) * 380], 1)
    settings = {"output_height": 7, "output_width": 7, "sampling_ratio": 2, "spatial_scale": 1 / 16}
    return node("RoiAlign", uniform(random, 1, 256, 50, 50), regions, np.zeros(1000, np.int64), **settings)


def short_time_transform(random):
    signal = (uniform(random, 1, 160_000, 1) - 0.5) / 10
    return node("STFT", signal, 160, np.hanning(512).astype(np.float32), 512, constants=(1, 2, 3))


CASES = {
    **{f"ScatterElements-{reduction}": scatter_elements(reduction) for reduction in ("add", "mul", "max", "min")},
    "ScatterND-add": scatter_rows,
    "NonZero": lambda random: node("NonZero", uniform(random, 250, 400).round()),
    "Unique": lambda random: node("Unique", random.integers(-20_000, 20_000, COUNT), outputs=4),
    "Unique-unsorted": lambda random: node("Unique", uniform(random, COUNT).round(4), outputs=4, sorted=0),
    "TopK": lambda random: node("TopK", uniform(random, COUNT), [10_000], constants=(1,), outputs=2),
    "NonMaxSuppression": suppression,
    "RoiAlign": roi_align,
    "STFT": short_time_transform,
}


@without_tf32()
def measure(name):
    """Prints a row, and tells whether the results agree."""
    model, feeds = CASES[name](np.random.default_rng(0))
    network = import_model(model)
    start = time.perf_counter()
    plan = build_for(network, feeds)
    building = time.perf_counter() - start
    runner = Runner(Engine(module_of(network), plan), specialize=True)
    oracle, expected = run_oracle(model, feeds)
    problem = first_mismatch(runner.run(feeds), expected)
    latency = statistics.median([runner.time_again() for _ in range(WARM_UP + RUNS)][WARM_UP:])
    print_row(name, str(network.num_layers), f"{building:.1f}", f"{latency:.3f}", problem or f"matches {oracle}")
    return problem is None


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    names = arguments.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        arguments.error(f"there is no case {', '.join(sorted(unknown))}")
    print_header("Case", "Layers", "Build, s", "Latency, ms", "Result")
    failures = 0
    for name in names:
        try:
            failures += not measure(name)
        except Onnx2TrtError as error:
            failures += 1
            print_row(name, "", "", "", str(error))
    sys.exit(int(failures > 0))
