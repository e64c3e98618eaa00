"""Five applications from PyPI on onnxruntime's CPU, and unedited under `exec --onnxruntime`. See docs/applications.md.

Needs `pip install magika silero-vad rapidocr piper-tts fastembed`. Each part appends its results to results.jsonl in
the output folder as they come, beside the programs' logs. The exit status is 1 if any of them found a problem.

first   Starts each application with an empty cache, all at once, and compares its answers with onnxruntime's.
second  Starts each again on the cache that `first` left, in turn, and times the start and a warm call on both sides.
pages   Reads pages of random sizes with RapidOCR and an empty cache, counts the builds, and compares the text.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
import wave
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
from applications_examples import ENCODER, EXAMPLES, SENTENCES, SPEECH, VOICE

BUILD, FALLBACK = "building an engine for", "stays on onnxruntime"
MOST_BUILDS = 5
ENCODER_FILES = ("onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def prepare(folder, applications):
    """Fetches the two models that their packages lack, and has Piper record the speech for silero-vad."""

    def fetch(repository, name, to):
        if not to.exists():
            from huggingface_hub import hf_hub_download

            to.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hf_hub_download(repository, name), to)

    record = "silero-vad" in applications and not (folder / SPEECH).exists()
    if "fastembed" in applications:
        for name in ENCODER_FILES:
            fetch(f"Xenova/{ENCODER}", name, folder / ENCODER / Path(name).name)
    if "piper" in applications or record:
        for name in (VOICE, f"{VOICE}.json"):
            fetch("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{name}", folder / name)
    if record:
        from piper import PiperVoice, SynthesisConfig

        voice = PiperVoice.load(folder / VOICE)
        rate = voice.config.sample_rate
        chunks = voice.synthesize(" ".join(SENTENCES[:3]), SynthesisConfig(noise_scale=0, noise_w_scale=0))
        audio = np.concatenate([np.pad(chunk.audio_int16_array, rate // 2) for chunk in chunks])
        audio = np.interp(np.arange(0, len(audio), rate / 16000), np.arange(len(audio)), audio)
        with wave.open(str(folder / SPEECH), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(audio.astype(np.int16).tobytes())


class Program:
    """One run of applications_examples.py: under `exec` if it is given a cache, and else on onnxruntime."""

    def __init__(self, options, name, arguments, cache=None):
        command = [sys.executable, Path(__file__).with_name("applications_examples.py"), options.inputs, *arguments]
        environment = dict(os.environ)
        if cache:
            cpu = ["--cpu"] if options.cpu else []
            command = [sys.executable, "-m", "onnx2trt_py", "exec", "--onnxruntime", *cpu, "--", *command]
            environment["ONNX2TRT_PY_CACHE"] = str(cache)
        name += "-ours" if cache else "-onnxruntime"
        self.output, self.log = options.out / f"{name}.out", options.out / f"{name}.log"
        with self.output.open("w") as output, self.log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=log,
                env=environment,
                start_new_session=True,  # So that its builders can be stopped with it.
            )
        self.problems = []

    def facts(self):
        lines = [line for line in self.output.read_text().splitlines() if line.startswith("{") and line.endswith("}")]
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def await_imports(self, deadline):
        while "ready" not in self.facts() and self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)

    def finish(self, deadline):
        try:
            self.process.communicate(b"\n", timeout=max(0.1, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.problems.append(f"{self.log.stem} ran out of time")
        if self.process.returncode:
            self.problems.append(f"{self.log.stem} failed: {self.log.read_text()[-600:]}")
        self.problems += self.logged(FALLBACK)
        return self.facts()

    def logged(self, words):
        return [line for line in self.log.read_text().splitlines() if words in line]

    def models(self):
        """What the program noted about each model, with its number of builds. Each must have run on TensorRT."""
        models = self.facts().get("models", {})
        for name, note in models.items():
            note["builds"] = sum(name in line for line in self.logged(BUILD))
            if note.pop("package", None) != "onnx2trt_py":
                self.problems.append(f"{name} did not run on TensorRT")
        return models


def empty_cache(options, name):
    cache = options.caches / name
    shutil.rmtree(cache, ignore_errors=True)
    return cache


def difference(a, b):
    return float(np.abs(np.subtract(a, b)).max()) if np.shape(a) == np.shape(b) else float("inf")


def compare(ours, theirs, nudged):
    """The largest difference of each kind of numbers beside the application's own noise, and what does not match."""
    numbers = {
        name: {"difference": difference(ours[name], theirs[name]), "noise": difference(nudged[name], theirs[name])}
        for name in sorted(theirs.keys() - {"exact", "takes"})
    }
    for name, values in theirs.get("takes", {}).items():
        values = values + nudged["takes"][name]
        numbers[f"mean {name}"] = {
            "difference": abs(statistics.mean(ours["takes"][name]) - statistics.mean(values)),
            "noise": 2 * statistics.stdev(values),
        }
    problems = [f"{name} beyond the noise" for name, one in numbers.items() if not one["difference"] <= one["noise"]]
    if ours["exact"] != theirs["exact"]:
        problems.append(f"gave {ours['exact']}, and onnxruntime {theirs['exact']}")
    return numbers, problems


