"""Counts the verdicts of `verify` on imports that are right. None should be a mismatch.

python benchmarks/right_imports.py [--fp16] [--fuzz 0:200] [EXPORT.onnx ...]

The exports are those that sweep.py leaves in its folder, each with its inputs in a .pickle.
"""

import argparse
import collections
import logging
import pickle
import sys
from pathlib import Path

from onnx2trt_py import Onnx2TrtError
from onnx2trt_py.testing import verify

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fuzz.campaign import case_of


def cases(exports, seeds):
    for path in exports:
        yield path.stem, path, [pickle.loads(path.with_suffix(".pickle").read_bytes())[0][0]]
    for seed in range(*map(int, seeds.split(":"))):
        case = case_of(str(seed))
        yield f"graph {seed}", case.model, case.feeds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("exports", nargs="*", type=Path)
    parser.add_argument("--fuzz", default="0:0", help="The seeds of the fuzzer's graphs.")
    parser.add_argument("--fp16", action="store_true")
    options, counts = parser.parse_args(), collections.Counter()
    logging.disable(logging.WARNING)
    for name, model, feeds in cases(options.exports, options.fuzz):
        try:
            result = verify(model, feeds, precision="fp16" if options.fp16 else None)
        except Onnx2TrtError as error:
            verdict, reasons = "not run", [str(error).partition("\n")[0]]
        else:
            verdict, reasons = str(result.verdict), [f"{x.name}: {x.problem}" for x in result.outputs if x.problem]
        counts[verdict] += 1
        if reasons:
            print(f"{name}: {verdict}: {'; '.join(reasons[:3])}", flush=True)
    print(dict(counts))
    return bool(counts["mismatch"])


if __name__ == "__main__":
    sys.exit(main())
