"""Runs the exports of `genai_export.py` on a prompt and then step by step, and compares the logits with transformers'.

Each goes through `OnnxParser` with a plain builder, and through `build`. Without a GPU the engines are only built,
and the CPU evaluator gives the values. Exits with 1 unless each is right, or is refused with the option to export with.
"""

import argparse
import functools
import sys
from pathlib import Path

import numpy as np
import onnx

import onnx2trt_py
from onnx2trt_py.backend.api import inputs_of
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.testing.execution import run_on_cpu

STEPS = (7, 1, 1, 1, 5, 1, 1, 1, 1, 1)  # Tokens in each call. Gemma's window has 4.
# Of the relative error, by the model's type, with TF32 off. bfloat16 has three bits fewer than float16.
TOLERANCES = {onnx.TensorProto.FLOAT: 1e-4, onnx.TensorProto.FLOAT16: 2e-2, onnx.TensorProto.BFLOAT16: 1.6e-1}
RANGES = {
    "batch_size": (1, 2),
    "sequence_length": (1, max(STEPS)),
    "total_sequence_length": (1, sum(STEPS)),
    "past_sequence_length": (0, sum(STEPS)),
    "past_sliding_length": (0, sum(STEPS)),
}


def dimensions(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def through_parser(model, trt, gpu):
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = onnx2trt_py.OnnxParser(network, logger)
    if not parser.parse(model):
        raise onnx2trt_py.Onnx2TrtError(parser.get_error(0).desc())
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    declared = {port.name: dimensions(port) for port in model.graph.input}
    for tensor in inputs_of(network):
        pairs = zip(declared[tensor.name], tensor.shape, strict=True)
        least, most = zip(*(RANGES[name] if size < 0 else (size, size) for name, size in pairs), strict=True)
        profile.set_shape(tensor.name, least, most, most)
    config.add_optimization_profile(profile)
    if gpu.needs_own_target:
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise RuntimeError("the builder failed")
    return Runner(Plan(trt, memoryview(plan))).run if gpu.usable else functools.partial(run_on_cpu, network)


def through_build(model, trt, gpu):
    used = {name for port in model.graph.input for name in dimensions(port)}
    least, most = ({name: ends[end] for name, ends in RANGES.items() if name in used} for end in (0, 1))
    return onnx2trt_py.build(model, min_shapes=least, max_shapes=most, device=None if gpu.usable else "cpu")


def largest_error(model, run, arrays):
    """The caches start empty, and each call gets what the last one gave."""
    types = {
        port.name: onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type) for port in model.graph.input
    }
    batch, errors, end = len(arrays["logits"]), [], 0
    sizes = {"batch_size": batch, "kv_cache_dim": 32, "past_sequence_length": 0, "past_sliding_length": 0}
    pasts = [port for port in model.graph.input if port.name.startswith("past")]
    state = {port.name: np.zeros([sizes.get(name, name) for name in dimensions(port)]) for port in pasts}
    positions = arrays.get("position_ids", np.tile(np.arange(sum(STEPS)), (batch, 1)))
    for tokens in STEPS:
        new, end = slice(end, end + tokens), end + tokens
        feeds = state | {name: arrays[name][:, new] for name in ("input_ids", "inputs_embeds")}
        feeds |= {"attention_mask": np.ones((batch, end)), "position_ids": positions[..., new]}
        results = run({name: feeds[name].astype(dtype) for name, dtype in types.items()})
        state = {name: results["present" + name[name.index(".") :]] for name in state}
        logits = results["logits"].astype(np.float32)  # A pruned head gives only the last token's.
        errors.append(relative_error(logits, arrays["logits"][:, end - logits.shape[1] : end]))
    return np.max(errors)


def verdict(path, route, trt, gpu):
    model, family = onnx.load(path), path.stem.split("-")[0]
    tolerance = TOLERANCES[
        next(port for port in model.graph.input if port.name.endswith(".key")).type.tensor_type.elem_type
    ]
    try:
        error = largest_error(model, route(model, trt, gpu), dict(np.load(path.with_name(f"{family}.npz"))))
    except Exception as failure:  # Whatever the stage's library raises is the result.
        _, found, option = str(failure).partition("onnxruntime-genai's option ")
        return (
            f"refused for {option.split()[0].rstrip('.')}"
            if found
            else f"FAILED: {' '.join(str(failure).split())[:400]}"
        )
    return f"{error:.1e}" if error <= tolerance else f"FAILED: off by {error:.1e}"


@without_tf32()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="*", help="of the exports' names")
    arguments = parser.parse_args()
    gpu, failed = find_gpu(trt := load_backend("auto")), False
    if not (paths := sorted(arguments.folder.glob(f"{arguments.pattern}.onnx"))):
        parser.error("no export matches")
    print(f"| Export | OnnxParser, on the {gpu.name if gpu.usable else 'CPU evaluator'} | build |\n|---|---|---|")
    for path in paths:
        verdicts = [verdict(path, route, trt, gpu) for route in (through_parser, through_build)]
        failed |= any(one.startswith("FAILED") for one in verdicts)
        print("|", " | ".join([path.stem, *verdicts]), "|", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
