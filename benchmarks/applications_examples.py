"""Five applications' first examples, as the program that applications.py starts with and without `exec`.

Nothing here knows of onnx2trt_py. An example's constructor imports its application. `first` is the example itself,
`again` is one warm call, and `answers` gives what is compared: under "exact" what must be equal, and numbers under
other names. With `nudged`, the inputs change by an amount that no user would care about, which shows the application's
own noise.
"""

import argparse
import collections
import io
import json
import statistics
import sys
import time
import wave
from pathlib import Path

import numpy as np
import onnxruntime

VOICE, ENCODER, SPEECH = "en_US-ljspeech-medium.onnx", "all-MiniLM-L6-v2", "speech.wav"
SENTENCES = [
    "The morning train leaves the harbour at half past seven.",
    "Please bring two copies of the signed invoice.",
    "Rain is expected over the northern hills on Thursday.",
    "Our library stays open until nine during the winter.",
]
WARM_SECONDS, WARM_CALLS, TAKES, NUDGED_PAGES = 1, 200, 8, 24


def draw_page(seed, size=None):
    """Black lines of random words, on a page of 400 to 1,600 pixels a side."""
    from PIL import Image, ImageDraw, ImageFont

    rng = np.random.default_rng(seed)
    width, height = size or rng.integers(400, 1601, 2).tolist()
    page = Image.new("RGB", (width, height), "white")
    words = " ".join(SENTENCES).split()
    for top in np.linspace(20, height - 60, rng.integers(1, min(12, height // 70) + 1)):
        font = ImageFont.load_default(int(rng.integers(20, 37)))
        line = rng.choice(words, rng.integers(2, 13)).tolist()
        while font.getlength(" ".join(line)) > width - 40:
            line.pop()
        ImageDraw.Draw(page).text((20, int(top)), " ".join(line), "black", font)
    return np.array(page)


def dither(samples):
    """Moves each integer by at most one."""
    limits = np.iinfo(samples.dtype)
    moved = samples + np.random.default_rng(0).integers(-1, 2, samples.shape)
    return moved.clip(limits.min, limits.max).astype(samples.dtype)


class MagikaExample:
    FILES = (
        b"function log(msg) {console.log(msg);}",
        b"import sys\n\ndef main():\n    print(sys.argv[1:])\n",
        b'#include <stdio.h>\nint main(void) { return puts("hello") < 0; }\n',
        b"[server]\nhost = localhost\nport = 8080\n",
        b"SELECT name, COUNT(*) FROM orders GROUP BY name;",
        " ".join(SENTENCES).encode(),
    )

    def __init__(self, folder):
        from magika import Magika

        self.load = Magika

    def first(self):
        self.magika = self.load()
        self.again()

    def again(self):
        return self.magika.identify_bytes(self.FILES[0]).output.label

    def answers(self, nudged):
        results = [self.magika.identify_bytes(file.replace(b" ", b"  ", int(nudged))) for file in self.FILES]
        return {"exact": [str(one.output.label) for one in results], "scores": [one.score for one in results]}


class SileroExample:
    def __init__(self, folder):
        import silero_vad
        import torch

        self.vad, self.tensor = silero_vad, lambda samples: torch.from_numpy(samples / np.float32(32768))
        with wave.open(str(folder / SPEECH)) as file:  # Its `read_audio` would need FFmpeg.
            self.samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)

    def first(self):
        self.model = self.vad.load_silero_vad(onnx=True)
        self.again()

    def again(self):
        return self.vad.get_speech_timestamps(self.tensor(self.samples), self.model, return_seconds=True)

    def answers(self, nudged):
        audio = self.tensor(dither(self.samples) if nudged else self.samples)
        return {
            "exact": self.vad.get_speech_timestamps(audio, self.model),
            "probabilities": self.model.audio_forward(audio, 16000)[0].tolist(),
        }


class RapidOcrExample:
    def __init__(self, folder):
        from rapidocr import RapidOCR

        self.load, self.page = RapidOCR, draw_page(0, (960, 736))

    def first(self):
        self.engine = self.load()
        self.again()

    def again(self):
        return self.engine(self.page)

    def answers(self, nudged):
        result = self.engine(dither(self.page) if nudged else self.page)
        return {"exact": result.txts, "scores": result.scores, "boxes": result.boxes.tolist()}


class PiperExample:
    TEXT = "Welcome to the world of speech synthesis!"

    def __init__(self, folder):
        import piper

        self.piper, self.folder = piper, folder

    def first(self):
        self.voice = self.piper.PiperVoice.load(self.folder / VOICE)
        self.again()

    def again(self):
        with wave.open(io.BytesIO(), "wb") as file:
            self.voice.synthesize_wav(self.TEXT, file)

    def speak(self, **options):
        chunks = self.voice.synthesize(self.TEXT, self.piper.SynthesisConfig(**options))
        return np.concatenate([chunk.audio_float_array for chunk in chunks])

    def answers(self, nudged):
        """Without noise the waveform is compared. With it, each take differs, so the means of a few are."""
        audio = self.speak(noise_scale=self.voice.config.noise_scale / 1000 * nudged, noise_w_scale=0)
        takes = [self.speak() for _ in range(TAKES)]
        return {
            "exact": {"samples without noise": len(audio), "takes differ": len({one.tobytes() for one in takes}) > 1},
            "waveform": audio.tolist(),
            "takes": {
                "seconds": [len(one) / self.voice.config.sample_rate for one in takes],
                "loudness": [float(one.std()) for one in takes],
            },
        }


class FastembedExample:
    def __init__(self, folder):
        from fastembed import TextEmbedding

        self.load, self.folder = TextEmbedding, folder

    def first(self):
        self.model = self.load(f"sentence-transformers/{ENCODER}", specific_model_path=str(self.folder / ENCODER))
        self.again()

    def again(self):
        return list(self.model.embed(SENTENCES[:2]))

    def answers(self, nudged):
        documents = np.array(list(self.model.embed([one.rstrip(".") if nudged else one for one in SENTENCES])))
        (query,) = self.model.embed("When can I borrow books?")
        return {"exact": np.argsort(-documents @ query).tolist(), "embeddings": documents.tolist()}


EXAMPLES = {
    "magika": MagikaExample,
    "silero-vad": SileroExample,
    "rapidocr": RapidOcrExample,
    "piper": PiperExample,
    "fastembed": FastembedExample,
}


def watch_sessions():
    """By model file, the seconds that its session's constructor and first run took, and the package that ran it."""
    models = collections.defaultdict(lambda: {"seconds": 0.0})
    session = onnxruntime.InferenceSession
    construct, run, notes = session.__init__, session.run, {}

    def timed_construct(self, path, *args, **keywords):
        start = time.perf_counter()
        construct(self, path, *args, **keywords)
        notes[id(self)] = models[Path(path).name]
        notes[id(self)]["seconds"] += time.perf_counter() - start

    def timed_run(self, *args, **keywords):
        start = time.perf_counter()
        results = run(self, *args, **keywords)
        if note := notes.pop(id(self), None):
            note["seconds"] += time.perf_counter() - start
            note["package"] = run.__module__.partition(".")[0]
        return results

    session.__init__, session.run = timed_construct, timed_run
    return models


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_milliseconds(call):
    times = []
    while len(times) < 3 or (sum(times) < WARM_SECONDS and len(times) < WARM_CALLS):
        times.append(seconds(call))
    return 1000 * statistics.median(times)


def say(**facts):
    """One line at a time, so that a program which is stopped leaves what it had."""
    print(json.dumps(facts), flush=True)


def read_pages(numbers, threads, noise):
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"EngineConfig.onnxruntime.intra_op_num_threads": threads})
    for number in numbers:
        page, start = draw_page(number), time.perf_counter()
        reading = {"text": engine(page).txts, "seconds": time.perf_counter() - start}
        if noise and number < NUDGED_PAGES:
            reading["nudged"] = engine(dither(page)).txts
        say(**{f"page {number}": reading})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("application", choices=[*EXAMPLES, "pages"])
    parser.add_argument("--noise", action="store_true", help="also give the answers to nudged inputs")
    parser.add_argument(
        "--timed", action="store_true", help="wait for a line of input after the imports, and time calls"
    )
    parser.add_argument("--pages", type=int, nargs="*")
    parser.add_argument("--threads", type=int, default=-1)
    options = parser.parse_args()
    models = watch_sessions()
    if options.application == "pages":
        read_pages(options.pages, options.threads, options.noise)
        say(models=models)
        return
    example = EXAMPLES[options.application](options.folder)
    if options.timed:
        say(ready=True)
        sys.stdin.readline()
    say(start_seconds=seconds(example.first), models=models)
    if options.timed:
        say(warm_ms=warm_milliseconds(example.again))
    else:
        say(answers=example.answers(nudged=False))
    if options.noise:
        say(nudged=example.answers(nudged=True))


if __name__ == "__main__":
    main()
