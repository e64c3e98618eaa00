"""Real samples for `quantization.py`, from Debian's packages opencv-doc, fortunes and pocketsphinx-testdata.

The pictures are OpenCV's examples, the texts are the fortune files, and the speech is PocketSphinx's test data, partly
from LibriVox. No picture, text or recording serves both for calibration and as a held-out sample.
`ONNX2TRT_PY_DATA` names the folder that the packages were unpacked into, if they are not installed.
"""

import itertools
import os
import wave
from pathlib import Path

import numpy as np
from zoo import MINILM

SHARE = Path(os.environ.get("ONNX2TRT_PY_DATA", "/")) / "usr/share"
PICTURES = """aero1.jpg aloeL.jpg apple.jpg baboon.jpg basketball1.png board.jpg box_in_scene.png building.jpg
butterfly.jpg chicky_512.png ela_original.jpg fruits.jpg graf1.png HappyFish.jpg home.jpg left.jpg leuvenA.jpg
licenseplate_motion.jpg messi5.jpg orange.jpg rubberwhale1.png smarties.png squirrel_cls.jpg starry_night.jpg"""
TOPICS = "education", "food", "law", "literature", "medicine", "science", "sports", "wisdom", "work"


def part(items, held_out):
    """Every third item is held out."""
    return [item for index, item in enumerate(items) if (index % 3 == 2) == held_out]


def pictures(repository, size):
    def feeds(held_out):
        from PIL import Image
        from transformers import AutoImageProcessor

        processor, rng = AutoImageProcessor.from_pretrained(repository), np.random.default_rng(0)
        for name in itertools.cycle(part(PICTURES.split(), held_out)):
            picture = Image.open(SHARE / "doc/opencv-doc/examples/data" / name).convert("RGB")
            side = int(min(picture.size) * rng.uniform(0.6, 1))
            left, top = (int(rng.integers(0, extent - side + 1)) for extent in picture.size)
            crop = picture.crop((left, top, left + side, top + side)).resize((size, size), Image.BICUBIC)
            pixels = (np.asarray(crop) / 255 - processor.image_mean) / processor.image_std
            yield {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}

    return feeds


def texts(held_out):
    files = [(SHARE / "games/fortunes" / topic).read_text() for topic in TOPICS]
    entries = sorted({" ".join(entry.split()) for file in files for entry in file.split("\n%\n")} - {""})
    return part([entries[index] for index in np.random.default_rng(0).permutation(len(entries))], held_out)


def sentences(held_out):
    """Cut or padded to 48 tokens."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    for text in texts(held_out):
        yield dict(tokenizer(text, padding="max_length", truncation=True, max_length=48, return_tensors="np"))


def passages(held_out):
    """The first 128 tokens of the texts that have so many."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    for text in texts(held_out):
        if len(ids := tokenizer(text)["input_ids"]) >= 128:
            yield {"input_ids": np.int64([ids[:128]]), "attention_mask": np.ones((1, 128), np.int64)}


def speech(held_out):
    """Whisper pads each recording to 30 seconds."""
    from transformers import AutoFeatureExtractor

    extractor, folder = AutoFeatureExtractor.from_pretrained("openai/whisper-tiny"), SHARE / "pocketsphinx/test/data"
    for path in part(sorted([*folder.glob("*/*.wav"), *folder.glob("*.raw")]), held_out):
        content = path.read_bytes()
        if path.suffix == ".wav":
            with wave.open(str(path)) as file:
                content = file.readframes(file.getnframes())
        sound = np.frombuffer(content, np.int16) / np.float32(2**15)
        yield {"input_features": extractor(sound, sampling_rate=16000, return_tensors="np")["input_features"]}


# The feeds, how many calibrate, and how many are held out.
SAMPLES = {
    "minilm": (sentences, 64, 32),
    "resnet50": (pictures("microsoft/resnet-50", 224), 32, 16),
    "vit": (pictures("google/vit-base-patch16-224", 224), 16, 8),
    "detr": (pictures("facebook/detr-resnet-50", 384), 16, 8),
    "whisper-encoder": (speech, 8, 4),
    "smollm2": (passages, 16, 8),
}
