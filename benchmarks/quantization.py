"""Quantization at import beside NVIDIA's ModelOpt, with published weights and on held-out samples. It needs no GPU.

    python benchmarks/quantization.py --modelopt PYTHON [MODEL ...] [--formats int8 ...] [--sides ours ...] [--tenfold]

PYTHON is the interpreter of an environment with `nvidia-modelopt[onnx]`. Making the models and samples needs the
`export` extra, and the data that `quantization_samples.py` names. Each result is kept under `--work`, so a run resumes.
"""

import argparse
import itertools
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from quantization_samples import SAMPLES
from zoo import CACHE, MODELS, print_header, print_row

import onnx2trt_py
from onnx2trt_py.importer.quantizer.rounding import BLOCK

# ModelOpt's, the simplest first. With "+weights", it is told to quantize nothing but the products with weights.
METHODS = {
    "int8": ("max", "entropy", "max+weights", "entropy+weights"),
    "fp8": ("max", "entropy", "max+weights"),
    "int4": ("rtn_dq", "awq_clip", "awq_lite"),
}
MODELOPT = """import json, sys, numpy
from modelopt.onnx.quantization import quantize
quantize(sys.argv[1], calibration_data=dict(numpy.load(sys.argv[2])), **json.loads(sys.argv[3]))"""
SIDES = "ours", "modelopt", "stock"
PRODUCTS = "Conv", "Gemm", "MatMul"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "ORT_INTRA_OP_NUM_THREADS": "1"}  # Threads that wait would count as CPU time.


def load(path):
    with np.load(path) as arrays:
        return dict(arrays)


def relative_error(found, expected):
    return math.sqrt(np.square(found - expected, dtype=float).sum() / np.square(expected, dtype=float).sum())


def session_of(model):
    """Unoptimized, so that each QuantizeLinear and DequantizeLinear is computed as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Case:
    """A model, its samples, and the float model's first output on the held-out ones."""

    def __init__(self, name, work):
        self.name, self.folder, self.model = name, work / name, MODELS[name].path()
        self.held_out = [load(path) for path in sorted(self.samples("held-out").iterdir())]
        self.shapes = {name: array.shape for name, array in self.held_out[0].items()}
        if not (expected := self.folder / "expected.npy").exists():
            np.save(expected, self.outputs_of(self.model))
        self.expected = np.load(expected, mmap_mode="r")

    def samples(self, purpose):
        """A folder with one file for each sample."""
        feeds, calibrating, held_out = SAMPLES[self.name]
        count = {"held-out": held_out, "calibration": calibrating, "tenfold": 10 * calibrating}[purpose]
        if not (folder := self.folder / purpose).exists():
            chosen = list(itertools.islice(feeds(purpose == "held-out"), count))
            if len(chosen) < count:
                raise SystemExit(f"{self.name} has only {len(chosen)} samples, and {purpose} takes {count}")
            folder.mkdir(parents=True)
            for index, feed in enumerate(chosen):
                np.savez(folder / f"{index:04}.npz", **feed)
        return folder

    def outputs_of(self, model):
        session = session_of(str(model))
        return np.stack([session.run(None, feed)[0] for feed in self.held_out])

    def judged(self, outputs):
        outputs = np.asarray(outputs, np.float32)
        figures = {"error": relative_error(outputs, self.expected)}
        if self.name == "minilm":
            tokens = np.array([feed["attention_mask"] for feed in self.held_out], bool)
            figures["without padding"] = relative_error(outputs[tokens], self.expected[tokens])
        if self.name == "smollm2":
            figures["perplexity"] = self.perplexity(outputs)
        return figures

    def perplexity(self, outputs):
        losses = []
        for feed, (logits,) in zip(self.held_out, outputs, strict=True):
            shifted = logits[:-1] - logits[:-1].max(-1, keepdims=True)
            following = feed["input_ids"][0, 1:]
            losses += [np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(following)), following]]
        return float(np.exp(np.mean(losses)))

    def measure(self, key, function, *arguments):
        if not (path := self.folder / f"{key}.json").exists():
            path.write_text(json.dumps(function(self, *arguments)))
            print(self.name, key, path.read_text(), file=sys.stderr, flush=True)

    def result(self, key):
        """Empty if it has not been measured."""
        path = self.folder / f"{key}.json"
        return json.loads(path.read_text()) if path.exists() else {}


def cost_of(*command, output=None):
    """The CPU time of a command with its children, and the peak memory of the largest of these processes."""
    with tempfile.TemporaryFile("w+") as log, tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would start with this one's peak. GNU time is small.
        timed = ["time", "--quiet", "--format=%U %S %M", f"--output={usage.name}", *map(str, command)]
        status = subprocess.run(timed, stdout=output or log, stderr=log, env=os.environ | ONE_THREAD).returncode
        user, system, peak = map(float, usage.read().split())
        log.seek(0)
        failure = {"failure": f"status {status}: {log.read().strip()[-300:]}"} if status else {}
    return {"seconds": user + system, "megabytes": peak / 1024} | failure


