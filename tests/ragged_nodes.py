"""Nodes that compute `r` from `piece`, a matrix with four columns whose `length` only the GPU knows."""

CONSTANTS = """<bool yes = {1}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64 i5 = {5}, int64[1] v0 = {0},
    int64[1] v1 = {1}, int64[1] v2 = {2}, int64[1] v3 = {3}, int64[1] v4 = {4}, int64[1] back = {-1},
    int64[1] tail = {-3}, int64[1] far = {1000000}, int64[1] before = {-1000000}, float half = {0.5}, float f0 = {0},
    float[4] squares = {1, 4, 9, 2},
    float[0] empty = {}, float[4] gain = {1, 2, -1, 0.5}, float[4,2] table = {1, 2, 3, 4, -1, 0, 0.5, 2},
    int64[4] margins = {2, 0, 1, 1}, int64[2] twice = {2, 1}, int64[3] one_box = {1, -1, 4},
    int64[3] one_score = {1, 1, -1}, int64[2] two_wide = {-1, 2}>"""
COLUMN = "column = Gather<axis = 1>(piece, i0)"
CHOSEN = f"{COLUMN}  mask = Greater(column, f0)"
OPERATORS = {
    "elementwise": "e = Exp(piece)  m = Mul(e, gain)  c = Clip(m, f0)  w = Less(piece, c)  r = Where(w, c, piece)",
    "a varying length of 1 broadcasts": "top = Slice(piece, v0, v1)  r = Sub(piece, top)",
    "backwards": "r = Slice(piece, back, before, v0, tail)",
    "concat": "n = Neg(piece)  rows = Concat<axis = 0>(piece, x, n)  r = Concat<axis = 1>(rows, rows)",
    "transpose and reshape": "t = Transpose(piece)  s = Reshape(t, two_wide)  r = Transpose(s)",
    "reshape to data": "n = Sub(v1, v2)  to = Concat<axis = 0>(n, length)  s = Reshape(piece, to)  r = Transpose(s)",
    "split": "rest = Sub(length, v1)  parts = Concat<axis = 0>(v1, rest)  p, q = Split(piece, parts)  r = Add(p, q)",
    "pad": "r = Pad(piece, margins, half)",
    "pad with the edge": 'r = Pad<mode = "edge">(piece, margins)',
    "reflect": 'big = Concat<axis = 0>(piece, x)  r = Pad<mode = "reflect">(big, margins)',
    "tile": "r = Tile(piece, twice)",
    "expand": "to = Concat<axis = 0>(length, v1)  r = Expand(gain, to)",
    "range": "n = Squeeze(length, v0)  r = Range(n, i0, back)",
    "range of trips": "r = Range(i0, i, i2)",
    "triangle": "r = Trilu<upper = 0>(piece, i1)",
    "gather elements": "at = ArgMax<axis = 1>(piece)  r = GatherElements<axis = 1>(piece, at)",
    "non-zero": "mask = Greater(piece, half)  at = NonZero(mask)  t = Transpose(at)  r = GatherND(piece, t)",
    "compress": f"{CHOSEN}  r = Compress<axis = 0>(piece, mask)",
    "top k": "k = Min(length, v3)  best, at = TopK<axis = 0>(piece, k)  f = Cast<to = 1>(at)  r = Add(best, f)",
    "softmax": "r = Softmax<axis = 0>(piece)",
    "cumulative sum": "r = CumSum<reverse = 1>(piece, i0)",
    "normalization": "r = LayerNormalization(piece, gain)",
    "attention": "t = Transpose(piece)  s = MatMul(piece, t)  w = Softmax(s)  r = MatMul(w, piece)",
    "gemm": "h = Gemm(piece, table, half)  r = Gemm<transA = 1, alpha = 0.5>(h, piece)",
    "last position": "s = Sign(piece)  r = ArgMin<axis = 0, select_last_index = 1>(s)",
    "branches": """long = Greater(length, v2)
        r = If(long) <then_branch = t () => (p) { p = Slice(piece, v1, far) },
                      else_branch = e () => (q) { q = Concat<axis = 0>(piece, piece) }>""",
    "suppression": """boxes = Reshape(piece, one_box)  sums = ReduceSum(piece, v1)  scores = Reshape(sums, one_score)
        r = NonMaxSuppression(boxes, scores, i5, half)""",
    "scatter": f"""{CHOSEN}  found = NonZero(mask)  at = Transpose(found)  picked = GatherND(piece, at)
        new = Neg(picked)  r = ScatterND(piece, at, new)""",
    "scatter with a sum": """at = ArgMax<axis = 1, keepdims = 0>(piece)  top = ReduceMax<keepdims = 0>(piece, v1)
        r = ScatterElements<reduction = "add">(gain, at, top)""",
    "convolution": """t = Transpose(piece)  signal = Unsqueeze(t, v0)  kernel = Unsqueeze(table, v0)
        r = Conv<pads = [2, 1], strides = [2]>(signal, kernel)""",
    "pooling": """t = Transpose(piece)  signal = Unsqueeze(t, v0)  mean = GlobalAveragePool(signal)
        high = MaxPool<kernel_shape = [3], pads = [2, 1], strides = [2]>(signal)  centred = Sub(high, mean)
        r = AveragePool<kernel_shape = [2], pads = [1, 1], count_include_pad = 1>(centred)""",
    "a batch that varies": """b1 = BatchNormalization(piece, gain, gain, gain, squares)  u = Unsqueeze(b1, v2)
        two = Concat<axis = 2>(u, u)  c1 = CumSum(two, i2)  r = InstanceNormalization(c1, gain, gain)""",
    "expand as torch writes it": """m = Abs(hi)  n = Clip(m, , i5)  sizes = Concat<axis = 0>(n, back)
        same = Equal(sizes, back)  to = Where(same, v1, sizes)  r = Expand(gain, to)""",
    "inner loop": """r = Loop(i2, yes, piece) <body = c (int64 j, bool on, p) => (bool on, q) {
        s = Slice(p, v0, v3)  q = Concat<axis = 0>(s, piece) }>""",
}
