import numpy as np
import pytest
from helpers import imported

from onnx2trt_py.backend.api import module_of
from onnx2trt_py.bindings.profiles import Range
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.testing.execution import run_on_cpu, run_on_gpu

ADD = "Loop(n, , {0}) <body = body (int64 i, bool go, v) => (again, w) {{ again = Identity(go)  w = Add(v, {0}) }}>"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("first", [-1, 0, np.inf, np.nan])
def test_resizes_build_beside_later_loops_that_do_not_read_them(dtype, first):
    kind = dtype.removesuffix("32")
    network = imported(f"""g ({kind}[N,1,L] x, {kind}[N,3] a, int32[4] b, int64 n) => (y, z, twice, fourfold)
        <int64 axis = {{0}}, float[3] two = {{1, 1, 2}}, float[3] four = {{1, 1, 4}}> {{
        sums = CumSum(x, axis)  minus = Neg(sums)  twice = Resize(minus, , two)  fourfold = Resize(sums, , four)
        y = {ADD.format("a")}  z = {ADD.format("b")} }}""")
    plan = build_plan(network, [{"x": Range((1, 1, 1), *[(3, 1, 300)] * 2), "a": Range((1, 3), (3, 3), (3, 3))}])
    for rows, length in ((1, 5), (3, 300)):
        random = np.random.default_rng(length)
        x, a = (random.integers(-9, 9, shape).astype(dtype) for shape in ((rows, 1, length), (rows, 3)))
        x[0, 0, 0] = first
        feeds = {"x": x, "a": a, "b": np.arange(4, dtype=np.int32), "n": np.int64(3)}
        results = [run_on_cpu(network, feeds)]
        if find_gpu(module_of(network)).usable:
            results.append(run_on_gpu(network, plan, feeds))
        for result in results:
            np.testing.assert_array_equal(result["y"], 4 * a)
            np.testing.assert_array_equal(result["z"], 4 * feeds["b"])
            np.testing.assert_array_equal(result["twice"], -x.cumsum(0).repeat(2, axis=2))
            np.testing.assert_array_equal(result["fourfold"], x.cumsum(0).repeat(4, axis=2))