def weight_products(model, inputs):
    variable = set(inputs)
    for node in model.graph.node:
        if node.op_type in PRODUCTS and sum(name in variable for name in node.input[:2]) == 1:
            yield node
        if variable.intersection(node.input):
            variable.update(node.output)


def quantized_share(path, feed, weights_alone):
    """Of the multiplications by weights in an ONNX file, those whose factors come from DequantizeLinear."""
    model = onnx.load(path)
    dequantized, products = set(), list(weight_products(model, feed))
    for node in model.graph.node:
        is_view = node.op_type in ("Cast", "Reshape", "Transpose") and node.input[0] in dequantized
        if is_view or node.op_type.endswith("DequantizeLinear"):
            dequantized.update(node.output)
    del model.graph.output[:]
    for tensor in {name for node in products for name in (node.input[1], node.output[0])}:
        model.graph.node.append(onnx.helper.make_node("Shape", [tensor], [f"shape of {tensor}"]))
        model.graph.output.add(name=f"shape of {tensor}")
    names = [output.name.removeprefix("shape of ") for output in model.graph.output]
    shapes = dict(zip(names, session_of(model.SerializeToString()).run(None, feed), strict=True))
    counts = [0, 0]
    for node in products:
        weights, result = shapes[node.input[1]], shapes[node.output[0]]
        columns = result[1 if node.op_type == "Conv" else -1]
        is_quantized = dequantized.issuperset(node.input[1 if weights_alone else 0 : 2])
        counts[is_quantized] += int(result.prod()) * int(weights.prod() // columns)
    return counts[True] / sum(counts)


def modelopt(case, format, method, python, purpose="calibration"):
    feeds = [load(path) for path in sorted(case.samples(purpose).iterdir())]
    result = case.folder / f"modelopt-{format}-{method}.onnx"
    with tempfile.TemporaryDirectory() as name:  # ModelOpt writes beside the model.
        folder = Path(name)
        onnx.save(onnx.load(case.model), folder / "model.onnx")
        np.savez(folder / "samples.npz", **{name: np.concatenate([one[name] for one in feeds]) for name in case.shapes})
        keywords = {
            "quantize_mode": format,
            "calibration_method": method.partition("+")[0],
            "block_size": BLOCK,
            "high_precision_dtype": "fp32",
            "calibration_eps": ["cpu"],
            "calibration_shapes": shapes_text(case),
            "output_path": str(folder / "quantized.onnx"),
        }
        if method.endswith("+weights"):
            model = onnx.load(case.model, load_external_data=False)
            names = [f"{re.escape(node.name)}$" for node in weight_products(model, case.shapes)]
            keywords |= {"op_types_to_quantize": PRODUCTS, "nodes_to_quantize": names}
        figures = cost_of(python, "-c", MODELOPT, folder / "model.onnx", folder / "samples.npz", json.dumps(keywords))
        if "failure" in figures or purpose != "calibration":
            return figures
        shutil.move(folder / "quantized.onnx", result)
    share = quantized_share(result, feeds[0], weights_alone=format == "int4")
    return figures | case.judged(case.outputs_of(result)) | {"share": share}


def shapes_text(case):
    return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in case.shapes.items())


def stock(case, format):
    """The stock parser and the builder, on the file of ModelOpt's simplest method."""
    with tempfile.TemporaryDirectory() as name:
        profiles = Path(name, "profiles.json")
        profiles.write_text(json.dumps([{name: [shape] * 3 for name, shape in case.shapes.items()}]))
        model = case.folder / f"modelopt-{format}-{METHODS[format][0]}.onnx"
        return cost_of(sys.executable, Path(__file__).with_name("stock_build.py"), model, profiles, Path(name, "plan"))


