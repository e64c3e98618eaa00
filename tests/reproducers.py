"""For each of TensorRT's faults, a small model that meets it once the workaround is off."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx.numpy_helper

from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.models import as_model
from onnx2trt_py.testing.oracle import run_oracle

RANDOM = np.random.default_rng(0)
_FP8 = ml_dtypes.float8_e4m3fn


@dataclass
class Reproducer:
    text: str
    feeds: dict
    weights: dict = field(default_factory=dict)
    expected: dict | None = None  # By default, the oracle's values.
    tolerance: float | None = None
    refittable: bool = False
    settings: dict = field(default_factory=dict)  # Of the import.
    is_race: bool = False  # It shows with TF32, in some runs of a CUDA graph or in some execution contexts.
    hidden_by: tuple = ()  # The names of other faults, whose workarounds also avoid this one here.

    def model(self):
        model, _ = as_model(self.text)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in self.weights.items())
        return model

    def mismatch(self, results):
        wanted = self.expected or run_oracle(self.model(), self.feeds, None)[1]
        return first_mismatch(results, wanted, rtol=self.tolerance, atol=self.tolerance)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def loop(signature, arguments, body, outputs="y", before="", after=""):
    """The body turns `v` into `w`, and gives `again`."""
    return f"""g {signature} {{ {before}
        {outputs} = Loop({arguments}) <body = b (int64 i, bool go, v) => (bool again, w) {{ {body} }}> {after} }}"""


def branches(signature, if_true, if_false, output="y", after=""):
    return f"""g {signature} {{ {output} = If(c)
        <then_branch = t () => (a) {{ {if_true} }}, else_branch = e () => (b) {{ {if_false} }}> {after} }}"""


def _pyramid():
    """The same three kinds of depthwise convolution at each of three resolutions."""
    kernels, nodes, weights = {"a": (3, 3), "b": (1, 9), "c": (9, 1)}, [], {}
    for level in range(3):
        for kind, (rows, columns) in kernels.items():
            name, pads = f"{kind}{level}", [rows // 2, columns // 2] * 2
            weights |= {f"w{name}": normal(4, 1, rows, columns) / 3, f"bias{name}": normal(4)}
            nodes.append(f"{name} = Conv<group = 4, pads = {pads}>(x{level}, w{name}, bias{name})")
        weights[f"down{level}"] = normal(4, 4, 2, 2) / 4
        nodes.append(f"s{level} = Sum(x{level}, a{level}, b{level}, c{level})  t{level} = Tanh(s{level})")
        nodes.append(f"x{level + 1} = Conv<strides = [2, 2]>(t{level}, down{level})")
    text = f"g (float[N,4,H,W] x0) => (x3) {{ {' '.join(nodes)} }}"
    return Reproducer(text, {"x0": normal(3, 4, 24, 32)}, weights, tolerance=1e-2, is_race=True)


def _ties():
    """Quotients that are exactly halfway between two steps."""
    scale = np.float32(7 / 64)
    steps = np.arange(-100, 100) + 0.5
    return Reproducer(
        "g (float[200] x, float s) => (uint8[200] y) { y = QuantizeLinear(x, s, z) }",
        {"x": np.float32(steps * scale), "s": scale},
        {"z": np.array(120, np.uint8)},
        {"y": np.uint8(np.rint(steps) + 120)},
    )


def _blocks(dtype, x_rows):
    steps, scales, x = integers(-7, 8, 64, 32, dtype=np.float32), np.exp(normal(2, 32)), normal(x_rows, 64)
    return Reproducer(
        f"""g (float[{x_rows},64] x) => (float[{x_rows},32] y) {{
            w = DequantizeLinear<axis = 0, block_size = 32>(q, s)  y = MatMul(x, w) }}""",
        {"x": x},
        {"q": steps.astype(dtype), "s": scales},
        {"y": x @ (steps * scales.repeat(32, 0))},
        1e-3,
    )


def _fp4_table():
    table, rows = integers(-3, 4, 512, 256, dtype=np.float32), integers(0, 64, 5)
    return Reproducer(
        "g (int64[5] at) => (float[5,256] y) { wide = Cast<to = 1>(table)  y = Gather(wide, at) }",
        {"at": rows},
        {"table": table.astype(ml_dtypes.float4_e2m1fn)},
        {"y": table[rows]},
    )


_FOUR_BITS = np.arange(4).astype(ml_dtypes.float4_e2m1fn)
_ROWS = np.repeat([0, 1, 2, 3, 5], [1200, 600, 300, 2, 1])

REPRODUCERS = {
    Quirk.FUSED_REDUCTIONS: Reproducer(
        """g (float[4,3] x) => (float[4,3] y) <int64[1] first = {0}> {
            b = Neg(x)  m = ReduceSum(b, first)  w = Add(x, m)
            a = Concat<axis = 0>(w, x)  n = ReduceSum(a, first)  y = Add(w, n) }""",
        {"x": normal(4, 3)},
    ),
    Quirk.FUSED_NUMBER: Reproducer(
        """g (float[3,1,2] x, float[2,15,2] w, float[2,15,5] r, float[2,1,5] h) => (y) {
            y = GRU<hidden_size = 5, direction = "bidirectional", clip = 0.4>(x, w, r, , , h) }""",
        {"x": normal(3, 1, 2), "w": normal(2, 15, 2), "r": normal(2, 15, 5), "h": normal(2, 1, 5)},
        hidden_by=("STATE_IN_PLACE", "INITIAL_STATE_ALIAS"),
    ),
    Quirk.GATED_BIAS: Reproducer(
        "g (float[4,32] x, float[4,24] u) => (y) { m = MatMul(x, w)  a = Add(m, b)  e = Relu(a)  y = Mul(e, u) }",
        {"x": integers(-2, 3, 4, 32, dtype=np.float32), "u": normal(4, 24)},
        {"w": integers(-2, 3, 32, 24, dtype=np.float32), "b": normal(24)},
    ),
    Quirk.FUSED_INT64: Reproducer(
        """g (float[N,6] x) => (y) <int64 factor = {-4}, int64 axis = {1}> {
            m = MatMul(x, w)  whole = Cast<to = 7>(m)  p = Mul(whole, factor)  f = Cast<to = 1>(p)
            y = CumSum(f, axis) }""",
        {"x": integers(-6, 7, 19, 6, dtype=np.float32)},
        {"w": integers(-2, 3, 6, 8, dtype=np.float32)},
        hidden_by=("ROUNDING_CAST",),
    ),
    Quirk.ROUNDING_CAST: Reproducer(
        """g (float[N,1,1] x) => (y) <float[1,1,3] w = {1, 2, 2}, int64 three = {3}> {
            c = Conv<pads = [1, 1]>(x, w)  whole = Cast<to = 7>(c)  y = Mod(whole, three) }""",
        {"x": np.float32([1.875, -2.375, 3.375, 4.875, 5]).reshape(5, 1, 1)},
    ),
    Quirk.PERMUTED_ROWS: Reproducer(
        """g (float[3,2,5,12] p, float[3,2,12,16] v) => (y) <int64[3] tokens = {3, 5, 32}> {
            heads = MatMul(p, v)  t = Transpose<perm = [0, 2, 1, 3]>(heads)  joined = Reshape(t, tokens)
            scores = MatMul(joined, w)  rows = Flatten<axis = 2>(scores)  y = ArgMax<axis = 1>(rows) }""",
        {"p": normal(3, 2, 5, 12), "v": normal(3, 2, 12, 16)},
        {"w": normal(32, 32)},
    ),
    Quirk.EARLY_ADDEND: Reproducer(
        """g (float[1,64,56,56] x) => (y) {
            a = Conv(x, u)  r = Relu(a)  b = Conv(r, v, bias)  c = Conv(x, w, bias)  s = Add(b, c)  y = Relu(s) }""",
        {"x": integers(-2, 3, 1, 64, 56, 56, dtype=np.float32)},
        {name: integers(-1, 2, n, 64, 1, 1, dtype=np.float32) for name, n in zip("uvw", (64, 256, 256), strict=True)}
        | {"bias": integers(-9, 9, 256, dtype=np.float32)},
        is_race=True,
    ),
    Quirk.TWIN_DEPTHWISE: _pyramid(),
    Quirk.ROWS_WITH_GAPS: Reproducer(
        """g (float[3,16,24,32] x) => (y) <int64[8] pads = {0, 0, 0, 0, 0, 0, 1, 1}> {
            c = Conv(x, u)  p = Pad(c, pads)  m = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(p)
            y = Conv(m, v) }""",
        {"x": integers(-2, 3, 3, 16, 24, 32, dtype=np.float32)},
        {"u": integers(-1, 2, 32, 16, 3, 3, dtype=np.float32), "v": integers(-1, 2, 32, 32, 3, 3, dtype=np.float32)},
    ),
    Quirk.WEIGHTS_BY_HEAD: Reproducer(
        """g (float16[3,2,16,32] q, float16[3,2,32,16] k, float16[3,2,16,32] v) => (y) {
            s = MatMul(q, k)  p = Softmax(s)  w = Mul(p, gates)  y = MatMul(w, v) }""",
        {"q": normal(3, 2, 16, 32, dtype=np.float16) / 4, "k": normal(3, 2, 32, 16, dtype=np.float16)}
        | {"v": normal(3, 2, 16, 32, dtype=np.float16)},
        {"gates": np.float16([0.3, 0.8]).reshape(1, 2, 1, 1)},
        tolerance=1e-2,
    ),
    Quirk.FUSED_TRIPS: Reproducer(
        loop(
            "(float[4,3] x) => (y) <int64 n = {3}, int64 one = {1}, int64[1] first = {0}>",
            'n, "", x',
            """again = Identity(go)  odd = Equal(i, one)  u = If(odd) <
                then_branch = t () => (a) { a = Concat<axis = 0>(v, v) }, else_branch = e () => (b) { b = Neg(v) }>
            m = ReduceSum(u, first)  w = Add(v, m)""",
        ),
        {"x": normal(4, 3)},
        hidden_by=("FUSED_REDUCTIONS",),
    ),
    Quirk.APPROXIMATE_DIVISION: _ties(),
    Quirk.INLINED_GATHERS: Reproducer(
        """g (float[5,5,5,5] x) => (y) <int64[4] sizes = {4, 4, 4, 4}> {
            y = Resize<mode = "cubic", antialias = 1>(x, , , sizes) }""",
        {"x": np.ones((5,) * 4, np.float32)},
        expected={"y": np.ones((4,) * 4, np.float32)},
    ),
    Quirk.INLINED_SLICES: Reproducer(
        "g (float[1,1,140,140] x) => (y) { y = MaxPool<kernel_shape = [64, 64], dilations = [2, 2]>(x) }",
        {"x": normal(1, 1, 140, 140)},
    ),
    Quirk.SQUARED_MATRIX: Reproducer(
        "g (float[8,8] x) => (y) { h = Cast<to=10>(x)  p = MatMul(h, h)  y = Cast<to=1>(p) }",
        {"x": integers(-4, 5, 8, 8, dtype=np.float32)},
    ),
    Quirk.SCALAR_BIAS: Reproducer(
        "g (float[1,8,N] x) => (y) { h = Conv(x, w, b)  y = Add(h, k) }",
        {"x": normal(1, 8, 11)},
        {"w": normal(4, 8, 3), "b": normal(4), "k": normal(1)},
    ),
    Quirk.NARROW_CONVOLUTION: Reproducer(
        "g (float[1,2,40] x) => (y) { y = Conv<pads = [2, 0]>(x, w) }", {"x": normal(1, 2, 40)}, {"w": normal(3, 2, 3)}
    ),
    Quirk.TWIN_SELECTION: Reproducer(
        "g (float[5,4] x, bool c) => (y) { a = Exp(x)  b = Exp(x)  y = Where(c, a, b) }",
        {"x": normal(5, 4), "c": np.array(True)},
    ),
    Quirk.DECONVOLUTION_KERNELS: Reproducer(
        "g (float[1,2,5,5] x) => (y) { y = ConvTranspose<strides = [2, 2], dilations = [2, 2]>(x, w) }",
        {"x": normal(1, 2, 5, 5)},
        {"w": normal(2, 3, 3, 3)},
    ),
    Quirk.GROUPED_DECONVOLUTION: Reproducer(
        "g (float[N,4,L] x) => (y) { y = ConvTranspose<strides = [2], group = 2>(x, w) }",
        {"x": normal(2, 4, 6)},
        {"w": normal(4, 3, 3)},
    ),
    Quirk.SINGLE_QUERY_ATTENTION: Reproducer(
        """g (float16[1,1,128] q, float16[1,3,128] k, float16[1,3,128] v) => (float16[1,1,128] y) {
            y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v) }""",
        {name: normal(1, tokens, 128, dtype=np.float16) for name, tokens in zip("qkv", (1, 3, 3), strict=True)},
    ),
    Quirk.NARROWED_NAN_GUARD: Reproducer(
        """g (float16[2,2,8,16] q, float16[2,2,16,8] k, float16[2,2,8,16] v, float[2,1,8,8] m) => (y) {
            s = MatMul(q, k)  c = Cast<to = 1>(s)  a = Add(c, m)  p = Softmax(a)
            n = IsNaN(p)  w = Where(n, zero, p)  g = Cast<to = 10>(w)  y = MatMul(g, v) }""",
        {name: normal(2, 2, 8, 16, dtype=np.float16) / 2 for name in "qv"}
        | {"k": normal(2, 2, 16, 8, dtype=np.float16) / 2, "m": normal(2, 1, 8, 8)},
        {"zero": np.float32(0)},
        tolerance=5e-3,
    ),
    Quirk.BLOCK_ATTENTION: Reproducer(
        """g (float16[B,16,4,96] x) => (y) <int64[6] heads = {0, 0, 0, 3, 3, 32}, int64[4] merged = {0, 0, 0, 96},
                                            int64[1] first = {0}> {
            a = MatMul(x, u)  r = Reshape(a, heads)  t = Transpose<perm = [3, 0, 4, 1, 2, 5]>(r)
            q1, k1, v1 = Split<num_outputs = 3>(t)  q = Squeeze(q1, first)  k = Squeeze(k1, first)
            v = Squeeze(v1, first)  c = Transpose<perm = [0, 1, 2, 4, 3]>(k)  s = MatMul(q, c)  p = Softmax(s)
            o = MatMul(p, v)  h = Transpose<perm = [0, 2, 3, 4, 1]>(o)  m = Reshape(h, merged)  y = MatMul(m, w) }""",
        {"x": normal(3, 16, 4, 96, dtype=np.float16)},
        {"u": normal(96, 288, dtype=np.float16) / 32, "w": normal(96, 96, dtype=np.float16) / 8},
        tolerance=1e-2,
    ),
    Quirk.IGNORED_LENGTHS: Reproducer(
        """g (float16[2,4,8,64] q, float16[2,4,64,64] k, bool[2,1,8,64] mask, int32[2] n) => (float16[2,4,8,64] y) {
            y = trt.TRT_Attention<scale = 0.1, TRT_decomposable = 1>(q, k, k, mask, , n) }""",
        {name: np.sin(np.arange(512 * n) ** 2).astype("f2").reshape(2, 4, n, 64) for name, n in (("q", 8), ("k", 64))}
        | {"mask": np.arange(1024).reshape(2, 1, 8, 64) % 3 > 0, "n": np.int32([20, 50])},
    ),
    Quirk.NO_PACKED_ATTENTION: Reproducer(
        """g (float16[T,2,64] q, float16[T,2,64] k, int32[3] a, int32[3] b) => (float16[T,2,64] y) {
            y = trt.TRT_Attention<query_form = "packed_nhd", kv_form = "packed_nhd", scale = 0.1>(q, k, k, , a, b) }""",
        {name: normal(10, 2, 64, dtype=np.float16) for name in "qk"} | {name: np.int32([0, 4, 10]) for name in "ab"},
    ),
    Quirk.SCATTER_DROPS_UPDATES: Reproducer(
        "g (float[R,C] x, int64[N,1] at, float[N,C] updates) => (y) { y = ScatterND(x, at, updates) }",
        {"x": normal(6, 2), "at": _ROWS[:, None], "updates": np.float32(_ROWS[:, None] * [1, 2])},
    ),
    Quirk.NO_NON_ZERO_KERNEL: Reproducer(
        "g (bool[12] x) => (y) { y = NonZero(x) }", {"x": integers(0, 2, 12, dtype=bool)}
    ),
    Quirk.TOP_K_INT32_INDICES: Reproducer(
        """g (float[N] x, bool[N] kept) => (y, at) <int64[1] k = {2}> {
            some = Compress<axis = 0>(x, kept)  unit = LpNormalization(some)  y, at = TopK(unit, k) }""",
        {"x": normal(12), "kept": np.arange(12) % 3 > 0},
    ),
    Quirk.MERGED_SUMS: Reproducer(
        """g (float[4,2] x) => (down, across, back) <int64 zero = {0}, int64 one = {1}> {
            down = CumSum(x, zero)  across = CumSum(x, one)  back = CumSum<reverse = 1>(x, zero) }""",
        {"x": np.arange(8, dtype=np.float32).reshape(4, 2)},
    ),
    Quirk.INT64_WRAP: Reproducer(
        "g (uint64[4] x) => (y) { y = ArgMax(x) }",
        {"x": np.uint64([5, 2**63 + 1, 2**63 - 1, 0])},
        expected={"y": np.int64([1])},
    ),
    Quirk.INT8_CONVOLUTION: Reproducer(
        """g (float[1,32,8,8] x) => (y) <float s = {0.125}, int8 z = {0}> {
            q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
            k = DequantizeLinear(w, s, z)  y = Conv(d, k) }""",
        {"x": integers(-8, 8, 1, 32, 8, 8, dtype=np.float32)},
        {"w": integers(-8, 8, 32, 32, 3, 3, dtype=np.int8)},
    ),
    Quirk.SHARED_QUANTIZED_WEIGHTS: Reproducer(
        """g (float[1,N,32] x) => (y) <float s = {0.002}> {
            u = DequantizeLinear(first, s)  v = DequantizeLinear(second, s)
            a = MatMul(x, u)  b = MatMul(x, v)  h = Mul(a, b)  c = MatMul(h, u)  d = MatMul(h, v)  y = Mul(c, d) }""",
        {"x": normal(1, 11, 32)},
        {name: integers(-100, 100, 32, 32, dtype=np.int8) for name in ("first", "second")},
    ),
    Quirk.UNLIKE_FACTORS: Reproducer(
        """g (float[8,64] x) => (y) <float s = {0.5}, int8 z = {0}> {
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
            b = DequantizeLinear<axis = 0, block_size = 32>(w, scales)  y = MatMul(a, b) }""",
        {"x": np.arange(512, dtype=np.float32).reshape(8, 64) % 7},
        {"w": (np.arange(2048).reshape(64, 32) % 11 - 5).astype(np.int8), "scales": np.float32([[1] * 32, [4] * 32])},
    ),
    Quirk.FLOAT16_SCALES: Reproducer(
        """g (float16[64,512] x) => (y) <int8 z = {0}> {
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
            b = DequantizeLinear(w, scales)  y = MatMul(a, b) }""",
        {"x": np.full((64, 512), 0.5, np.float16)},
        {"s": np.float16(2**-7), "w": np.full((512, 64), 64, np.int8), "scales": np.float16([2**-9, 2**-8] * 32)},
        {"y": np.float16([[32, 64] * 32] * 64)},
    ),
    Quirk.FP8_KERNEL_SCALE: Reproducer(
        """g (float16[1,64,8,8] x) => (y) {
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  b = DequantizeLinear(w, s)  y = Conv(a, b) }""",
        {"x": np.full((1, 64, 8, 8), 0.5, np.float16)},
        {"s": np.float16(2**-7), "z": np.zeros((), _FP8), "w": np.full((64, 64, 3, 3), 32, _FP8)},
        {"y": np.full((1, 64, 6, 6), 72, np.float16)},
    ),
    Quirk.QUANTIZED_IN_BRANCHES: Reproducer(
        """g (float16[16,64] x, bool c) => (y) <float s = {0.5}, float t = {0.25}, int8 z = {0}> { y = If(c) <
            then_branch = a () => (u) { p = QuantizeLinear(x, s, z)  d = DequantizeLinear(p, s, z)  u = MatMul(d, w) },
            else_branch = b () => (v) { q = QuantizeLinear(x, t, z)  e = DequantizeLinear(q, t, z)  v = MatMul(e, w) }
        > }""",
        {"x": np.ones((16, 64), np.float16), "c": np.array(True)},
        {"w": np.ones((64, 64), np.float32)},
        expected={"y": np.full((16, 64), 64, np.float32)},
    ),
    Quirk.FP8_BLOCKS: _blocks(_FP8, 4),
    Quirk.INT4_BLOCKS: _blocks(ml_dtypes.int4, 4),
    Quirk.FOUR_BIT_OUTPUT: Reproducer(
        "g (float4e2m1[4] x, int64[4] at) => (float4e2m1[4] y) { y = Gather(x, at) }",
        {"x": _FOUR_BITS, "at": np.arange(4)},
        expected={"y": _FOUR_BITS},
    ),
    Quirk.FUSED_FP4: _fp4_table(),
    Quirk.STATE_IN_PLACE: Reproducer(
        """g (float[N,3] x) => (y, z) <int64 n = {2}, bool yes = {1}, int64 zero = {0}, float limit = {20}> {
            y, z = Loop(n, yes, x, zero) <body = b (int64 i, bool go, v, int64 k) => (bool both, w, int64 last) {
                r = Gather(x, i)  u = Add(v, v)  w = Add(u, r)  last = Identity(i)
                top = ReduceMax<keepdims = 0>(w)  again = Less(top, limit)
                few = Less(last, n)  both = And(again, few) }> }""",
        {"x": np.float32([[1, -2, 3], [0.5, 2, -1], [0, 1, 1], [2, 0, 1]])},
    ),
    Quirk.HOST_CONDITION: Reproducer(
        loop(
            "(float[N,3] x) => (y) <bool yes = {1}, int64 first = {0}>",
            '"", yes, x',
            "again = Less(i, rows)  w = Add(v, x)",
            before="sizes = Shape(x)  rows = Gather(sizes, first)",
        ),
        {"x": normal(4, 3)},
    ),
    Quirk.FOREIGN_SIZE_IN_LOOP: Reproducer(
        loop(
            "(float[1,3] x, float[N,3] other, int64 n) => (y) <int64[1] first = {0}>",
            'n, "", x',
            "again = Identity(go)  wide = Expand(v, sizes)  w = ReduceSum(wide, first)",
            before="sizes = Shape(other)",
        ),
        {"x": normal(1, 3), "other": normal(4, 3), "n": np.int64(3)},
    ),
    Quirk.CHAINED_CONTROL_FLOW: Reproducer(
        loop(
            "(float[2,3] x, int64 n) => (y)",
            'n, "", x',
            "again = Identity(go)  w = Add(v, v)",
            "h",
            after="""y = Loop(n, "", h) <body = b (int64 j, bool on, s) => (bool on, t) { t = Add(s, h) }>""",
        ),
        {"x": normal(2, 3), "n": np.int64(3)},
    ),
    Quirk.MERGED_SIZE_CASTS: Reproducer(
        """g (float[B,2,N] x) => (d, y, z) <int64 two = {2}, int64[1] rows = {1}, float half = {0.5}> {
            p = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1]>(x)  sizes = Shape(p)
            q = Resize(x, , , sizes)  r = Reshape(p, sizes)  d = CumProd(q, two)
            total = ReduceSum<keepdims = 0>(q, rows)
            of_q = Shape(q)  n = Gather(of_q, two)  f = Cast<to = 1>(n)  y = Div(total, f)
            of_r = Shape(r)  m = Gather(of_r, two)  g = Cast<to = 1>(m)  z = Sub(g, half) }""",
        {"x": np.float32(np.arange(1200).reshape(2, 2, 300) % 7)},
    ),
    Quirk.STACKED_CAST: Reproducer(
        """g (float16[B,N,4,16] x, float16[B,N,64] e, float[B,4,16,16] h) => (y)
            <int64[3] flat = {0, 0, 64}, int64[1] two = {2}> {
            last, rows = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                body = b (s, r) => (t, row) { wide = Cast<to = 1>(r)  q = Unsqueeze(wide, two)  t = Add(s, q)
                    total = ReduceSum<keepdims = 0>(t, two)  row = Cast<to = 10>(total) }>(h, x)
            a = Reshape(rows, flat)  m = RMSNormalization(a, g0)  p = MatMul(m, w0)  c = Add(e, p)
            n = RMSNormalization(c, g1)  u = MatMul(n, w1)  v = Mul(u, e)  d = MatMul(v, w2)  f = Add(c, d)
            y = RMSNormalization(f, g2) }""",
        {
            name: np.float16(np.sin(np.arange(384)).reshape(2, 3, *rest))
            for name, rest in {"x": (4, 16), "e": (64,)}.items()
        }
        | {"h": np.zeros((2, 4, 16, 16), np.float32)},
        {f"g{index}": np.float16(np.cos(np.arange(64) + index)) for index in range(3)}
        | {f"w{index}": np.float16(np.cos(np.arange(4096) ** 2 + index).reshape(64, 64) / 8) for index in range(3)},
        tolerance=2e-2,
    ),
    Quirk.ELU_IN_LOOP: Reproducer(
        """g (float[3,1,2] x) => (y) {
            y = GRU<hidden_size = 5, activations = ["Elu", "Elu"], activation_alpha = [0.5, 0.5]>(x, w, r) }""",
        {"x": normal(3, 1, 2) / 2},
        {"w": normal(1, 15, 2) / 2, "r": normal(1, 15, 5) / 4},
    ),
    Quirk.ATTENTION_IN_LOOP: Reproducer(
        loop("(float16[1,2,8,16] x, int64 n) => (y)", 'n, "", x', "again = Identity(go)  w = Attention(v, v, v)"),
        {"x": normal(1, 2, 8, 16, dtype=np.float16), "n": np.array(2)},
    ),
    Quirk.ATTENTION_BEFORE_LOOP: Reproducer(
        loop(
            "(float16[1,2,8,16] x, int64 n) => (a, y)",
            'n, "", a',
            "again = Identity(go)  w = Neg(v)",
            before="a = Attention(x, x, x)",
        ),
        {"x": normal(1, 2, 8, 16, dtype=np.float16), "n": np.array(2)},
        tolerance=5e-3,
    ),
    Quirk.ROWS_BY_TOKEN: Reproducer(
        """g (float16[B,2,T,16] p, float16[B,2,16,16] v) => (y) <int64[3] merged = {0, 0, 32}> {
            a = MatMul(p, v)  h = Transpose<perm = [0, 2, 1, 3]>(a)  r = Reshape(h, merged)  o = MatMul(r, u)
            s = Add(o, bias)  f = MatMul(s, u)  t = Transpose<perm = [0, 2, 1]>(f)  y = Conv(t, w) }""",
        {name: integers(-1, 2, 3, 2, rows, 16, dtype=np.float16) for name, rows in (("p", 48), ("v", 16))},
        {"u": np.eye(32, dtype=np.float16)[::-1], "bias": integers(-1, 2, 32, dtype=np.float16)}
        | {"w": integers(-1, 2, 8, 32, 3, dtype=np.float16)},
    ),
    Quirk.MERGED_ROWS_REDUCED: Reproducer(
        """g (float[B,T,8] x) => (y) <int64[4] split = {0, 0, 2, 4}, int64[3] merged = {0, 0, 8}, int64[1] rows = {0}> {
            s = Reshape(x, split)  q = Transpose<perm = [0, 2, 1, 3]>(s)  k = Transpose<perm = [0, 1, 3, 2]>(q)
            p = MatMul(k, q)  a = MatMul(q, p)  h = Transpose<perm = [0, 2, 1, 3]>(a)  r = Reshape(h, merged)
            o = MatMul(r, u)  f = Flatten<axis = 2>(o)  m = ReduceMax(f, rows)
            y = Sub(f, m) }""",
        {"x": integers(-1, 2, 3, 37, 8, dtype=np.float32)},
        {"u": np.eye(8, dtype=np.float32)[::-1]},
    ),
    Quirk.TWIN_RANGES: Reproducer(
        """g (float[N,4,L,6] x) => (y) <float zero = {0}, float one = {1}, int64[3] others = {0, 2, 3},
            int64[1,1] at = {0}, int64[1] last = {-1}, int64[1] end = {4611686018427387904}> {
            sums = ReduceSum<keepdims = 0>(x, others)  keep = Greater(sums, zero)  some = Compress<axis = 1>(x, keep)
            n = Shape<end = 1>(some)  s, order = TopK<axis = 0, largest = 0>(some, n)
            a = Greater(s, one)  b = NonZero(a)  c = Transpose(b)  large = GatherND(s, c)
            tail = Slice(large, last, end)  new = Neg(tail)  changed = ScatterND(large, at, new)
            d = Greater(changed, one)  e = NonZero(d)  f = Transpose(e)  rest = GatherND(changed, f)
            y = Softmax<axis = 0>(rest) }""",
        {"x": integers(-5, 7, 2, 4, 150, 6, dtype=np.float32)},
    ),
    Quirk.EQUAL_RANGES: Reproducer(
        """g (float[N,L] x) => (z, y) <float zero = {0}, int64[1] down = {0}, int64[1] across = {1},
            int64[2] repeats = {2, 1}> {
            a = ReduceSum<keepdims = 0>(x, down)  b = Greater(a, zero)  z = Compress<axis = 1>(x, b)
            c = ReduceSum<keepdims = 0>(x, down)  d = Greater(c, zero)  some = Compress<axis = 1>(x, d)
            tiled = Tile(some, repeats)
            e = ReduceSum<keepdims = 0>(tiled, across)  f = Greater(e, zero)  y = Compress<axis = 0>(tiled, f) }""",
        {"x": np.random.default_rng(0).integers(-5, 7, (4, 150)).astype(np.float32)},
        settings={"max_shapes": {"x": (8, 300)}},
    ),
    Quirk.IDLE_RESHAPE: Reproducer(  # It needs a profile of one shape, which an input this large gets.
        """g (float[N,1,L] x) => (right, y) <int64[2] pads = {0, 2}, int64[1] rows = {0}, int64[1] rest = {-1},
                                            int64[2] both = {0, 1}, float zero = {0}> {
            p = Pad<mode = "edge">(x, pads, "", rows)  left, right = Split<axis = 2, num_outputs = 2>(p)
            first = Shape<end = 2>(p)  sizes = Concat<axis = 0>(first, rest)  r = Reshape(p, sizes)
            sums = ReduceSum<keepdims = 0>(r, both)  keep = Greater(sums, zero)  y = Compress<axis = 2>(r, keep) }""",
        {"x": np.random.default_rng(0).integers(-6, 7, (3500, 1, 300)).astype(np.float32)},
    ),
    Quirk.TWIN_COUNTS: Reproducer(
        """g (int32[N,L,8] x) => (z, y) <int32 zero = {0}, int32 one = {1}, int32 three = {3}, int64[1] start = {0}> {
            sums = ReduceSum<keepdims = 0>(x, inner)  keep = Greater(sums, zero)  some = Compress<axis = 0>(x, keep)
            total = ReduceSum<keepdims = 0>(some)  is_positive = Greater(total, zero)
            z = If(is_positive) <then_branch = t () => (p) { p = Neg(some) },
                                 else_branch = e () => (q) { q = Abs(some) }>
            peaks = ReduceMax<keepdims = 0>(some, outer)
            a = Greater(peaks, one)  b = NonZero(a)  c = Transpose(b)  large = GatherND(peaks, c)  new = Neg(large)
            d = Greater(peaks, one)  f = NonZero(d)  at = Transpose(f)  n = Shape<end = 1>(at)
            updates = Slice(new, start, n)  changed = ScatterND(peaks, at, updates)  y = Min(changed, three) }""",
        {"x": np.random.default_rng(19).integers(-5, 7, (3, 19, 8), np.int32)},
        {"inner": np.array([1, 2]), "outer": np.array([0, 2])},
    ),
    Quirk.RESHAPED_IMAGE: Reproducer(
        """g (float[2,5,5] x, float[1,5,5,2] grid) => (y) <int64[1] zero = {0}> {
            batch = Unsqueeze(x, zero)  warped = GridSample(batch, grid)  y = Squeeze(warped, zero) }""",
        {
            "x": np.arange(50, dtype=np.float32).reshape(2, 5, 5),
            "grid": np.linspace(1, -1, 50, dtype="f").reshape(1, 5, 5, 2),
        },
    ),
    Quirk.FUSED_BOOL_CAST: Reproducer(
        "g (float[32,64] x, float[1] c) => (y) { p = MatMul(x, w)  d = Sub(p, c)  y = Cast<to = 9>(d) }",
        {"x": np.eye(32, 64, dtype=np.float32), "c": np.float32([1])},
        {"w": np.float32(np.arange(512).reshape(64, 8) % 3)},
    ),
    Quirk.OWN_INPUT_ADDEND: Reproducer(
        """g (float16[B,32,1,W] x) => (y) {
            a = Conv(x, u)  s = Relu(a)  c = Conv<pads = [0, 3, 0, 3]>(s, v)  t = Relu(c)
            r = Add(s, t)  y = Conv(r, u) }""",
        {"x": integers(-1, 2, 2, 32, 1, 40, dtype=np.float16)},
        {"u": np.eye(32, dtype=np.float16)[::-1, :, None, None], "v": integers(-1, 2, 32, 32, 1, 7, dtype=np.float16)},
    ),
    Quirk.REFITTABLE_TRIP_COUNT: Reproducer(
        loop("(float[2,3] x) => (y)", 'n, "", x', "again = Identity(go)  w = MatMul(v, turn)"),
        {"x": normal(2, 3)},
        {"n": np.array(3), "turn": normal(3, 3)},
        refittable=True,
    ),
    Quirk.GUARDED_BRANCHES: Reproducer(
        branches("(float[N,M] x, bool c) => (y)", "t = Transpose(x)  s = MatMul(t, x)  a = MatMul(x, s)", "b = Neg(x)"),
        {"x": normal(4, 3), "c": np.array(True)},
    ),
    Quirk.BRANCH_LENGTHS: Reproducer(
        branches("(float[4,3] x, bool c) => (y)", "a = Concat<axis = 0>(x, x)", "b = Neg(x)"),
        {"x": normal(4, 3), "c": np.array(True)},
    ),
    Quirk.RESIZE_AFTER_CONTROL_FLOW: Reproducer(
        loop(
            "(float[1,8,N] x, int64 n) => (y) <float[3] scales = {1, 1, 2}>",
            'n, "", x',
            "again = Identity(go)  w = Add(v, x)",
            "h",
            after='y = Resize<mode = "linear">(h, , scales)',
        ),
        {"x": normal(1, 8, 11), "n": np.int64(3)},
    ),
    Quirk.POSTPONED_RESIZE: Reproducer(
        """g (float[N,1,L] x, int64 n) => (y, z) <int64 axis = {0}, float[3] scales = {1, 1, 2}> {
            a = CumSum(x, axis)  b = Tanh(a)  z = Resize(b, , scales)
            y = Loop(n, , x) <body = t (int64 i, bool go, v) => (on, w) { on = Identity(go)  w = Add(v, x) }> }""",
        {"x": normal(3, 1, 11), "n": np.int64(3)},
    ),
    Quirk.INT32_SIZE: Reproducer(
        """g (float[1,2,N] x) => (y) {
            a = MaxPool<kernel_shape = [3], strides = [1024], pads = [1, 1]>(x)
            b = Concat<axis = 2>(a, x)  y = NonZero(b) }""",
        {"x": np.float32(np.arange(600).reshape(1, 2, 300) % 3)},
    ),
    Quirk.RESIZE_OF_DIFFERENCE: Reproducer(
        """g (float[N,6] x) => (y) <float[2] scales = {1, 2}> {
            a, b, c, rest = Split<num_outputs = 4>(x)  y = Resize(rest, , scales) }""",
        {"x": normal(16, 6)},
    ),
    Quirk.SIZE_BOUND_OVERFLOW: Reproducer(
        """g (bool[N] keep) => (y)
            <int64 first = {0}, int64 step = {1}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
            ones = Cast<to = 7>(keep)  count = ReduceSum<keepdims = 0>(ones)  u = Range(first, count, step)
            n = Shape(u)  m = Add(n, one)  half = Div(m, two)  y = Slice(u, zero, half) }""",
        {"keep": np.arange(9) > 2},
    ),
    Quirk.MERGED_READS: Reproducer(
        """g (float[6,3,40] x) => (y) <int64[1] last = {2}> { p = Softmax<axis = 1>(x)  y = ReduceSum(p, last) }""",
        {"x": np.random.default_rng(0).standard_normal((6, 3, 40), np.float32)},
    ),
    Quirk.SLICE_BEFORE_REDUCTION: Reproducer(
        """g (float[N] x, bool[N] keep) => (y) <int64[1] zero = {0}, int64[1] back = {-1}, int64[1] far = {-9}> {
            some = Compress(x, keep)  u = LpNormalization(some)  least = ReduceMin(u)
            r = Slice(least, back, far, zero, back)  y = Add(r, x) }""",
        {"x": np.float32([1, 2, 9, 8, 5, 7]), "keep": np.arange(6) > 1},
    ),
    Quirk.HOISTED_KERNELS: Reproducer(
        """g (float[N,L] x) => (y) <int64 many = {21}, int64 few = {4}, float one = {1}, int64[1] first = {0}> {
            p, q, rows = Loop(many, "", x, x) <body = a (int64 i, bool go, u, v) => (bool again, v2, u2, row) {
                again = Identity(go)  v2 = Identity(v)  u2 = Add(u, one)  row = ReduceMax<keepdims = 0>(v, first) }>
            lower = Trilu<upper = 0>(rows)
            y, z = Loop(few, "", lower, lower) <body = b (int64 j, bool on, s, t) => (bool more, t2, s2) {
                more = Identity(on)  t2 = Identity(t)  s2 = Add(s, one) }> }""",
        {"x": integers(1, 9, 1, 37, dtype=np.float32)},
    ),
    Quirk.INITIAL_STATE_ALIAS: Reproducer(
        loop(
            "(float[N,4] x) => (y) <int64[1] flat = {-1}, int64 n = {51}, float one = {1}>",
            'n, "", view',
            "again = Identity(go)  w = Add(v, one)",
            "h",
            before="a = Neg(x)  view = Reshape(a, flat)",
            after="top = ReduceMax<keepdims = 0>(h)  y = Add(a, top)",
        ),
        {"x": normal(3, 4)},
    ),
    Quirk.MERGED_LOOPS: Reproducer(
        """g (float[N] x) => (y, z) <int64[2] pads = {0, 16}> {
            a = Pad(x, pads)  b = Neg(a)  y = Unique(a)  z = Unique(b) }""",
        {"x": normal(3)},
    ),
    Quirk.DYNAMIC_CONDITIONAL: Reproducer(
        branches("(float[N,6] x, bool c) => (y, z)", "a = Neg(x)", "b = Relu(x)", after="z = Concat<axis = 0>(x, x)"),
        {"x": normal(3, 6), "c": np.array(True)},
    ),
    Quirk.SHORT_DECONVOLUTION: Reproducer(
        "g (float[N,4,L,1] x) => (y) { y = ConvTranspose<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) }",
        {"x": normal(3, 4, 37, 1)},
        {"w": normal(4, 4, 3, 3)},
    ),
}
