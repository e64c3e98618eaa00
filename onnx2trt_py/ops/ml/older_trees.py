"""TreeEnsembleRegressor and TreeEnsembleClassifier, which scikit-learn, XGBoost and LightGBM export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, InvalidModel, Unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.ops.ml.scores import ML, labels_of, samples_of, top_label, transformed
from onnx2trt_py.ops.ml.trees import AGGREGATES, Forest, aggregate

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


@converter("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    ctx: Context,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **rest: Any,
) -> Value:
    if aggregate_function not in AGGREGATES:
        raise InvalidModel(f"aggregate_function must be one of {', '.join(AGGREGATES)}, and is {aggregate_function!r}")
    return transformed(_scores(x, rest, "target", n_targets, aggregate_function), post_transform)


@converter("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    ctx: Context,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **rest: Any,
) -> tuple[Value, Value]:
    """The labels must be integers."""
    labels = labels_of(classlabels_int64s, classlabels_strings)
    has_one_score = len(labels) == 2 and not any(rest.get("class_ids", ()))
    if len(labels) == 2 and len(_numbers(rest, "base_values")) == 2:
        raise Unsupported(
            "runtimes disagree on whether two base_values of a binary classifier are one for each class, or the same "
            "one twice; give it a single one",
            ErrorCode.UNSUPPORTED_NODE_ATTR,
        )
    scores = _scores(x, rest, "class", 1 if has_one_score else len(labels), "SUM")
    if has_one_score:  # It is the second class's: a forest's probability, or a boosted margin.
        is_probability = post_transform == "NONE" and (_numbers(rest, "class_weights") >= 0).all()
        scores = xp.concat([1 - scores if is_probability else -scores, scores], axis=1)
    return top_label(labels, scores), transformed(scores, post_transform)


def _numbers(attributes: dict[str, Any], name: str) -> Array:
    return np.array(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), np.float32).reshape(-1)


def _scores(x: Value, attributes: dict[str, Any], prefix: str, width: int, function: str) -> Value:
    def column(name: str) -> Array:
        return np.array(attributes.get(name, ()))

    modes, trees, ids = column("nodes_modes"), column("nodes_treeids"), column("nodes_nodeids")
    if not len(modes) or not np.isin(modes, [*_MODES, "LEAF"]).all():
        raise InvalidModel(f"nodes_modes must list the nodes, each as LEAF or one of {', '.join(_MODES)}")
    is_leaf = modes == "LEAF"
    inner = np.flatnonzero(~is_leaf)
    order = np.concatenate([inner, np.flatnonzero(is_leaf)])
    numbers = {key: number for number, key in enumerate(zip(trees[order].tolist(), ids[order].tolist(), strict=True))}

    def number_of(tree_ids: Array, node_ids: Array) -> Array:
        try:
            return np.array([numbers[key] for key in zip(tree_ids.tolist(), node_ids.tolist(), strict=True)], np.int32)
        except KeyError as error:
            raise InvalidModel(f"there is no node with the tree and node ids {error}") from None

    if_true, if_false = (number_of(trees[inner], column(f"nodes_{side}nodeids")[inner]) for side in ("true", "false"))
    roots = np.setdiff1d(np.arange(len(modes), dtype=np.int32), np.concatenate([if_true, if_false]))
    if len(roots) != len(np.unique(trees)):
        raise InvalidModel(f"the {len(np.unique(trees))} tree(s) have {len(roots)} root(s)")
    missing = column("nodes_missing_value_tracks_true")
    forest = Forest(
        roots,
        column("nodes_featureids")[inner],
        (modes[inner, None] == np.array(_MODES)).argmax(axis=1),
        _numbers(attributes, "nodes_values")[inner],
        missing[inner] if len(missing) else missing,
        if_true,
        if_false,
        int(is_leaf.sum()),
    )

    leaves = number_of(column(f"{prefix}_treeids"), column(f"{prefix}_nodeids")) - len(inner)
    targets = column(f"{prefix}_ids").astype(np.int64)
    if (leaves < 0).any() or (targets < 0).any() or (targets >= width).any():
        raise InvalidModel(f"each weight must belong to a leaf, and to one of {width} score(s)")
    weights, counts = np.zeros((forest.leaves, width), np.float32), np.zeros((forest.leaves, width), bool)
    np.add.at(weights, (leaves, targets), _numbers(attributes, f"{prefix}_weights"))
    counts[leaves, targets] = True
    leaf = forest.descend(samples_of(x))
    counted = xp.take(counts, leaf, axis=0) if function in ("MIN", "MAX") else None
    scores = aggregate(xp.take(weights, leaf, axis=0), counted, function)
    base = _numbers(attributes, "base_values")
    return scores + base if len(base) else scores