def ours(case, format, purpose="calibration"):
    """The command is timed. The evaluator then computes the network that its saved scales give."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as output:
        scales = Path(name, "scales.npz")
        figures = cost_of(
            *(sys.executable, "-m", "onnx2trt_py", "build", case.model, f"--{format}", "-o", Path(name, "plan")),
            *("--samples", case.samples(purpose), "--shapes", shapes_text(case), "--save-scales", scales),
            *("--compute-capabilities", "89", "--json"),
            output=output,
        )
        if "failure" in figures or purpose != "calibration":
            return figures
        output.seek(0)
        report = json.load(output)
        engine = onnx2trt_py.build(
            case.model, precision=format, calibration_table=scales, shapes=case.shapes, device="cpu"
        )
    products = report["quantized_products"]["products"] if report["quantized_products"] else []
    return (
        figures
        | case.judged([next(iter(engine(feed).values())) for feed in case.held_out])
        | {"share": report["calibration"]["share"], "products": len(products)}
        | {key: sum(bool(one[key]) for one in products) for key in ("in_8_bits", "stray_conversions")}
    )


def measure(case, format, options):
    purpose, suffix = ("tenfold", "-tenfold") if options.tenfold else ("calibration", "")
    if "ours" in options.sides:
        case.measure(f"ours-{format}{suffix}", ours, format, purpose)
    for method in METHODS[format] if "modelopt" in options.sides else ():
        if method in options.methods:
            case.measure(f"modelopt-{format}-{method}{suffix}", modelopt, format, method, options.modelopt, purpose)
    if "stock" in options.sides and "error" in case.result(f"modelopt-{format}-{METHODS[format][0]}"):
        case.measure(f"stock-{format}", stock, format)


def cell(figures, key, form):
    return "fails" if "failure" in figures else format(figures[key], form) if key in figures else "not run"


def print_tables(cases, formats):
    rows = []
    for case, format in itertools.product(cases, formats):
        tried = {method: case.result(f"modelopt-{format}-{method}") for method in METHODS[format]}
        best = min(tried, key=lambda method: np.nan_to_num(tried[method].get("error", np.inf), nan=np.inf))
        rows.append((case, format, case.result(f"ours-{format}"), best, tried[best]))

    print_header("Model", "Format", "Our error", "ModelOpt's", "Ratio", "Our share", "ModelOpt's", "Its method")
    ratios = {format: [] for format in formats}
    for case, format, own, method, peer in rows:
        ratio = {"ratio": own["error"] / peer["error"]} if "error" in own and "error" in peer else {}
        ratios[format] += ratio.values() if case.name != "minilm" else []
        errors, shares = ([cell(one, *what) for one in (own, peer)] for what in (("error", ".3f"), ("share", ".0%")))
        print_row(case.name, format, *errors, cell(ratio, "ratio", ".2f"), *shares, f"`{method}`")
    for format, found in ratios.items():
        if found:
            print(f"{format}: {statistics.geometric_mean(found):.2f} in geometric mean of {len(found)}, without minilm")
    for case, format, own, _, peer in rows:
        if case.name == "minilm":
            print(f"Without padding in {format}:", *(cell(one, "without padding", ".3f") for one in (own, peer)))
        if case.name == "smollm2":
            sides = " and ".join(cell(one, "perplexity", ".1f") for one in (own, peer))
            print(f"Perplexity in {format}: {sides}; {case.perplexity(case.expected):.1f} in float32")

    print()
    costs = "Our seconds", "ModelOpt's best", "Its simplest", "Stock build", "Our MB", "ModelOpt's best"
    print_header("Model", "Format", *costs, "Products", "In 8 bits", "Stray conversions")
    for case, format, own, _, peer in rows:
        simplest, build = case.result(f"modelopt-{format}-{METHODS[format][0]}"), case.result(f"stock-{format}")
        seconds = [cell(one, "seconds", ".0f") for one in (own, peer, simplest, build)]
        kernels = [cell(own, key, "d") for key in ("products", "in_8_bits", "stray_conversions")]
        print_row(case.name, format, *seconds, *(cell(one, "megabytes", ",.0f") for one in (own, peer)), *kernels)

    print()
    print_header("Model", "Run", "MB", "With ten times the samples")
    for case in cases:
        for path in sorted(case.folder.glob("*-tenfold.json")):
            keys = path.stem.removesuffix("-tenfold"), path.stem
            print_row(case.name, keys[0], *(cell(case.result(key), "megabytes", ",.0f") for key in keys))


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("names", nargs="*", default=list(SAMPLES), metavar="MODEL", help=", ".join(SAMPLES))
    arguments.add_argument("--formats", nargs="+", default=list(METHODS), choices=METHODS)
    arguments.add_argument("--methods", nargs="+", default=sum(METHODS.values(), ()), help="those of ModelOpt to try")
    arguments.add_argument("--sides", nargs="*", default=SIDES, choices=SIDES, help="with none, it only prints")
    arguments.add_argument("--tenfold", action="store_true", help="measure memory with ten times the samples")
    arguments.add_argument("--modelopt", default=sys.executable, metavar="PYTHON")
    arguments.add_argument("--work", type=Path, default=CACHE.parent / "quantization")
    options = arguments.parse_args()
    cases = [Case(name, options.work) for name in options.names]
    for case, name in itertools.product(cases, options.formats):
        measure(case, name, options)
    print_tables(cases, options.formats)
