"""How long a fresh interpreter takes to import the package, to print its help, and to finish a tiny first parse.

The cases take turns. Figures are medians over the whole process, with the package's bytecode compiled.
"""

import argparse
import compileall
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import onnx
from zoo import print_header, print_row

TINY = '<ir_version: 10, opset_import: ["": 18]> tiny (float[n] x) => (float[n] y) { y = Relu (x) }'
PARSE = """
import tensorrt_rtx as trt, {0}
logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network()
assert {0}.OnnxParser(network, logger).parse_from_file("tiny.onnx")
"""
CASES = {
    "Python alone": ["-c", "pass"],
    "`import onnx2trt_py`": ["-c", "import onnx2trt_py"],
    "`onnx2trt-py --version`": ["-m", "onnx2trt_py", "--version"],
    "`onnx2trt-py --help`": ["-m", "onnx2trt_py", "--help"],
    "`import onnx`": ["-c", "import onnx"],
    "A first parse": ["-c", PARSE.format("onnx2trt_py")],
    "A first parse with the stock parser": ["-c", PARSE.format("tensorrt_rtx")],
}


def clocks():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), children.ru_utime + children.ru_stime


def measure(arguments, folder):
    start = clocks()
    subprocess.run([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return [after - before for before, after in zip(start, clocks(), strict=True)]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--runs", type=int, default=9)
    runs = arguments.parse_args().runs
    compileall.compile_dir(Path(find_spec("onnx2trt_py").origin).parent, quiet=1)  # As an install does.
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(TINY), Path(folder, "tiny.onnx"))
        rounds = [{name: measure(case, folder) for name, case in CASES.items()} for _ in range(runs)]
    print_header("Process", "Wall time, ms", "CPU time, ms")
    for name in CASES:
        print_row(name, *(f"{statistics.median(one[name][clock] for one in rounds) * 1000:,.0f}" for clock in (0, 1)))


if __name__ == "__main__":
    main()
