"""The cases of `operators.py`: a model, its inputs, and the same work in eager torch.

A case takes a random generator, and a function that scales the one size which grows.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
import torch
import torchvision
from torch.nn import functional

from onnx2trt_py.testing.models import as_model, node_model, with_input_shapes

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ELEVEN_BITS = 5e-3  # For products in TF32 or float16.


def as_arrays(*tensors):
    return [tensor.cpu().numpy() for tensor in tensors]


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: Mapping[str, np.ndarray]
    in_torch: Callable  # Gives a tensor or several.
    largest: Mapping[str, int] = field(default_factory=dict)  # Dynamic sizes run from 1 to these, and are timed there.
    tolerance: float = 1e-6  # As a share of the largest expected value. Integers must be equal.
    torch_tolerance: float | None = None  # Where torch does not round as the model says.
    as_outputs: Callable = as_arrays  # From torch's results to the model's outputs. It is not timed.


def node(operator, *inputs, constants=(), outputs=1, domain="", **attributes):
    opset = None if domain else 19
    return node_model(operator, inputs, attributes, opset=opset, domain=domain, outputs=outputs, constants=constants)


def graph(text, **weights):
    model = as_model(f'<ir_version: 9, opset_import: ["": 19]> {text}')[0]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def tensors(*arrays):
    return [torch.tensor(array, device=DEVICE) for array in arrays]


def on(function, *arrays):
    return functools.partial(function, *tensors(*arrays))


def normal(random, *shape, spread=1.0, dtype=np.float32):
    return (random.standard_normal(shape, np.float32) * np.float32(spread)).astype(dtype)


def scatter_add(random, scaled):
    places, count = scaled(10_000), scaled(100_000)
    inputs = normal(random, places), random.integers(0, places, count), normal(random, count)
    in_torch = on(lambda base, index, updates: base.scatter_add(0, index, updates), *inputs)
    return Case(*node("ScatterElements", *inputs, reduction="add"), in_torch)


def scatter_rows(random, scaled):
    places, count = scaled(10_000), scaled(50_000)
    model = graph(f"""g (float[{places},64] base, int64[n] index, float[n,64] updates) => (float[{places},64] y) {{
        axes = Constant<value_ints=[1]>()  column = Unsqueeze(index, axes)  shape = Shape(updates)
        spread = Expand(column, shape)  y = ScatterElements<reduction="add">(base, spread, updates) }}""")
    base, index, updates = normal(random, places, 64), random.integers(0, places, count), normal(random, count, 64)

    def in_torch(base, index, updates):
        return base.scatter_add(0, index[:, None].expand_as(updates), updates)

    feeds = {"base": base, "index": index, "updates": updates}
    return Case(model, feeds, on(in_torch, base, index, updates), {"n": count})


def non_zero(random, scaled):
    x = random.random((scaled(250), 400), np.float32).round()
    return Case(*node("NonZero", x), on(torch.nonzero, x), as_outputs=lambda rows: as_arrays(rows.T))


def unique(random, scaled):
    x = random.integers(-scaled(20_000), scaled(20_000), scaled(100_000))
    return Case(*node("Unique", x), on(torch.unique, x))


def descending(x):
    return torch.sort(x, descending=True, stable=True)


def sort(random, scaled):
    x = normal(random, scaled(128_000))
    return Case(*node("TopK", x, [x.size], constants=(1,), outputs=2), on(descending, x), tolerance=0)


def top_k_of_length(random, scaled):
    model = graph("""g (float[16,n] x) => (float[16,n] values, int64[16,n] indices) {
        k = Shape<start=1>(x)  values, indices = TopK(x, k) }""")
    x = normal(random, 16, scaled(1000))
    return Case(model, {"x": x}, on(descending, x), {"n": x.shape[1]}, tolerance=0)


def roi_align(random, scaled):
    count = scaled(1000)
    corners = random.random((count, 2), np.float32) * 400
    regions = np.concatenate([corners, corners + 16 + random.random((count, 2), np.float32) * 380], 1)
    x, images = normal(random, 1, 256, 50, 50), np.zeros(count, np.int64)
    settings = {"spatial_scale": 1 / 16, "sampling_ratio": 2}
    pool = functools.partial(torchvision.ops.roi_align, output_size=7, aligned=True, **settings)
    model, feeds = node("RoiAlign", x, regions, images, output_height=7, output_width=7, **settings)
    return Case(model, feeds, on(pool, x, np.pad(regions, ((0, 0), (1, 0)))), tolerance=2e-5)


def branch(is_heavy):
    def make(random, scaled):
        products = " ".join(f"h{index + 1} = MatMul({f'h{index}' if index else 'x'}, w{index})" for index in range(8))
        weights = {f"w{index}": normal(random, 2048, 2048, spread=2048**-0.5) for index in range(8)}
        text = f"""g (bool heavy, float[n,2048] x) => (float[n,2048] y) {{ y = If(heavy) <
            then_branch = products () => (float[n,2048] h8) {{ {products} }},
            else_branch = light () => (float[n,2048] r) {{ r = Relu(x) }}> }}"""
        x = normal(random, scaled(2048), 2048)

        def in_torch(x, *weights):
            return functools.reduce(torch.matmul, weights, x) if is_heavy else torch.relu(x)

        feeds = {"heavy": np.array(is_heavy), "x": x}
        theirs = on(in_torch, x, *weights.values())
        return Case(graph(text, **weights), feeds, theirs, {"n": len(x)}, ELEVEN_BITS * is_heavy)

    return make


def matmul_4_bits(random, scaled):
    inner, outer, block = 8192, scaled(8192) // 64 * 64, 32
    x = normal(random, 1, inner, dtype=np.float16)
    packed = random.integers(0, 256, (outer, inner // block, block // 2), np.uint8)
    zero_points = random.integers(0, 256, (outer, inner // block // 2), np.uint8)
    scales = random.uniform(0.001, 0.003, (outer, inner // block)).astype(np.float16)
    settings = {"K": inner, "N": outer, "block_size": block, "domain": "com.microsoft"}
    model, feeds = node("MatMulNBits", x, packed, scales, zero_points, constants=(1, 2, 3), **settings)
    steps, zeros = (torch.stack([one & 15, one >> 4], -1).flatten(-2).half() for one in tensors(packed, zero_points))
    weights = ((steps - zeros[..., None]) * tensors(scales)[0][..., None]).flatten(1)
    return Case(model, feeds, on(lambda x: functional.linear(x, weights), x), tolerance=ELEVEN_BITS)


def matmul_integer(random, scaled):
    """As onnxruntime's dynamic quantizer writes a product. torch has the float32 product that it stands for."""
    x, w, step = normal(random, scaled(2048), 3072), random.integers(-127, 128, (3072, 768), np.int8), np.float32(1e-3)
    text = f"""g (float[{len(x)},3072] x) => (float[{len(x)},768] y) {{
        steps, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(steps, w, zero, w_zero)
        real = Cast<to=1>(sums)  both = Mul(scale, w_scale)  y = Mul(real, both) }}"""
    model = graph(text, w=w, w_zero=np.zeros((), np.int8), w_scale=np.asarray(step))
    return Case(model, {"x": x}, on(torch.matmul, x, w * step), torch_tolerance=3e-2)


