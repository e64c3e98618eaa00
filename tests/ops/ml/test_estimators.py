"""The operators that scikit-learn, XGBoost and LightGBM export, against onnxruntime."""

import numpy as np
import pytest
from helpers import first_error

from onnx2trt_py.testing import check_node
from onnx2trt_py.testing.models import node_model

ML = {"domain": "ai.onnx.ml", "opset": 3, "dynamic": {0: [0]}, "static": False, "atol": 1e-5}
X = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
WITH_NAN = np.where(X > 1, np.float32("nan"), X)


def numbers(count, seed=1):
    return np.random.default_rng(seed).normal(size=count).tolist()


@pytest.mark.parametrize(
    ("operator", "x", "attributes"),
    [
        ("Scaler", np.int64(X * 9), {"offset": [1.0], "scale": [0.5]}),
        *(("Normalizer", X * (X[:, :1] > -1), {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Imputer", WITH_NAN, {"imputed_value_floats": [1.0, 2.0, 3.0], "replaced_value_float": np.nan}),
        ("Imputer", np.int64(X), {"imputed_value_int64s": [7], "replaced_value_int64": -1}),
        ("OneHotEncoder", X * 2, {"cats_int64s": [2, -1, 0]}),
        *(("FeatureVectorizer", X, {"inputdimensions": [width]}) for width in (2, 5)),
        ("LinearRegressor", X, {"coefficients": numbers(6), "targets": 2, "post_transform": "SOFTMAX"}),
    ],
)
def test_features(operator, x, attributes):
    check_node(operator, x, **attributes, **ML)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_linear_classifier(transform):
    model = {"coefficients": numbers(9), "intercepts": numbers(3), "classlabels_ints": [7, -2, 4]}
    check_node("LinearClassifier", X, post_transform=transform, outputs=2, **model, **ML)


@pytest.mark.parametrize(("kernel", "one_class"), [("LINEAR", 0), ("POLY", 0), ("RBF", 1), ("SIGMOID", 0)])
def test_svm_regressor(kernel, one_class):
    model = {"support_vectors": numbers(15), "coefficients": numbers(5), "n_supports": 5, "rho": [-0.1]}
    check_node("SVMRegressor", X, kernel_type=kernel, kernel_params=[0.4, 0.2, 3.0], one_class=one_class, **model, **ML)


@pytest.mark.parametrize("with_probabilities", [False, True])
@pytest.mark.parametrize("sizes", [[2, 3], [2, 1, 3, 2]])
def test_svm_classifier(sizes, with_probabilities):
    classes, vectors = len(sizes), sum(sizes)
    pairs = classes * (classes - 1) // 2
    model = {"support_vectors": numbers(3 * vectors), "coefficients": numbers((classes - 1) * vectors, 2)}
    model |= {"rho": [number / 9 for number in numbers(pairs)], "classlabels_ints": [9, 3, 5, 1][:classes]}
    model |= {"prob_a": numbers(pairs, 3), "prob_b": numbers(pairs, 4)} if with_probabilities else {}
    kernel = {"kernel_type": "RBF", "kernel_params": [0.4, 0.0, 0.0]}
    check_node("SVMClassifier", X, vectors_per_class=sizes, outputs=2, **kernel, **model, **ML)


def forest(prefix, targets, depths=(3, 0, 2), weigh=lambda weight: weight):
    """Full trees, in which each leaf weighs on the targets that `targets` gives for its tree."""
    rng, nodes, weights = np.random.default_rng(2), [], []
    for tree, depth in enumerate(depths):
        for node in range(2 ** (depth + 1) - 1):
            is_leaf = node >= 2**depth - 1
            mode = "LEAF" if is_leaf else str(rng.choice(["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]))
            children = (0, 0) if is_leaf else (2 * node + 1, 2 * node + 2)
            nodes.append((tree, node, mode, int(rng.integers(3)), rng.normal() / 2, *children, node % 2))
            weights += [(tree, node, target, weigh(rng.normal())) for target in targets(tree) if is_leaf]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in names.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*weights, strict=True)]), strict=True))


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(function):
    model = forest("target", lambda tree: [0, 1] if tree else [1, 2]) | {"base_values": [0.5, -1.0, 2.0]}
    check_node("TreeEnsembleRegressor", WITH_NAN, n_targets=3, aggregate_function=function, **model, **ML)


def test_a_target_without_weights_keeps_its_base_value():
    """As in the specification and its reference implementation. onnxruntime gives zero."""
    model = forest("target", lambda _: [0], weigh=lambda _: 1.0) | {"base_values": [0.5, 2.0], "n_targets": 2}
    expected = np.tile(np.float32([1.5, 2]), (len(X), 1))
    check_node("TreeEnsembleRegressor", X, aggregate_function="MAX", expected=expected, **model, **ML)


def test_trees_that_are_only_leaves():
    check_node("TreeEnsembleRegressor", X, n_targets=1, **forest("target", lambda _: [0], (0, 0)), **ML)


@pytest.mark.parametrize(
    ("labels", "model"),
    [
        ([4, 2], forest("class", lambda _: [0], weigh=lambda weight: abs(weight) / 5)),
        ([4, 2], forest("class", lambda _: [0]) | {"post_transform": "LOGISTIC", "base_values": [0.3]}),
        ([4, 2, 8], forest("class", lambda tree: [tree]) | {"post_transform": "SOFTMAX", "base_values": numbers(3)}),
        ([4, 2, 8], forest("class", lambda _: range(3), weigh=abs)),
    ],
)
def test_tree_classifier(labels, model):
    check_node("TreeEnsembleClassifier", WITH_NAN, classlabels_int64s=labels, outputs=2, **model, **ML)


TREES = forest("target", lambda _: [0]) | {"n_targets": 1}


@pytest.mark.parametrize(
    ("operator", "attributes", "expected"),
    [
        ("ZipMap", {"classlabels_int64s": [0, 1, 2]}, "'zipmap': False"),
        ("LinearClassifier", {"coefficients": numbers(6), "classlabels_strings": ["a", "b"]}, "integer labels"),
        ("LinearClassifier", {"coefficients": numbers(3), "intercepts": [1.0], "classlabels_ints": [0, 1]}, "disagree"),
        ("TreeEnsembleRegressor", TREES | {"nodes_truenodeids": [99] * 23}, "there is no node"),
        ("TreeEnsembleRegressor", TREES | {"nodes_featureids": [3] * 23}, "does not have"),
        ("TreeEnsembleRegressor", TREES | {"target_ids": [1] * 13}, "one of 1 score"),
    ],
)
def test_refusals(operator, attributes, expected):
    assert expected in first_error(node_model(operator, [X], attributes, domain="ai.onnx.ml", opset=3)[0]).desc()