def first_start(options, application, deadline):
    name = f"{application}-first"
    ours = Program(options, name, [application], empty_cache(options, application))
    theirs = Program(options, name, [application, "--noise"])
    expected, got = theirs.finish(deadline), ours.finish(deadline)
    result = {"application": application, "seconds": got.get("start_seconds"), "models": ours.models()}
    problems = ours.problems + theirs.problems
    if "answers" in got and "nudged" in expected:
        result["exact"] = got["answers"]["exact"]
        result["numbers"], wrong = compare(got["answers"], expected["answers"], expected["nudged"])
        problems += wrong
    return result | {"problems": problems}


def first(options, deadline):
    with ThreadPoolExecutor(len(options.only)) as pool:
        for future in as_completed(pool.submit(first_start, options, one, deadline) for one in options.only):
            yield future.result()


def second(options, deadline):
    """All programs import at once, which saves time, and then have the machine to themselves in turn."""
    pairs = {
        one: [Program(options, f"{one}-second", [one, "--timed"], cache) for cache in (options.caches / one, None)]
        for one in options.only
    }
    for pair in pairs.values():
        for program in pair:
            program.await_imports(deadline)
    for application, (ours, theirs) in pairs.items():
        got, expected = ours.finish(deadline), theirs.finish(deadline)
        result = {"application": application, "models": ours.models()}
        for key in ("start_seconds", "warm_ms"):
            result[key] = {"ours": got.get(key), "onnxruntime": expected.get(key)}
        yield result | {"problems": ours.problems + theirs.problems + ours.logged(BUILD)}


def pages(options, deadline):
    """onnxruntime reads the pages meanwhile, shared among half of the cores."""
    numbers, shares = range(options.pages), max(1, os.cpu_count() // 2)
    ours = Program(options, "pages", ["pages", "--pages", *numbers], empty_cache(options, "pages"))
    readers = [
        Program(options, f"pages-{share}", ["pages", "--noise", "--threads", 1, "--pages", *numbers[share::shares]])
        for share in range(shares)
    ]
    got = ours.finish(deadline)
    expected = {key: value for reader in readers for key, value in reader.finish(deadline).items()}
    read = [key for key in got if key.startswith("page ") and key in expected]
    models = ours.models()
    problems = [problem for program in (ours, *readers) for problem in program.problems]
    problems += [f"{name}: {one['builds']} builds" for name, one in models.items() if one["builds"] > MOST_BUILDS]
    unequal = [key for key in read if got[key]["text"] != expected[key]["text"]]
    for key in unequal:
        mine, other = (set(side[key]["text"] or ()) for side in (got, expected))
        problems.append(f"{key}: {sorted(mine - other)}, and on onnxruntime {sorted(other - mine)}")
    nudged = [one["nudged"] == one["text"] for one in expected.values() if "nudged" in one]
    times = [got[key]["seconds"] for key in read] or [0]
    yield {
        "pages": len(read),
        "lines": sum(len(expected[key]["text"] or ()) for key in read),
        "pages_with_equal_text": len(read) - len(unequal),
        "nudged_on_onnxruntime": {"pages": len(nudged), "pages_with_equal_text": sum(nudged)},
        "seconds": sum(times),
        "median_ms": 1000 * statistics.median(times),
        "models": models,
        "problems": problems,
    }


def main():
    parts = {"first": first, "second": second, "pages": pages}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the inputs and the caches")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--only", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    parser.add_argument("--out", type=Path, help="for the results and the logs (default: results, in the folder)")
    parser.add_argument("--limit", type=float, default=900, help="the seconds that each part may take")
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--cpu", action="store_true", help="run on the evaluator, which shows answers but no speed")
    options = parser.parse_args()
    options.inputs, options.caches = options.folder / "inputs", options.folder / "caches"
    options.out = options.out or options.folder / "results"
    options.out.mkdir(parents=True, exist_ok=True)
    if options.parts != ["pages"]:
        prepare(options.inputs, options.only)
    failed = False
    for part in options.parts:
        for result in parts[part](options, time.monotonic() + options.limit):
            line = json.dumps({"part": part} | result)
            print(line, flush=True)
            with (options.out / "results.jsonl").open("a") as file:
                print(line, file=file)
            failed |= bool(result["problems"])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
