import errno
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import model_from

from onnx2trt_py import InferenceSession, converter
from onnx2trt_py.session import keys
from onnx2trt_py.session.cache import Cache

SCALES = "g (float[n, 300] x) => (float[n, 300] y) { y = Mul(x, w) }"


def save(path, factor):
    path.with_name("w").unlink(missing_ok=True)
    onnx.save(model_from(SCALES, w=np.full(300, factor, np.float32)), path, save_as_external_data=True, location="w")


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "m.onnx", 3)
    return tmp_path / "m.onnx"


@pytest.fixture
def start(path, device):
    """A new session's first result, which is the model's factor."""

    def run(rows=1, model=path, **keywords):
        (y,) = InferenceSession(model, device=device, **keywords).run(None, {"x": np.ones((rows, 300), np.float32)})
        assert y.shape == (rows, 300)
        return y[-1, -1]

    return run


def test_a_second_start_builds_nothing_and_learns_on(start, builds, cli):
    assert [start(), start(), builds()] == [3, 3, 1]
    assert [start(3), start(5), start(1), builds()] == [3, 3, 3, 2]
    (entry,) = cli("cache --json")["engines"]
    assert (entry["inputs"], os.path.basename(entry["model"])) == ("x [1..16, 300]", "m.onnx")
    assert "m.onnx" in cli("cache")
    assert "0 engines" in cli("cache --clear")
    assert [start(), builds()] == [3, 3]


def test_what_an_engine_depends_on_is_in_its_key(start, path, builds, monkeypatch):
    start()
    save(path, 4)
    assert [start(), builds()] == [4, 2]
    assert [start(precision="fp16"), start(precision="fp16"), builds()] == [4, 4, 3]
    for count, name in enumerate(["_code_digest", "versions_of", "is_tf32_overridden"], 4):
        monkeypatch.setattr(keys, name, lambda *_: "another")
        assert [start(), builds()] == [4, count]


def test_a_converter_whose_data_changes_gets_a_new_engine(start, builds):
    table, model = {"factor": 2.0}, model_from("g (float[n, 300] x) => (float[n, 300] y) { y = local.Scale(x) }")

    @converter("Scale", domain="local", register=False)
    def scale(ctx, x):
        return x * table["factor"]

    assert [start(model=model, converters=[scale]) for _ in range(2)] + [builds()] == [2, 2, 1]
    table["factor"] = 5.0
    assert [start(model=model, converters=[scale]), builds()] == [5, 2]


@pytest.mark.parametrize("place", [0, 0.5, 0.99, "cut"])
def test_a_damaged_entry_is_built_again(start, builds, cache_folder, place):
    start()
    for file in cache_folder.glob("*.zip"):
        content = bytearray(file.read_bytes())
        at = 0 if place == "cut" else int(place * len(content))
        content[at : at + 200] = bytes(255 - byte for byte in content[at : at + 200])
        file.write_bytes(b"" if place == "cut" else content)
    assert [start(), start(), builds()] == [3, 3, 2]


def test_a_full_disk_costs_only_the_next_start(start, builds, cache_folder, monkeypatch, caplog):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        assert start() == 3
    assert "No space left" in caplog.text
    assert {file.suffix for file in cache_folder.iterdir()} <= {".lock"}
    assert [start(), start(), builds()] == [3, 3, 2]


def test_a_folder_that_cannot_be_made(start, cache_folder, caplog):
    cache_folder.parent.write_text("a file")
    assert start() == 3
    assert caplog.text.count("keeps no engine") == 1


def test_the_folder_is_private_and_a_shared_one_is_not_trusted(start, builds, cache_folder, caplog):
    start()
    assert stat.S_IMODE(cache_folder.stat().st_mode) == 0o700
    cache_folder.chmod(0o777)
    assert [start(), builds()] == [3, 2]
    assert "other users can write" in caplog.text


def test_no_tokens_are_stored(device):
    session = InferenceSession(model_from("g (int64[n] tokens) => (int64[n] y) { y = Neg(tokens) }"), device=device)
    session.run(None, {"tokens": [31337]})
    (entry,) = Cache().entries()
    assert "31337" not in str(entry.about)


def test_the_entries_used_longest_ago_make_room(monkeypatch, cache_folder):
    monkeypatch.setenv("ONNX2TRT_PY_CACHE_SIZE", "35K")
    cache = Cache()
    for age, name in enumerate("abc"):
        cache.write(name, {}, bytes(10_000))
        os.utime(cache_folder / f"{name}.plan.zip", (age, age))
    (cache_folder / ".killed.tmp").write_bytes(b"half")
    os.utime(cache_folder / ".killed.tmp", (0, 0))
    assert cache.read("a") == (bytes(10_000), b"")
    cache.write("d", {}, bytes(10_000))
    cache.write("e", {}, bytes(40_000))
    assert sorted(file.name[0] for file in cache_folder.iterdir()) == ["a", "c", "d"]


def test_a_size_of_zero_turns_it_off(start, monkeypatch, cache_folder, cli):
    monkeypatch.setenv("ONNX2TRT_PY_CACHE_SIZE", "0")
    assert start() == 3
    assert not cache_folder.exists()
    monkeypatch.setenv("ONNX2TRT_PY_CACHE_SIZE", "plenty")
    assert "ONNX2TRT_PY_CACHE_SIZE takes a size" in cli("cache", status=2)


PROGRAM = """import os, sys, time, numpy, onnx2trt_py
if sys.argv[3] == "stall":  # With the lock held, and half an entry on the disk.
    os.fsync = lambda _: (print("writing", flush=True), time.sleep(600))
session = onnx2trt_py.InferenceSession(sys.argv[1], device=sys.argv[2], self_check=False)
print(session.run(None, {"x": numpy.ones((1, 300), "float32")})[0][0, 0])
"""


def test_two_processes_share_one_build_after_a_third_was_killed(path, device, cache_folder):
    def launch(mode):
        command = [sys.executable, "-c", PROGRAM, path, str(device), mode]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    with launch("stall") as killed:
        try:
            assert killed.stdout.readline() == "writing\n"
            others = [launch("run") for _ in range(2)]
            assert all(any("waits for another process" in line for line in one.stderr) for one in others)
        finally:
            killed.send_signal(signal.SIGKILL)
    printed, logged = zip(*(one.communicate() for one in others), strict=True)
    assert printed == ("3.0\n", "3.0\n")
    assert "".join(logged).count("building an engine") == 1
    assert len(Cache().entries()) == 1


@pytest.mark.gpu
def test_kernels_are_kept(start, cache_folder, trt):
    start()
    assert len(list(cache_folder.glob("*.kernels.zip"))) == (trt.__name__ == "tensorrt_rtx")
