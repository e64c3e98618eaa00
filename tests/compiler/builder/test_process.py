"""The builder's child process, both as a fork after the import and as a process that imports for itself."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import pytest
from helpers import model_from

from onnx2trt_py import Onnx2TrtError, build, converter
from onnx2trt_py.backend import cuda
from onnx2trt_py.cli.output import progress_bars
from onnx2trt_py.compiler.builder import refittable
from onnx2trt_py.processes import Child, Crash, can_fork

CUSTOM = model_from("g (float[2] x) => (y) { y = local.Scale (x) }")
X = np.float32([1, 2])


@pytest.fixture
def importing_child(monkeypatch):
    monkeypatch.setattr(cuda, "has_driver", lambda: True)
    monkeypatch.setattr(cuda, "is_started", lambda: True)


@pytest.fixture(params=["usual", "early fork", "fresh interpreter"])
def any_child(request, monkeypatch):
    if request.param == "fresh interpreter":
        request.getfixturevalue("importing_child")
    elif request.param == "early fork" and not cuda.has_driver():
        monkeypatch.setattr(cuda, "has_driver", lambda: True)
        monkeypatch.setattr(cuda, "is_started", lambda: False)


def scaling(factor):
    return converter("Scale", domain="local", register=False)(lambda ctx, x: x * factor())


def equal_int8_weights():
    """TensorRT-RTX's builder crashes on this."""
    text = """g (float[1,11,16] x) => (y) <float s = {0.002}> {
        u = DequantizeLinear (w0, s)  v = DequantizeLinear (w1, s)
        p = DequantizeLinear (w2, s)  q = DequantizeLinear (w3, s)
        a = MatMul (x, u)  b = MatMul (x, v)  h = Mul (a, b)
        c = MatMul (h, p)  [product] d = MatMul (h, q)  y = Mul (c, d) }"""
    first, second = np.random.default_rng(0).integers(-100, 100, (2, 16, 16), np.int8)
    return model_from(text, w0=first, w1=second, w2=first, w3=second)


def test_the_plan_is_that_of_the_network(any_child, tmp_path):
    weights = np.random.default_rng(0).random(2**19, np.float32)
    build(model_from(f"g (float[{weights.size}] x) => (y) {{ y = Mul (x, w) }}", w=weights)).save(tmp_path / "e")
    assert weights.tobytes() in (tmp_path / "e").read_bytes()


def test_a_closure_is_a_converter(any_child, caplog):
    factor = 3
    engine = build(CUSTOM, converters=[scaling(lambda: factor)], device="cpu")
    assert engine(x=X)["y"].tolist() == [3, 6]
    assert "this process" not in caplog.text


def test_a_lock_that_another_thread_holds_does_not_hang_the_build(any_child, monkeypatch):
    lock, done, build_plan = threading.Lock(), threading.Event(), refittable.build_plan

    def locking(*arguments):
        assert lock.acquire(timeout=1), "the fork has inherited a lock that nobody will release"
        return build_plan(*arguments)

    monkeypatch.setattr(refittable, "build_plan", locking)
    lock.acquire()
    (holder := threading.Thread(target=lambda: done.wait() and lock.release())).start()
    try:
        assert build(model_from("g (float[2] x) => (y) { y = Neg (x) }"), device="cpu")(x=X)["y"].tolist() == [-1, -2]
    finally:
        done.set()
        holder.join()


