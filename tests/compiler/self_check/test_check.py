"""The self-check, with the evaluator as the runner of networks in which a fault is planted, and on a real GPU."""

import functools

import numpy as np
import onnx
import pytest
from helpers import model_from, new_parser

from onnx2trt_py import build
from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.compiler.refit_note import Note
from onnx2trt_py.compiler.self_check import cases, check, gpu_process
from onnx2trt_py.emit.layer_index import LayerIndex, steps_of
from onnx2trt_py.engine.runtime.execution import SizesRefused
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.settings.record import Settings

pytestmark = pytest.mark.self_check
RANDOM = np.random.default_rng(0)
WEIGHTS = np.float32(RANDOM.standard_normal((8, 8)))
BLOCKS = model_from(
    """g (float[N,8] x) => (y) {
        [m1] a = MatMul(x, w)  [t1] b = Tanh(a)  [s1] c = Sin(b)  [r1] d = Add(c, x)
        [m2] e = MatMul(d, w)  [t2] f = Tanh(e)  [s2] g = Sin(f)  [r2] y = Add(g, d) }""",
    w=WEIGHTS,
)


def sine_after_tanh(network):
    """A faulty fusion: a sine that directly reads a tanh becomes a cosine."""
    index = LayerIndex(network)
    for step in steps_of(network):
        before = step.kind == "UNARY" and step.layer.op.name == "SIN" and index.producer(step.inputs[0])
        if before and before.kind == "ACTIVATION":
            step.layer.op = type(step.layer.op).COS


def every_sine(network):
    for step in steps_of(network):
        if step.kind == "UNARY" and step.layer.op.name == "SIN":
            step.layer.op = type(step.layer.op).COS


@pytest.fixture
def gpu(monkeypatch):
    """Its `plant` changes each network, or gives a failure, and its `spoil` each result. It rounds in its own way."""

    class StandIn(gpu_process.GpuProcess):
        plant, spoil = staticmethod(lambda network: None), staticmethod(lambda results: [results])

        def _start(self):
            return None

        def load(self, source, settings, seconds, content=None):
            self.network = import_model(source.model, settings)

        def run(self, work):
            if error := self.plant(network := self.network):
                return gpu_process.Runs([[] for _ in work.feeds], self._failure(error, was_loaded=True))
            ports = cases.unchecked(Bindings.of_network(network))
            results = (evaluate(network, ports.to_network(one), nudge=7) for one in work.feeds)
            return gpu_process.Runs([self.spoil(ports.from_network(one)) for one in results])

    monkeypatch.setattr(check, "obstacle", lambda settings: None if settings.self_check else "off")
    monkeypatch.setattr(check, "GpuProcess", StandIn)
    return StandIn


def report(model, **keywords):
    return compile(model_from(model) if isinstance(model, str) else model, Settings.of(keywords)).self_check


def test_a_right_engine_is_checked_on_the_samples_and_at_each_end(gpu):
    samples = [{"x": WEIGHTS[:rows]} for rows in (8, 3)]  # The first lies outside the profile.
    found = report(BLOCKS, opt_shapes={"N": 2}, max_shapes={"N": 4}, samples=samples)
    assert (found.checked, found.gaps, found.repair) == ("whole", [], None)
    assert found.compared == ["sample 2", *(f"the profile's {end}" for end in ("optimum", "minimum", "maximum"))]


def test_a_faulty_fusion_gets_the_fewest_barriers_and_the_setting_repeats_them(gpu, cli, tmp_path):
    gpu.plant = staticmethod(sine_after_tanh)
    onnx.save(BLOCKS, "m.onnx")
    found = cli("build m.onnx -o e --max-shapes N=4 --failing-graph bug.onnx --json")["self_check"]
    assert (found["checked"], found["repair"]["barriers"]) == ("whole", ["b", "f"])
    assert found["repair"]["nodes"] == ["t1", "s1", "t2", "s2"]
    content = (tmp_path / "e").read_bytes().decode("latin-1")
    assert Note.read(content).settings["barriers"] == ["b", "f"]

    network, parser = new_parser(barriers=["b", "f"])
    assert parser.parse(BLOCKS)
    sine_after_tanh(network)
    expected = x = WEIGHTS[:3]
    for _ in range(2):
        expected = np.sin(np.tanh(expected @ WEIGHTS)) + expected
    np.testing.assert_allclose(evaluate(network, {"x": x})["y"], expected, atol=1e-5)

    small = onnx.load("bug.onnx")
    assert [node.op_type for node in small.graph.node] == ["Tanh", "Sin"]
    assert list(np.load("bug.npz")) == [one.name for one in small.graph.input]


