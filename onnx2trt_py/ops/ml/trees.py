"""Decision trees. Every sample descends all trees at once, one level at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.search import index_in
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.ops.ml.scores import ML, TRANSFORMS, transformed

_TESTS = (operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne)
_MEMBER = len(_TESTS)
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # In the order of TreeEnsemble's codes.


@dataclass(frozen=True)
class Forest:
    """The arrays but `roots` describe the inner nodes. Leaves are numbered after those."""

    roots: Array
    features: Array
    modes: Array
    splits: Array
    missing_passes: Array  # May be empty.
    if_true: Array
    if_false: Array
    leaves: int
    members: Array | None = None

    def descend(self, samples: Value) -> Value:
        """The leaf that each float32 sample reaches in each tree, counted from the first leaf."""
        nodes, width = len(self.features), samples.shape[1]
        if nodes and (self.features.min() < 0 or (isinstance(width, int) and self.features.max() >= width)):
            raise invalid(f"the trees test features that {samples!r} does not have")
        if_true, if_false = (  # Leaves lead to themselves.
            np.concatenate([ids, nodes + np.arange(self.leaves)]).astype(xp.int32)
            for ids in (self.if_true, self.if_false)
        )
        features, modes, splits, missing = (
            xp.asarray(np.pad(column.astype(dtype), (0, nodes + self.leaves - len(column))))
            for column, dtype in (
                (self.features, xp.int32),
                (self.modes, xp.int32),
                (self.splits, xp.float32),
                (self.missing_passes, xp.int32),
            )
        )
        is_member = _membership(self.modes, self.members)
        branches = xp.asarray(np.stack([if_false, if_true], 1).reshape(-1))

        def step(at: Value) -> list[Value]:
            value, split = p.gather_elements(samples, features[at], 1), splits[at]
            passes = None
            for code in np.unique(self.modes).tolist():
                test = is_member(at, value) if code == _MEMBER else _TESTS[code](value, split)
                passes = test if passes is None else xp.where(modes[at] == code, test, passes)
            assert passes is not None
            if self.missing_passes.any():
                passes = passes | (xp.isnan(value) & (missing[at] > 0))
            return [branches[at * 2 + passes.astype(xp.int32)]]

        at = xp.broadcast_to(self.roots.astype(xp.int32), (samples.shape[0], len(self.roots)))
        depth = _depth(self.roots, if_true, if_false, nodes)
        return (p.fori_loop(depth, step, at)[0] if depth else at) - nodes


@converter("TreeEnsemble", domain=ML)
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
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    """The PROBIT transform is not supported."""
    if (
        x.rank != 2
        or aggregate_function not in range(4)
        or post_transform not in range(5)
        or (nodes_modes > _MEMBER).any()
    ):
        raise invalid(f"the input must be a matrix, and every mode known; the input is {x!r}")
    nodes, leaves = len(nodes_featureids), len(leaf_targetids)
    columns = (nodes_modes, nodes_splits, nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs)
    if {*map(len, columns), len(nodes_missing_value_tracks_true) or nodes} != {nodes} or len(leaf_weights) != leaves:
        raise invalid(f"the attributes must describe {nodes} node(s) and {leaves} leaves, and differ in length")
    forest = Forest(
        np.array(tree_roots),
        np.array(nodes_featureids),
        nodes_modes,
        nodes_splits,
        np.array(nodes_missing_value_tracks_true),
        np.array(nodes_truenodeids) + nodes * np.array(nodes_trueleafs),
        np.array(nodes_falsenodeids) + nodes * np.array(nodes_falseleafs),
        leaves,
        membership_values,
    )
    leaf = forest.descend(x.astype(xp.float32))[..., None]
    counts = ctx.constant(np.array(leaf_targetids, xp.int32))[leaf] == xp.arange(n_targets, dtype=xp.int32)
    scores = aggregate(ctx.constant(leaf_weights.astype(xp.float32))[leaf], counts, AGGREGATES[aggregate_function])
    return transformed(scores, TRANSFORMS[post_transform]).astype(x.dtype)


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


def aggregate(weights: Value, counts: Value | None, function: str) -> Value:
    """Over the trees, of the weights that count for each target."""
    absent = {"MIN": xp.inf, "MAX": -xp.inf}.get(function, 0)
    reduce = {"AVERAGE": xp.mean, "SUM": xp.sum, "MIN": xp.min, "MAX": xp.max}[function]
    result = reduce(weights if counts is None else xp.where(counts, weights, absent), axis=1)
    return xp.where(result == absent, 0, result) if absent else result
