import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from engine.networks import finish, start
from helpers import model_from
from numpy.testing import assert_array_equal

from onnx2trt_py import Engine, Onnx2TrtError, build
from onnx2trt_py.backend.cuda import call, runtime
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.testing.models import as_model

SUB = "g (float[n, 3] a, float[n, 3] b) => (y) { y = Sub (a, b) }"
gpu = pytest.mark.gpu


def engine_of(text, **options):
    return build(as_model(text)[0], **options)


def ramp(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape, dtype=int)) % 13 - 6).reshape(shape).astype(dtype)


@pytest.fixture(scope="module")
def sub():
    return engine_of(SUB, min_shapes=[{"n": 0}, {"n": 20}], max_shapes=[{"n": 8}, {"n": 64}])


class Kind:
    """Arrays of one library, to and from numpy."""

    def __init__(self, name):
        self.name, self.module = name, pytest.importorskip(name)

    def put(self, array):
        return self.module.tensor(array, device="cuda") if self.name == "torch" else self.module.array(array)

    def get(self, tensor):
        assert type(tensor) is type(self.put(np.zeros(1)))
        if self.name == "torch":
            assert tensor.is_cuda
            return tensor.cpu().numpy()
        return tensor.get() if self.name == "cupy" else tensor

    def call(self, engine, **arrays):
        results = engine({name: self.put(array) for name, array in arrays.items()})
        return {name: self.get(result) for name, result in results.items()}

    def new_stream(self):
        stream = self.module.cuda.Stream(**({"non_blocking": True} if self.name == "cupy" else {}))
        return self.module.cuda.stream(stream) if self.name == "torch" else stream


@pytest.fixture(params=["numpy", "torch", "cupy"])
def kind(request):
    return Kind(request.param)


@pytest.fixture(params=["torch", "cupy"])
def cuda(request):
    return Kind(request.param)


def test_describes_itself_in_the_models_terms():
    engine = engine_of('g (double[n] "<b>x", int64[2] i) => (y, i) { y = Neg ("<b>x") }', max_shapes={"n": 4})
    assert engine.inputs == {"<b>x": (np.float64, (-1,)), "i": (np.int64, (2,))}
    assert engine.outputs == {"y": (np.float64, (-1,)), "i": (np.int64, (2,))}
    assert (
        "<td>input</td><td>&lt;b&gt;x</td><td>float64</td><td>[-1]</td><td>[1], [4], [4]</td>" in engine._repr_html_()
    )
    assert repr(engine).startswith("<Engine ('<b>x': float64[-1], 'i': int64[2]) -> ")


@pytest.mark.parametrize(
    ("feeds", "problem"),
    [
        ({"a": ramp(2, 3)}, "no value was given for 'b'"),
        ({"a": ramp(2, 3), "c": ramp(2, 3)}, "there is no input 'c'"),
        ({"a": ramp(2, 3), "b": np.zeros((2, 3))}, "input 'b' is float64"),
        ({"a": ramp(2, 3), "b": ramp(2, 4)}, r"input 'b' has shape \[2, 4\]"),
        ({"a": ramp(2, 3), "b": "text"}, "input 'b' is a str"),
        ({"a": ramp(2, 3), "b": [[1, 2, 3], [4]]}, "differ in length"),
        (ramp(2, 3), "inputs go by name"),
    ],
)
def test_a_wrong_call_says_what_the_engine_takes(sub, feeds, problem):
    with pytest.raises(Onnx2TrtError, match=rf"{problem}.*'a': float32 \[0, 3\] to \[8, 3\] or \[20, 3\] to \[64, 3\]"):
        sub(feeds)


def test_a_shape_outside_the_profiles(sub):
    with pytest.raises(Onnx2TrtError, match=r"shape \[9, 3\], but profile 0 takes \[0, 3\] to \[8, 3\]"):
        sub(a=ramp(9, 3), b=ramp(9, 3))


@gpu
def test_profiles_and_results_that_outlive_later_calls(sub, kind):
    sizes = (2, 2, 64, 0, 5, 20)
    results = [sub(a=kind.put(ramp(n, 3) * i), b=kind.put(ramp(n, 3)))["y"] for i, n in enumerate(sizes)]
    for i, (n, y) in enumerate(zip(sizes, results, strict=True)):
        assert_array_equal(kind.get(y), ramp(n, 3) * (i - 1), strict=True)