def test_a_fault_inside_one_node_is_repaired_by_isolating_it(gpu):
    def product_after_tanh(network):
        index = LayerIndex(network)
        for step in steps_of(network):
            if step.kind == "ELEMENTWISE" and any(
                getattr(index.producer(x), "kind", "") == "ACTIVATION" for x in step.inputs
            ):
                step.layer.op = type(step.layer.op).SUB

    gpu.plant = staticmethod(product_after_tanh)
    found = report("g (float[4,8] x) => (y) { [n] a = Neg(x)  [mish] b = Mish(a)  [e] y = Exp(b) }")
    assert found.repair.barriers == found.repair.nodes == ["mish"]


def test_no_engine_is_written_if_nothing_repairs_it(gpu, cli, tmp_path):
    gpu.plant = staticmethod(every_sine)
    onnx.save(BLOCKS, "m.onnx")
    message = cli("build m.onnx -o e --shapes N=2 --failing-graph bug.onnx", 1)
    assert "output 'y' is wrong at the profile's optimum" in message
    assert not (tmp_path / "e").exists()
    assert [node.op_type for node in onnx.load("bug.onnx").graph.node] == ["Sin"]
    assert "was not checked" in cli("build m.onnx -o e --shapes N=2 --no-self-check")


def test_a_wrong_kernel_is_repaired_by_respelling_its_node(gpu):
    def transposed_second_product(network):
        for step in steps_of(network):
            if step.kind == "MATRIX_MULTIPLY" and step.layer.name == "m2":
                step.layer.op1 = type(step.layer.op1).TRANSPOSE

    gpu.plant = staticmethod(transposed_second_product)
    repair = report(BLOCKS, max_shapes={"N": 4}).repair
    assert (repair.barriers, repair.respell, repair.nodes) == ([], ["m2"], ["m2"])
    assert "give --respell=m2, or respell=['m2'] in Python" in str(repair)


def test_an_engine_that_keeps_failing_on_valid_inputs_fails_the_build(gpu):
    gpu.plant = staticmethod(lambda _: RuntimeError("no kernel fits"))
    with pytest.raises(check.Miscompiled, match="does not run: no kernel fits"):
        report("g (float[4,8] x) => (y) { y = Exp(x) }")


@pytest.mark.parametrize(
    ("errors", "checked"),
    [
        ([RuntimeError("unspecified launch failure")], "whole"),
        ([RuntimeError("x " * 999 + "CUDA_ERROR_OUT_OF_MEMORY")] * 2, "not at all"),
        ([MemoryError()] * 2, "not at all"),
    ],
)
def test_a_passing_failure_or_a_lack_of_memory_is_not_the_engines_fault(gpu, errors, checked):
    coming = iter(errors)
    gpu.plant = staticmethod(lambda _: next(coming, None))
    found = report("g (float[4,8] x) => (y) { y = Exp(x) }")
    assert (found.checked, found.repair) == (checked, None)


@pytest.mark.parametrize("rows", [1, 4])
def test_only_at_a_minimum_may_tensorrt_refuse_the_sizes(gpu, monkeypatch, rows):
    def run(self, work, run=gpu.run):
        runs = run(self, work)
        for index in [index for index, feeds in enumerate(work.feeds) if len(feeds["x"]) == rows][:1]:
            runs.results[index:] = [[] for _ in runs.results[index:]]
            runs.failure = self._failure(SizesRefused("no such size"), was_loaded=True)
        return runs

    monkeypatch.setattr(gpu, "run", run)
    check_it = functools.partial(
        report, "g (float[N] x) => (y) { y = Exp(x) }", opt_shapes={"N": 2}, max_shapes={"N": 4}
    )
    if rows == 4:
        with pytest.raises(check.Miscompiled, match="no such size"):
            check_it()
    else:
        found = check_it()
        assert (found.gaps, len(found.compared)) == (["at the profile's minimum, no such size"], 2)


@pytest.mark.gpu
def test_an_image_that_is_pooled_to_nothing_at_the_minimum_fails_no_build():
    text = """g (float[1,8,H,W] x) => (y) {
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  y = ConvTranspose<strides = [2, 2]>(p, w) }"""
    model = model_from(text, w=np.ones((8, 8, 3, 3), np.float32))
    found = report(model, opt_shapes={"H": 8, "W": 8}, max_shapes={"H": 16, "W": 16})
    assert (found.checked, len(found.compared)) == ("in part", 2)


def test_an_error_of_one_percent_shows_in_split_products():
    model = model_from("g (float[8,8] x) => (y) { a = MatMul(x, w)  y = MatMul(a, a) }", w=WEIGHTS)
    first = compile(model, Settings(tf32=False, self_check=False))
    reference = cases.Reference(first.network, first.signature, first.settings)
    reference.add_cases([("sample", {"x": WEIGHTS})])
    (case,) = reference.cases
    assert reference.judge(case, {"y": case.expected["y"] * np.float32(1.01)})["y"].verdict == "mismatch"