def test_progress_bars_leave_the_fork_possible_until_they_show(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars() as bars:
        assert can_fork()
        bars.start("Timing tactics", 3)
    assert "Timing tactics" in capsys.readouterr().err


def test_a_converter_that_cannot_travel_still_builds(importing_child, caplog):
    lock = threading.Lock()
    assert build(CUSTOM, converters=[scaling(lambda: 3 + lock.locked())], device="cpu")(x=X)["y"].tolist() == [3, 6]
    assert "the builder runs in this process" in caplog.text


def test_a_converter_that_gives_other_weights_elsewhere_is_noticed(importing_child, caplog):
    engine = build(CUSTOM, converters=[scaling(os.getpid)], device="cpu")
    assert engine(x=X)["y"][0] == os.getpid()
    assert "came out differently" in caplog.text


def test_a_crash_is_an_error_that_names_the_node(cli, monkeypatch):
    if cuda.has_driver():
        pytest.skip("only a fork inherits the patch")
    build_plan = refittable.build_plan

    def crashing(network, *arguments):
        if any(network.get_layer(index).name == "culprit" for index in range(network.num_layers)):
            os.kill(os.getpid(), signal.SIGSEGV)
        return build_plan(network, *arguments)

    monkeypatch.setattr(refittable, "build_plan", crashing)
    model = model_from("g (float[2] x) => (y) { a = Relu (x)  b = Neg (a)  [culprit] c = Exp (b)  y = Abs (c) }")
    with pytest.raises(Onnx2TrtError, match=r"'culprit'.*crashed with SIGSEGV"):
        build(model)
    onnx.save(model, "m.onnx")
    assert "'culprit'" in cli("build m.onnx -o e --json", status=1)["error"]


def test_a_crash_of_tensorrt_itself_leaves_a_report(tmp_path):
    onnx.save(equal_int8_weights(), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "onnx2trt_py", "build", tmp_path / "m.onnx", "-o", tmp_path / "e", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(result.stdout)
    if report["ok"]:
        pytest.skip("this release of TensorRT builds the model")
    assert result.returncode == 1
    assert "product" in report["error"]


def test_ctrl_c_ends_a_build_within_a_second(any_child, monkeypatch):
    rows = " ".join(f"a{i} = MatMul (x{i}, x0)  x{i + 1} = Softmax (a{i})" for i in range(1000))
    model, result, waiting = model_from(f"g (float[64,64] x0) => (x1000) {{ {rows} }}"), Child.result, []
    timer = threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))

    def interrupted(child, listen):
        waiting.append(time.monotonic())
        timer.start()
        try:
            return result(child, listen)
        finally:
            timer.cancel()

    monkeypatch.setattr(Child, "result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        build(model)
    assert time.monotonic() - waiting[0] < timer.interval + 1


@pytest.mark.parametrize("fork", [True, False])
def test_a_child_answers_raises_and_crashes(fork):
    with Child(fork=fork) as child:
        child.submit(lambda notify: notify(print("noise")) or os.getpid())
        messages = []
        assert child.result(messages.append) != os.getpid() and messages == [None]
        for content in (b"few", b"many" * 2**20, b"more" * 2**19):
            child.submit(lambda _, content=content: memoryview(content))
            assert bytes(child.result()) == content
        child.submit(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            child.result()
        child.submit(lambda _: os._exit(3))
        with pytest.raises(Crash, match="exit status 3"):
            child.result()


def test_a_fork_leaves_the_parents_garbage_alone():
    finalized = []

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            finalized.append(os.getpid())

    def collect(_):
        Cycle()
        gc.collect()
        return gc.isenabled(), finalized

    gc.collect()
    threshold = gc.get_threshold()
    gc.set_threshold(1 << 30)
    try:
        Cycle()
        with Child(fork=True, task=collect) as child:
            collects, in_child = child.result()
    finally:
        gc.set_threshold(*threshold)
    assert collects and len(in_child) == 1
    assert gc.isenabled() and gc.collect() and finalized == [os.getpid()]


def test_a_task_that_the_child_cannot_unpickle_is_an_error_and_no_deadlock():
    class Unloadable:
        def __reduce__(self):
            return __import__, ("absent_in_the_child",)

    with Child() as child:
        child.submit([Unloadable(), *(bytes([n % 256]) * 100 for n in range(20_000))])
        with pytest.raises(ModuleNotFoundError, match="absent_in_the_child"):
            child.result()
        with pytest.raises(Crash):
            child.result()
