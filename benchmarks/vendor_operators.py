"""Plugin nodes at real sizes: agreement with their numpy references, and latency on the GPU beside torch's.

Latency is the median by CUDA events, without copies to and from the host, in float32 with TF32 off. One engine serves
every batch size of a case. Exits with 1 if any result differs.
"""

import argparse
import functools
import statistics
import sys
import tempfile

import numpy as np
import torch
import torchvision
from torch.nn import functional
from zoo import print_header, print_row

import onnx2trt_py
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.models import node_model, with_input_shapes
from onnx2trt_py.testing.oracle import run_oracle

WARM_UP, RUNS = 3, 15
LEVELS = [(100, 134), (50, 67), (25, 34), (13, 17)]  # Of a picture of 800 by 1,066.
TOKENS = sum(height * width for height, width in LEVELS)


def detections(threshold):
    """8,400 boxes and 80 classes. One box in 14 lies on one of 30 objects, and scores well in its class."""

    def make(random, batch):
        owners = random.integers(0, 30, 8400)
        centres = random.random((batch, 30, 2))[:, owners] * 640 + random.random((batch, 8400, 2)) * 16
        halves = 30 + random.random((batch, 8400, 2)) * 16
        scores = random.random((batch, 8400, 80), np.float32) ** 40 * 0.02
        scores[:, np.arange(600), owners[:600]] = random.random((batch, 600))
        inputs = [np.concatenate([centres - halves, centres + halves], 2).astype(np.float32), scores]
        settings = {"score_threshold": threshold, "iou_threshold": 0.45, "max_output_boxes": 100}
        return node_model("EfficientNMS_TRT", inputs, settings, domain="TRT", outputs=4)

    def in_torch(boxes, scores):
        for corners, ratings in zip(boxes, scores, strict=True):
            numbers, labels = torch.nonzero(ratings >= threshold, as_tuple=True)
            best, order = ratings[numbers, labels].topk(min(len(numbers), 5000))
            torchvision.ops.batched_nms(corners[numbers[order]], best, labels[order], 0.45)

    return make, in_torch, (1, 3, 8)


def attention(queries):
    """8 heads of 32 channels, with 4 points on each of 4 levels."""

    def make(random, batch):
        starts = np.cumsum([0] + [height * width for height, width in LEVELS[:-1]])
        value = random.standard_normal((batch, TOKENS, 8, 32), np.float32)
        locations = random.random((batch, queries, 8, 4, 4, 2), np.float32) * 1.1 - 0.05
        weights = random.dirichlet(np.ones(16), (batch, queries, 8)).astype(np.float32)
        inputs = [value, np.int64(LEVELS), starts, locations, weights.reshape(locations.shape[:-1])]
        return node_model("MultiscaleDeformableAttnPlugin_TRT", inputs, {}, constants=(1, 2))

    def in_torch(value, locations, weights):
        planes = value.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in LEVELS], 2)
        grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
        samples = [
            functional.grid_sample(plane.unflatten(2, size), grid, align_corners=False)
            for plane, size, grid in zip(planes, LEVELS, grids, strict=True)
        ]
        return (torch.stack(samples, 3) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum((3, 4))

    return make, in_torch, (1,)


CASES = {
    "nms": detections(0.25),
    "nms-crowded": detections(0.001),
    "attention-decoder": attention(300),
    "attention-encoder": attention(TOKENS),
}


def median_of(timed):
    return f"{statistics.median([timed() for _ in range(WARM_UP + RUNS)][WARM_UP:]):.3f}"


def time_torch(function, tensors):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    function(*tensors)
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def inputs_of(name, batch):
    return CASES[name][0](np.random.default_rng(batch), batch)


def build(name, path):
    smallest, largest = CASES[name][2][0], CASES[name][2][-1]
    model, feeds = inputs_of(name, 1)
    batch = "batch" if largest > smallest else largest
    model = with_input_shapes(model, {port: [batch, *array.shape[1:]] for port, array in feeds.items()})
    onnx2trt_py.build(model, max_shapes={batch: largest} if largest > smallest else None, self_check=False).save(path)


@without_tf32()
def measure(name):
    """Prints a row for each batch size, and tells whether all results agree."""
    with tempfile.TemporaryDirectory() as folder:
        build(name, f"{folder}/plan")
        runner, problems = Runner(Plan.from_file(load_backend(), f"{folder}/plan"), specialize=True), []
    for batch in CASES[name][2]:
        model, feeds = inputs_of(name, batch)
        problems.append(first_mismatch(runner.run(feeds), run_oracle(model, feeds)[1]))
        tensors = [torch.tensor(array, device="cuda") for array in feeds.values()]
        theirs = median_of(functools.partial(time_torch, CASES[name][1], tensors))
        print_row(name, str(batch), median_of(runner.time_again), theirs, problems[-1] or "matches")
    return not any(problems)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    names = arguments.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        arguments.error(f"there is no case {', '.join(sorted(unknown))}")
    print_header("Case", "Batch", "Latency, ms", "torch, ms", "Result")
    failures = sum(not measure(name) for name in names)
    sys.exit(int(failures > 0))