def test_one_wrong_run_among_right_ones_is_a_mismatch(gpu):
    gpu.spoil = staticmethod(lambda results: [results, {"y": results["y"][::-1]}])
    with pytest.raises(check.Miscompiled):
        report("g (float[4,8] x) => (y) { y = Exp(x) }")


@pytest.mark.parametrize("rows", [5, 100])
def test_wrong_scores_beside_large_boxes_are_a_mismatch(gpu, rows):
    gpu.spoil = staticmethod(lambda results: [{"y": results["y"] * np.float32([1, 1, 1, 1, 0])}])
    with pytest.raises(check.Miscompiled):
        report(f"g (float[{rows},5] x) => (y) <float[5] k = {{900, 900, 900, 900, 1}}> {{ y = Mul(x, k) }}")


@pytest.mark.parametrize(
    ("graph", "checked", "gap"),
    [
        ("(float[9] x) => (y, z) { y = RandomNormalLike(x)  z = Exp(x) }", "in part", "'y' is random"),
        ("(float[99,9] x) => (y) { s = Sign(x)  y = ArgMax<axis = 1>(s) }", "not at all", "ties"),
        ("(float[99] x) => (y) <float k = {1e7}> { e = Exp(x)  m = Mul(e, k)  y = Sin(m) }", "not at all", "ill-cond"),
        ("(float[99] x) => (y) { l = Log(x)  y = Relu(l) }", "whole", ""),
        ("(float[9] x) => (y) { a = Abs(x)  n = Neg(a)  y = Sqrt(n) }", "not at all", "shows nothing"),
        ("(float[99] x) => (y) { r = Relu(x)  y = NonZero(r) }", "whole", ""),
        (
            """(int64[99] x) => (y) <int64 large = {9}, int64[1] zero = {0}> { keep = Greater(x, large)
                none = Compress(x, keep)  end = ReduceMax(none)  y = Slice(x, zero, end) }""",
            "not at all",
            "for an overflow",
        ),
        (
            """(float[9] x) => (y) <bool yes = {1}> { y = Loop(, yes, x) <body = b (int64 i, bool go, v) => (on, w) {
                w = Abs(v)  top = ReduceMax<keepdims = 0>(w)  on = Equal(top, top) }> }""",
            "not at all",
            "out of time",
        ),
    ],
)
def test_what_cannot_be_judged_is_reported_and_never_blamed(gpu, monkeypatch, graph, checked, gap):
    if "Loop" in graph:
        monkeypatch.setattr(cases, "EVALUATION_SECONDS", 0.1)
    found = report(f"g {graph}")
    assert (found.checked, found.repair) == (checked, None)
    assert gap in str(found)


def test_a_maximum_that_is_too_large_for_the_evaluator_is_left_out(gpu):
    text = "g (float[N,1] x) => (y) { t = Transpose(x)  p = Mul(x, t)  y = ReduceMax(p) }"
    found = report(text, opt_shapes={"N": 4}, max_shapes={"N": 40000})
    assert found.checked == "in part"
    assert found.gaps[0].startswith("at the profile's maximum, a tensor has more than")


def test_a_small_minimum_is_checked_even_if_the_optimum_takes_all_the_time(gpu, monkeypatch):
    rows = []

    def slow(network, feeds, **options):
        rows.append(len(feeds["x"]))
        if max(rows) > 1:
            raise cases.OverBudget("the evaluator ran out of time")
        return evaluate(network, feeds, **options)

    monkeypatch.setattr(cases, "evaluate", slow)
    assert report(BLOCKS, max_shapes={"N": 64}).compared == ["the profile's minimum"]


def test_a_barrier_that_fits_nothing_is_refused():
    with pytest.raises(Onnx2TrtError, match=r"barriers: .*'m3'"):
        build(BLOCKS, barriers="m3")


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("names", [["a", "d"], ["m1", "r2"]])
def test_barriers_change_no_value(names, precision):
    plain, parted = (import_model(BLOCKS, Settings(barriers=one, precision=precision)) for one in ((), names))
    assert parted.num_layers > plain.num_layers
    np.testing.assert_array_equal(*(evaluate(one, {"x": WEIGHTS})["y"] for one in (plain, parted)))


def test_an_engine_that_does_not_load_is_not_checked(monkeypatch):
    monkeypatch.setattr(check, "obstacle", lambda _: None)
    load = gpu_process.GpuProcess.load
    monkeypatch.setattr(gpu_process.GpuProcess, "load", lambda *given: load(*given[:-1], bytes(given[-1])[:99]))
    found = report(BLOCKS, shapes={"N": 2})
    assert found.checked == "not at all"
    assert found.gaps[0].startswith("cannot load the engine")


@pytest.mark.gpu
def test_a_real_engine_is_checked():
    assert report(BLOCKS, opt_shapes={"N": 2}, max_shapes={"N": 300}).checked == "whole"
