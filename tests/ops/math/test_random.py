"""Statistics of the samples, within about five standard errors."""

import numpy as np
import pytest
from helpers import Recorder, imported

from onnx2trt_py import Engine, build
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.testing.execution import build_for, run_on_cpu, run_on_gpu
from onnx2trt_py.testing.models import as_model

COUNT = 40_000


@pytest.fixture
def sample(trt):
    def run(text, **feeds):
        network = import_model(as_model(text)[0])
        plan = build_for(network, feeds)
        return run_on_gpu(network, plan, feeds) if find_gpu(trt).usable else run_on_cpu(network, feeds)

    return run


def test_uniform_and_normal(sample):
    results = sample(
        """g (float16[N,200] x) => (float[200,200] a, float[N,200] b, float[200,200] c, float16[N,200] d, float e) {
            a = RandomUniform <shape = [200, 200], low = 2.0, high = 5.0> ()
            b = RandomUniformLike <dtype = 1, low = 2.0, high = 5.0> (x)
            c = RandomNormal <shape = [200, 200], mean = 1.0, scale = 3.0> ()
            d = RandomNormalLike <mean = 1.0, scale = 3.0, seed = 7.0> (x)
            e = RandomUniform <shape: ints = []> ()
        }""",
        x=np.zeros((200, 200), np.float16),
    )
    assert [results[name].shape for name in "abcde"] == [(200, 200)] * 4 + [()]
    assert results["d"].dtype == np.float16
    draws = np.stack([results[name].ravel() for name in "abcd"]).astype(np.float64)
    assert 2 <= draws[:2].min() < 2.01
    assert 4.99 < draws[:2].max() <= 5
    np.testing.assert_allclose(draws.mean(1), [3.5, 3.5, 1, 1], atol=0.075)
    np.testing.assert_allclose(draws.std(1), [0.866, 0.866, 3, 3], rtol=0.02)
    np.testing.assert_allclose((abs(draws[2:] - 1) < 3).mean(1), 0.6827, atol=0.012)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.025)


@pytest.mark.parametrize("device", ["cpu", pytest.param(None, marks=pytest.mark.gpu)])
def test_each_call_of_an_engine_draws_new_numbers(device):
    engine = build(as_model(f"g (float[{COUNT}] x) => (y) {{ y = RandomNormalLike(x) }}")[0], device=device)
    draws = [engine(x=np.zeros(COUNT, np.float32))["y"] for _ in range(3)]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(3), atol=0.03)


def test_the_parser_adds_the_seeds_input_only_when_asked():
    text = "g (float[3] x) => (y) { y = RandomUniformLike(x) }"
    plain, seeded = imported(text, logger := Recorder()), imported(text, seed_input=True)
    assert "same random numbers in every run" in logger.at("WARNING")[0]
    assert (plain.num_inputs, seeded.get_input(1).name) == (1, "ONNXTRT_random_seed")
    draws = [evaluate(seeded, {"x": np.zeros(3), "ONNXTRT_random_seed": [seed, 0]})["y"] for seed in (0, 0, 0.5)]
    assert [np.array_equal(draws[0], other) for other in draws[1:]] == [True, False]


@pytest.mark.gpu
def test_a_loaded_engine_draws_anew_for_tensors_and_in_branches_and_loops(tmp_path):
    torch = pytest.importorskip("torch")
    text = """g (double[9] x, bool c, int64 n) => (y, z) {
        y = If(c) <then_branch = t () => (a) { a = RandomUniformLike(x) }, else_branch = e () => (b) { b = Neg(x) }>
        z = Loop(n, c, x) <body = l (int64 i, bool go, v) => (bool on, w) {
            on = Identity(go)  r = RandomNormalLike(v)  w = Add(v, r) }> }"""
    build(as_model(text)[0]).save(tmp_path / "m.engine")
    engine, feeds = Engine.load(tmp_path / "m.engine"), {"x": np.zeros(9), "c": np.array(True), "n": np.array(2)}
    first, second = (engine({name: torch.tensor(x, device="cuda") for name, x in feeds.items()}) for _ in range(2))
    assert list(engine.inputs) == list(feeds)
    assert not any(torch.equal(first[name], second[name]) for name in "yz")


def test_bernoulli(sample):
    chances = np.float32([0, 0.2, 0.9, 1])
    text = "g (float[N,4] x) => (bool[N,4] y) { y = Bernoulli <dtype = 9> (x) }"
    rates = sample(text, x=np.tile(chances, (COUNT, 1)))["y"].mean(0)
    np.testing.assert_allclose(rates, chances, atol=0.01)
    assert rates[[0, -1]].tolist() == [0, 1]


@pytest.mark.parametrize("classes", ["5", "C"])
def test_multinomial(sample, classes):
    chances = np.float32([[0, 0.1, 0, 0.9, 0], [0.2, 0.3, 0.1, 0.15, 0.25]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 200
    text = f"g (float[2,{classes}] x) => (int32[2,S] y) {{ y = Multinomial <sample_size = {COUNT}> (x) }}"
    rates = np.stack([np.bincount(row, minlength=5) for row in sample(text, x=logits)["y"]]) / COUNT
    np.testing.assert_allclose(rates, chances, atol=0.012)
    assert not rates[chances == 0].any()