@gpu
def test_inputs_that_contradict_each_other_spoil_no_later_call(sub, kind):
    kind.call(sub, a=ramp(2, 3), b=ramp(2, 3))
    with pytest.raises(Onnx2TrtError):
        kind.call(sub, a=ramp(2, 3), b=ramp(3, 3))
    assert_array_equal(kind.call(sub, a=ramp(2, 3), b=-ramp(2, 3))["y"], 2 * ramp(2, 3))


@gpu
def test_views_that_are_strided_or_not_aligned(sub, kind):
    y = sub(a=kind.put(ramp(3, 4)).T, b=kind.put(ramp(5, 3))[1:])["y"]
    assert_array_equal(kind.get(y), ramp(3, 4).T - ramp(5, 3)[1:])


@gpu
def test_data_dependent_outputs(kind):
    engine = engine_of("g (float[6] x) => (y, z) { y = NonZero (x)  z = Neg (x) }")
    feeds = [np.float32(values) for values in ([0, 1, 0, 2, 0, 0], [0] * 6, [1] * 6)]
    for x, results in [(x, engine(x=kind.put(x))) for x in feeds]:
        assert_array_equal(kind.get(results["y"]), np.array(np.nonzero(x)), strict=True)
        assert_array_equal(kind.get(results["z"]), -x)


@gpu
def test_shape_inputs_and_outputs(kind):
    text = "g (float[12] x, int64[2] to) => (y, s) { y = Reshape (x, to)  s = Shape (y) }"
    engine = engine_of(text, max_shapes={"to": (12, 12)}, opt_shapes={"to": (3, 4)})
    for shape, given in (((3, 4), [3, 4]), ((6, 2), np.array([6, 2])), ((1, 12), kind.put(np.array([1, 12])))):
        results = engine(x=kind.put(ramp(12)), to=given)
        assert_array_equal(kind.get(results["y"]), ramp(*shape), strict=True)
        assert_array_equal(kind.get(results["s"]), np.array(shape), strict=True)


@gpu
def test_narrowed_types(kind):
    text = "g (double[2] x, int64[2] i, uint64[2] u, bool b) => (y, j, u, c) { y = Neg (x)  j = Neg (i)  c = Not (b) }"
    feeds = {"x": np.array([0.5, -2]), "i": np.array([3, -4]), "u": np.uint64([2**64 - 1, 5]), "b": np.array(True)}
    results = kind.call(engine_of(text), **feeds)
    for name, expected in {"y": -feeds["x"], "j": -feeds["i"], "u": feeds["u"], "c": np.array(False)}.items():
        assert_array_equal(results[name], expected, strict=True)
    narrow = engine_of("g (int64[2] i) => (int64[2] j) { j = Neg (i) }", int64="narrow")
    assert_array_equal(kind.call(narrow, i=feeds["i"])["j"], -feeds["i"], strict=True)
    with pytest.raises(Onnx2TrtError, match="cannot hold 1099511627776"):
        kind.call(narrow, i=np.array([1, 2**40]))


@gpu
def test_a_whole_number_that_float32_lacks_is_refused(kind):
    engine = engine_of("g (double[2] x) => (double[2] y) { y = Neg (x) }")
    assert_array_equal(kind.get(engine(x=kind.put(np.float64([1700000000, 0.5])))["y"]), [-1700000000, -0.5])
    with pytest.raises(Onnx2TrtError, match="cannot hold the whole number 1700000001"):
        engine(x=kind.put(np.float64([1700000001, 0.5])))


@gpu
def test_an_output_in_an_inputs_memory_leaves_the_callers_alone(trt, kind, tmp_path):
    types = {"cache": (np.float16, (1, 2, 4, 8)), "update": (np.float16, (1, 2, 1, 8)), "index": (np.int32, (1,))}
    network, *inputs = start(trt, **types)
    (tmp_path / "e").write_bytes(
        build_plan(finish(network, y=network.add_kv_cache_update(*inputs, trt.KVCacheMode.LINEAR)))
    )
    cache, update = ramp(1, 2, 4, 8, dtype=np.float16), np.full((1, 2, 1, 8), 9, np.float16)
    given = kind.put(cache)
    y = Engine.load(tmp_path / "e")(cache=given, update=kind.put(update), index=kind.put(np.int32([2])))["y"]
    assert_array_equal(kind.get(y), np.concatenate([cache[:, :, :2], update, cache[:, :, 3:]], axis=2))
    assert_array_equal(kind.get(given), cache)


