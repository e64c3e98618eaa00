"""Decision trees. Every sample descends all trees at once, one level at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.search import index_in
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array

_TESTS = (operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne)
_MEMBER = len(_TESTS)
_AVERAGE, _SUM, _MIN, _MAX = range(4)
_NONE, _SOFTMAX, _LOGISTIC, _SOFTMAX_ZERO = range(4)


@converter("TreeEnsemble", domain="ai.onnx.ml")
def tree_ensemble(
    ctx: Context,
    x: Value,
    *,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    aggregate_function: int = _SUM,
    post_transform: int = _NONE,
) -> Value:
    """The PROBIT transform is not supported."""
    if x.rank != 2 or aggregate_function not in range(4) or nodes_modes.max(initial=0) > _MEMBER:
        raise invalid(f"the input must be a matrix, and every mode known; the input is {x!r}")
    # Leaves are numbered after the nodes, and lead to themselves.
    nodes, leaves = len(nodes_featureids), len(leaf_targetids)
    columns = (nodes_modes, nodes_splits, nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs)
    if {*map(len, columns), len(nodes_missing_value_tracks_true) or nodes} != {nodes} or len(leaf_weights) != leaves:
        raise invalid(f"the attributes must describe {nodes} node(s) and {leaves} leaves, and differ in length")
    if_true, if_false = (
        np.concatenate([np.array(ids) + nodes * np.array(is_leaf), nodes + np.arange(leaves)]).astype(xp.int32)
        for ids, is_leaf in ((nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs))
    )
    features, modes, splits, missing = (
        ctx.constant(np.pad(np.array(column, dtype), (0, nodes + leaves - len(column))))
        for column, dtype in (
            (nodes_featureids, xp.int32),
            (nodes_modes, xp.int32),
            (nodes_splits, xp.float32),
            (nodes_missing_value_tracks_true, xp.int32),
        )
    )
    is_member = _membership(nodes_modes, membership_values)
    branches = ctx.constant(np.stack([if_false, if_true], 1).reshape(-1))
    samples, roots = x.astype(xp.float32), np.array(tree_roots, xp.int32)

    def descend(at: Value) -> list[Value]:
        value, split = p.gather_elements(samples, features[at], 1), splits[at]
        passes = None
        for code in np.unique(nodes_modes).tolist():
            test = is_member(at, value) if code == _MEMBER else _TESTS[code](value, split)
            passes = test if passes is None else xp.where(modes[at] == code, test, passes)
        assert passes is not None
        if any(nodes_missing_value_tracks_true):
            passes = passes | (xp.isnan(value) & (missing[at] > 0))
        return [branches[at * 2 + passes.astype(xp.int32)]]

    start = xp.broadcast_to(ctx.constant(roots), (x.shape[0], 1))
    leaf = (p.fori_loop(_depth(roots, if_true, if_false, nodes), descend, start)[0] - nodes)[..., None]
    counts = ctx.constant(np.array(leaf_targetids, xp.int32))[leaf] == xp.arange(n_targets, dtype=xp.int32)
    scores = _aggregate(ctx.constant(leaf_weights.astype(xp.float32))[leaf], counts, aggregate_function)
    return _transformed(scores, post_transform).astype(x.dtype)


def _depth(level: Array, if_true: Array, if_false: Array, nodes: int) -> int:
    for depth in range(nodes + 1):
        level = level[level < nodes]
        if not level.size:
            return depth
        level = np.union1d(if_true[level], if_false[level])
    raise invalid("a tree has a cycle")


def _membership(modes: Array, listed: Array | None) -> Callable[[Value, Value], Value]:
    """A test of whether a value is in a node's set. `listed` holds those sets in order, each ended by NaN."""
    listed = np.zeros(0, xp.float32) if listed is None else listed.astype(xp.float32)
    ends = np.isnan(listed)
    members, ranks = np.unique(listed[~ends], return_inverse=True)
    owners, stride = np.flatnonzero(modes == _MEMBER)[np.cumsum(ends)[~ends]], len(members) + 1
    pairs = np.unique(owners * stride + ranks)
    return lambda at, x: (
        index_in(pairs, at.astype(xp.int64) * stride + index_in(members, x).astype(xp.int64)) < len(pairs)
    )


def _aggregate(weights: Value, counts: Value, function: int) -> Value:
    """Over the trees, of the weights that count for each target."""
    if function in (_AVERAGE, _SUM):
        return p.reduce("SUM" if function == _SUM else "AVG", xp.where(counts, weights, 0), [1])
    operation, absent = ("MIN", np.inf) if function == _MIN else ("MAX", -np.inf)
    extreme = p.reduce(operation, xp.where(counts, weights, absent), [1])
    return xp.where(extreme == absent, 0, extreme)


def _transformed(scores: Value, transform: int) -> Value:
    if transform == _NONE:
        return scores
    if transform == _LOGISTIC:
        return xp.sigmoid(scores)
    if transform == _SOFTMAX:
        return xp.softmax(scores, 1)
    if transform == _SOFTMAX_ZERO:
        return xp.where(scores == 0, 0, xp.softmax(xp.where(scores == 0, -np.inf, scores), 1))
    raise unsupported(f"post_transform {transform} is not supported", ErrorCode.UNSUPPORTED_NODE_ATTR)
