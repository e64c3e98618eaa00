"""Runs random graphs, or saved ones, as engines against onnxruntime. With no GPU they are built and evaluated."""

import argparse
import collections
import functools
import os
import sys
from pathlib import Path

from fuzz.campaign import case_of, save_shrunk, verdicts


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("cases", nargs="+", help="seeds as FIRST:END, or .onnxtxt files with an .npz beside each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--stock", action="store_true", help="import with TensorRT's own parser")
    parser.add_argument("--bounded", action="store_true", help="let the import know the profile, as `build` does")
    parser.add_argument("--fixed", action="store_true", help="build for one shape, which gives other kernels")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="shrink each failure, and write it here")
    options = parser.parse_args()
    items = [one for item in options.cases for one in _expand(item)]
    settings = {"stock": options.stock, "bounded": options.bounded, "fixed": options.fixed}
    run = functools.partial(verdicts, jobs=options.jobs, **settings)
    counts, failures = collections.Counter(), {}
    for item, verdict in run(items):
        counts[verdict.outcome] += 1
        if verdict.outcome != "right":
            failures[item] = verdict
            print(f"{item}: {verdict.outcome}: {verdict.detail[:400]}", flush=True)
        if counts.total() % 100 == 0 or counts.total() == len(items):
            print(
                f"{counts.total()} graphs: {', '.join(f'{n} {what}' for what, n in counts.most_common())}", flush=True
            )
    for item, verdict in failures.items() if options.save else ():
        options.save.mkdir(parents=True, exist_ok=True)
        save_shrunk(case_of(item), verdict, options.save / f"{Path(item).stem}.onnxtxt", **settings)
    return bool(failures)


def _expand(item):
    first, colon, end = item.partition(":")
    return map(str, range(int(first), int(end))) if colon and first.isdigit() else [item]


if __name__ == "__main__":
    sys.exit(main())
