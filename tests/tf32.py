"""Runs models with TF32 on, as users have it: on the GPU, or else on the evaluator with the GPU's roundings."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
from helpers import imported, trt

from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.evaluator.step import KERNELS
from onnx2trt_py.testing.execution import run_on_cpu


def run_with_tf32(model, feeds, **options):
    """The model's shapes must be static, and the options picklable."""
    if find_gpu(load_backend()).problem:
        return simulated(imported(model, **options), feeds)
    with mock.patch.dict(os.environ):  # The process starts with its first task.
        os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
        task = _fresh_process().submit(_run_on_gpu, model, feeds, options)
    return task.result()


@functools.cache
def _fresh_process():
    """The tests turn TF32 off, and a process's first use of TensorRT settles that."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _run_on_gpu(model, feeds, options):
    """Through `OnnxParser`, and a builder that knows none of its options."""
    plan = build_plan(imported(model, **options), [])
    return Runner(Plan(trt, plan)).run(feeds)


def simulated(network, feeds):
    kernels = {kind: functools.partial(_dividing_roughly, KERNELS[kind]) for kind in ("ELEMENTWISE", "UNARY", "REDUCE")}
    kernels["POOLING"] = functools.partial(_averaging_roughly, KERNELS["POOLING"])
    with mock.patch.dict(KERNELS, kernels):
        return run_on_cpu(network, feeds, tf32=True)


def _averaging_roughly(kernel, step, x):
    is_exact = step.layer.type.name == "MAX" or max(step.layer.window_size_nd) == 1
    return kernel(step, x) if is_exact else kernel(step, x) * np.float32(1 - 2**-24)


def _dividing_roughly(kernel, step, x, *other):
    """As a GPU does, by a reciprocal that is itself a unit off."""
    operation = step.layer.op.name
    if x.dtype != np.float32 or operation not in ("DIV", "RECIP", "AVG"):
        return kernel(step, x, *other)
    if operation == "AVG":
        mean = kernel(step, x)
        return mean if mean.size == x.size else mean * np.float32(1 - 2**-24)
    dividend, divisor = (x, *other) if other else (1, x)
    return dividend * np.where(divisor == 1, divisor, 1 / divisor * np.float32(1 - 2**-24))