@gpu
def test_torchs_own_types_and_gradients():
    torch = pytest.importorskip("torch")
    engine = engine_of("g (bfloat16[4] x) => (y) { y = Neg (x) }")
    x = torch.arange(4, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    assert torch.equal(engine(x=x)["y"], -x)
    assert engine(x=ramp(4, dtype=ml_dtypes.bfloat16))["y"].dtype == ml_dtypes.bfloat16
    with pytest.raises(Onnx2TrtError, match=r"is a torch tensor on the CPU.*'x': bfloat16 \[4\]"):
        engine(x=x.cpu())


@gpu
def test_wrong_tensors(sub, cuda):
    a = cuda.put(ramp(2, 3))
    for b, problem in ((ramp(2, 3), "is on the host"), (cuda.put(np.zeros((2, 3))), "is float64"), (a[0], "has shape")):
        with pytest.raises(Onnx2TrtError, match=f"input 'b' {problem}.*The engine takes"):
            sub(a=a, b=b)


@gpu
@pytest.mark.parametrize("is_default", [True, False])
def test_work_is_in_the_order_of_the_callers_stream(sub, cuda, is_default):
    def chain():
        slow = cuda.put(np.ones((2048, 2048), np.float32))
        y, b = cuda.put(ramp(8, 3)), cuda.put(ramp(8, 3) * 0 + 1)
        for _ in range(20):
            y = sub(a=y + (slow @ slow)[:8, :3], b=b)["y"]
        return cuda.get(y)

    if is_default:
        y = chain()
    else:
        with cuda.new_stream():
            y = chain()
    assert_array_equal(y, ramp(8, 3) + 20 * 2047)


@gpu
def test_threads(sub, kind):
    def work(n):
        return [kind.call(sub, a=ramp(n, 3) * i, b=ramp(n, 3))["y"] for i in range(50)]

    def on_own_stream(n):
        with kind.new_stream():
            return work(n)

    sizes = (1, 8, 20, 64)
    with ThreadPoolExecutor(4) as pool:
        for n, results in zip(sizes, pool.map(work if kind.name == "numpy" else on_own_stream, sizes), strict=True):
            assert_array_equal(results, [ramp(n, 3) * (i - 1) for i in range(50)])


@gpu
@pytest.mark.parametrize(("operator", "count"), [("Neg", 10_000), ("NonZero", 1000)])
def test_many_calls_leak_nothing(kind, operator, count):
    pool, used = call("cudaDeviceGetDefaultMemPool", 0), runtime().cudaMemPoolAttr.cudaMemPoolAttrUsedMemCurrent
    engine = engine_of(f"g (float[n] x) => (y) {{ y = {operator} (x) }}", max_shapes={"n": 4096})
    feeds = [kind.put(ramp(n)) for n in (4096, 100)]

    def held_after(calls):
        for i in range(calls):
            engine(x=feeds[i % 2])
        gc.collect()
        sys._clear_type_cache()  # It keeps up to 4,096 of the attribute names that TensorRT's bindings look up.
        pools = {
            "torch": lambda: kind.module.cuda.memory_allocated(),
            "cupy": lambda: kind.module.get_default_memory_pool().used_bytes(),
        }
        on_gpu = int(call("cudaMemPoolGetAttribute", pool, used)) + pools.get(kind.name, int)()
        return tracemalloc.get_traced_memory()[0], on_gpu

    tracemalloc.start()
    try:
        before, after = held_after(100), held_after(count)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 20_000
    assert after[1] <= before[1]


@gpu
def test_a_file_that_is_no_runtime_cache_is_left_alone(sub, tmp_path, caplog):
    sub.save(path := tmp_path / "e")
    before = path.read_bytes()
    Engine.load(path, runtime_cache=path)(a=ramp(2, 3), b=ramp(2, 3))
    assert path.read_bytes() == before
    assert "is not a runtime cache" in caplog.text


@gpu
@pytest.mark.parametrize("cuda_graphs", [False, None, True])
def test_a_saved_engine_with_a_runtime_cache(sub, kind, tmp_path, cuda_graphs):
    sub.save(tmp_path / "e")
    for _ in range(2):
        engine = Engine.load(tmp_path / "e", cuda_graphs=cuda_graphs, runtime_cache=tmp_path / "cache")
        assert (engine.inputs, engine.outputs, engine.profiles) == (sub.inputs, sub.outputs, sub.profiles)
        for i, n in enumerate((4, 4, 4, 30, 4)):
            assert_array_equal(kind.call(engine, a=ramp(n, 3) * i, b=ramp(n, 3))["y"], ramp(n, 3) * (i - 1))
        assert (tmp_path / "cache").stat().st_size


@gpu
@pytest.mark.parametrize("calls", [1, 4])
def test_a_caller_can_capture_a_call_in_a_cuda_graph(tmp_path, calls):
    torch = pytest.importorskip("torch")
    engine_of(SUB, shapes={"n": 4}, device=0).save(tmp_path / "e")
    engine = Engine.load(tmp_path / "e", device=0)
    a, b, graph = torch.zeros(4, 3, device="cuda"), torch.ones(4, 3, device="cuda"), torch.cuda.CUDAGraph()
    for _ in range(calls):  # The first one allocates and compiles, and the third makes the engine's own graph.
        engine(a=a, b=b)
    with torch.cuda.graph(graph):
        y = engine(a=a, b=b)["y"]
    a.copy_(torch.tensor(ramp(4, 3)))
    graph.replay()
    assert_array_equal(y.cpu().numpy(), ramp(4, 3) - 1)
    assert_array_equal(engine(a=a, b=a)["y"].cpu().numpy(), np.zeros((4, 3)))


@gpu
def test_an_engine_on_a_gpu_that_is_not_the_current_one():
    torch = pytest.importorskip("torch")
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a = torch.tensor(ramp(4, 3), device="cuda:1")
    y = engine_of(SUB, shapes={"n": 4}, device=1)(a=a, b=a * 2)["y"]
    assert (y.device.index, torch.cuda.current_device()) == (1, 0)
    assert_array_equal(y.cpu().numpy(), -ramp(4, 3))


@gpu
def test_cuda_graphs_do_not_replay_an_earlier_count(tmp_path, caplog):
    text = "g (float[300] x, bool[300] k) => (y) { c = Compress(x, k)  h = Hardmax(c)  y = ReduceSum(h) }"
    engine_of(text).save(tmp_path / "e")
    engine, x = Engine.load(tmp_path / "e", cuda_graphs=True), np.arange(300, dtype=np.float32)
    assert [engine(x=x, k=x < count)["y"].item() for count in (100, 100, 7, 200, 3)] == [1] * 5
    assert "CUDA graphs stay off" in caplog.text


@gpu
def test_an_engine_in_a_cycle_is_collected():
    engine = engine_of("g (float[3] x) => (y) { y = Neg(x) }")
    assert_array_equal(engine(x=np.ones(3, np.float32))["y"], [-1] * 3)
    cycle, alive = [engine], weakref.ref(engine)
    cycle.append(cycle)
    del engine, cycle
    gc.collect()
    assert alive() is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("operator", "least", "strategy"), [("Conv", 4, "NONE"), ("Conv", 8, "LAZY"), ("MatMul", 4, "LAZY")]
)
def test_convolutions_whose_shapes_vary_get_no_kernels_for_single_shapes(operator, least, strategy):
    weights = np.ones((8, 8, 3, 3) if operator == "Conv" else (8, 8), np.float32)
    model = model_from(f"g (float[1, 8, h, 8] x) => (y) {{ y = {operator}(x, w) }}", w=weights)
    engine = build(model, min_shapes={"h": least}, max_shapes={"h": 8})
    assert np.all(engine(x=np.ones((1, 8, 8, 8), np.float32))["y"] == len(weights.ravel()) / 8)
    assert engine._execution._config.dynamic_shapes_kernel_specialization_strategy.name == strategy