def decode_step(random, scaled):
    held = scaled(4096) - 1
    new = [normal(random, 1, 1, heads * 128, dtype=np.float16) for heads in (32, 8, 8)]
    past = [normal(random, 1, 8, held, 128, dtype=np.float16) for _ in range(2)]
    settings = {"num_heads": 32, "kv_num_heads": 8, "domain": "com.microsoft", "outputs": 3}
    model, feeds = node("GroupQueryAttention", *new, *past, np.int32([held]), np.int32(held + 1), **settings)
    model = with_input_shapes(model, {name: [1, 8, "past", 128] for name in ("x3", "x4")})

    def in_torch(query, key, value, past_key, past_value):
        key, value = (
            torch.cat([past_key, key.view(1, 8, 1, 128)], 2),
            torch.cat([past_value, value.view(1, 8, 1, 128)], 2),
        )
        y = functional.scaled_dot_product_attention(query.view(1, 32, 1, 128), key, value, enable_gqa=True)
        return y.reshape(1, 1, -1), key, value

    return Case(model, feeds, on(in_torch, *new, *past), {"past": held, "x6": held + 1}, ELEVEN_BITS)


def suppression(random, scaled):
    """One box in 14 lies on one of 30 objects, and scores well in its class."""
    count = scaled(8400)
    owners, good = random.integers(0, 30, count), np.arange(count // 14)
    centres = random.random((30, 2))[owners] * 640 + random.random((count, 2)) * 16
    halves = 30 + random.random((count, 2)) * 16
    boxes = np.concatenate([centres - halves, centres + halves], 1).astype(np.float32)
    scores = random.random((80, count), np.float32) * 0.02
    scores[owners[good], good] = random.random(len(good))
    model, feeds = node("NonMaxSuppression", boxes[None], scores[None], [100], [0.45], [0.25], constants=(2, 3, 4))

    def in_torch(boxes, scores):
        labels, numbers = torch.nonzero(scores > 0.25, as_tuple=True)
        return labels, numbers, torchvision.ops.batched_nms(boxes[numbers], scores[labels, numbers], labels, 0.45)

    def by_class(labels, numbers, kept):
        kept = kept[labels[kept].argsort(stable=True)]
        return as_arrays(torch.stack([torch.zeros_like(kept), labels[kept], numbers[kept]], 1))

    return Case(model, feeds, on(in_torch, boxes, scores), as_outputs=by_class)


def deform_conv(random, scaled):
    height = scaled(50)
    x, weights = normal(random, 1, 256, height, 50), normal(random, 256, 256, 3, 3, spread=0.02)
    offsets = (normal(random, 1, 18, height, 50) * 256).round() / 128  # Exact in float32 beside any row's number.
    model, feeds = node("DeformConv", x, weights, offsets, constants=(1,), pads=[1] * 4)
    in_torch = on(functools.partial(torchvision.ops.deform_conv2d, padding=1), x, offsets, weights)
    return Case(model, feeds, in_torch, tolerance=ELEVEN_BITS)


def experts(random, scaled):
    """torch gives each expert its own tokens, in a Python loop."""
    shapes = [(scaled(512), 1024), (8, 2048, 1024), (8, 1024, 2048)]
    x, up, down = (normal(random, *shape, spread=0.03 if len(shape) == 3 else 1, dtype=np.float16) for shape in shapes)
    router = (random.permuted(np.tile(np.arange(8), (len(x), 1)), axis=1) / 2).astype(np.float16)  # No ties.
    settings = {"k": 2, "activation_type": "silu", "normalize_routing_weights": 1, "domain": "com.microsoft"}
    model, feeds = node("MoE", x, router, up, None, down, constants=(2, 4), **settings)

    def in_torch(x, router, up, down):
        best, chosen = router.topk(2)
        shares, y = best.softmax(1), torch.zeros_like(x)
        for expert in range(8):
            tokens, ranks = torch.nonzero(chosen == expert, as_tuple=True)
            inner = functional.silu(functional.linear(x[tokens], up[expert]))
            y.index_add_(0, tokens, functional.linear(inner, down[expert]) * shares[tokens, ranks, None])
        return y

    return Case(model, feeds, on(in_torch, x, router, up, down), tolerance=ELEVEN_BITS)


def recurrent(operator, gates, **attributes):
    """`gates` lists torch's gates in ONNX's order."""

    def make(random, scaled):
        torch.manual_seed(0)
        layer, x = getattr(torch.nn, operator)(256, 256).to(DEVICE), normal(random, scaled(100), 16, 256)
        w, r, *biases = (
            np.concatenate([np.split(array, len(gates))[gate] for gate in gates])[None]
            for array in as_arrays(*(parameter.detach() for parameter in layer.parameters()))
        )
        weights = w, r, np.concatenate(biases, 1)
        model, feeds = node(operator, x, *weights, constants=(1, 2, 3), hidden_size=256, **attributes)
        model = with_input_shapes(model, {"x0": ["steps", 16, 256]})
        return Case(model, feeds, on(lambda x: layer(x)[0][:, None], x), {"steps": len(x)}, ELEVEN_BITS)

    return make


# The geometric mean is over these.
CORE = {
    "ScatterElements": scatter_add,
    "ScatterElements-rows": scatter_rows,
    "NonZero": non_zero,
    "Unique": unique,
    "TopK-sort": sort,
    "TopK-dynamic": top_k_of_length,
    "RoiAlign": roi_align,
    "If": branch(is_heavy=False),
    "MatMulNBits": matmul_4_bits,
    "MatMulInteger": matmul_integer,
    "GroupQueryAttention": decode_step,
}
CASES = CORE | {
    "If-heavy": branch(is_heavy=True),
    "NonMaxSuppression": suppression,
    "DeformConv": deform_conv,
    "MoE": experts,
    "LSTM": recurrent("LSTM", (0, 3, 1, 2)),
    "GRU": recurrent("GRU", (1, 0, 2), linear_before_reset=1),
    "RNN": recurrent("RNN", (0,)),
}


def make_case(name, scale=1.0):
    return CASES[name](np.random.default_rng(0), lambda size: max(round(size * scale), 1))
