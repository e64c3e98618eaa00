import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.testing import check_node

generators = st.integers(0, 2**32).map(np.random.default_rng)
ML = {"domain": "ai.onnx.ml", "build": False}


@given(st.integers(1, 40), st.sampled_from(["int64s", "floats"]), st.sampled_from(["int64s", "floats"]), generators)
def test_label_encoder(count, key_kind, value_kind, rng):
    types = {"int64s": np.int64, "floats": np.float32}
    keys, values = rng.permutation(50)[:count].astype(types[key_kind]), rng.integers(99, size=count)
    x = rng.integers(-3, 53, (4, 9)).astype(keys.dtype)
    attributes = {f"keys_{key_kind}": keys.tolist(), f"values_{value_kind}": values.astype(types[value_kind]).tolist()}
    check_node("LabelEncoder", x, opset=2, **attributes, **ML)


def test_label_encoder_with_a_whole_vocabulary():
    keys = np.random.default_rng(0).permutation(100_000)[:50_000].tolist()
    tables = {"keys_int64s": keys, "values_int64s": list(range(len(keys)))}
    check_node("LabelEncoder", np.arange(-5, 100_005, 7), domain="ai.onnx.ml", dynamic=[0], **tables)


def test_label_encoder_matches_nan_and_the_last_repeated_key():
    tables = {"keys_floats": [1.0, np.nan, 1.0], "values_tensor": np.int16([4, 5, 6]), "default_tensor": np.int16([7])}
    check_node("LabelEncoder", [np.nan, 1.0, 2.0], expected=np.int16([5, 6, 7]), **tables, **ML)


def test_binarizer_and_feature_extractor():
    check_node("Binarizer", [-2, -1, 0], threshold=-1.5, expected=[0, 1, 1], **ML)
    check_node("ArrayFeatureExtractor", [1.0, 2.0, 3.0], [2, 0], **ML)
    check_node("ArrayFeatureExtractor", np.arange(24).reshape(2, 3, 4), [[3], [1]], **ML)


@given(st.sampled_from(["TF", "IDF", "TFIDF"]), st.integers(1, 3), st.integers(0, 2), st.booleans(), generators)
def test_tf_idf_vectorizer(mode, shortest, skips, batched, rng):
    grams = [np.unique(rng.integers(0, 3, (6, length)), axis=0) for length in (1, 2, 3)]
    count = sum(map(len, grams))
    tokens, longest = rng.integers(0, 4, (3, 20) if batched else 20), int(rng.integers(shortest, 4))
    check_node(
        "TfIdfVectorizer",
        tokens,
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skips,
        ngram_counts=[0, grams[0].size, grams[0].size + grams[1].size],
        ngram_indexes=rng.permutation(count).tolist(),
        pool_int64s=np.concatenate([gram.ravel() for gram in grams]).tolist(),
        weights=rng.random(count).tolist(),
        dynamic={0: list(range(tokens.ndim))},
        build=False,
    )


@given(st.integers(0, 3), st.integers(1, 3), st.integers(1, 4), generators)
def test_tree_ensemble(aggregate, transform, trees, rng):
    # Each tree has 6 nodes and 7 leaves, laid out as a heap.
    tree, child = np.repeat(np.arange(trees), 6), np.tile(np.arange(6), trees) * 2 + 1
    links = {}
    for side, position in (("true", child), ("false", child + 1)):
        links[f"nodes_{side}leafs"] = (position >= 6).astype(int).tolist()
        links[f"nodes_{side}nodeids"] = np.where(position >= 6, tree * 7 + position - 6, tree * 6 + position).tolist()
    modes = rng.integers(0, 7, 6 * trees, np.uint8)
    sets = [member for _ in range(np.sum(modes == 6)) for member in (*rng.permutation(4)[:2], np.nan)]
    run = functools.partial(
        check_node,
        "TreeEnsemble",
        rng.choice(np.float32([0, 1, 2, 3, np.nan]), (30, 3)),
        tree_roots=list(range(0, 6 * trees, 6)),
        nodes_featureids=rng.integers(0, 3, 6 * trees).tolist(),
        nodes_modes=modes,
        nodes_splits=rng.integers(0, 4, 6 * trees).astype(np.float32),
        nodes_missing_value_tracks_true=rng.integers(0, 2, 6 * trees).tolist(),
        membership_values=np.float32(sets) if sets else None,
        leaf_targetids=rng.integers(0, 3, 7 * trees).tolist(),
        leaf_weights=rng.standard_normal(7 * trees, np.float32),
        n_targets=3,
        aggregate_function=aggregate,
        dynamic=[0],
        **links,
        **ML,
    )
    (scores,) = run()
    # onnxruntime numbers the transforms differently from the specification.
    weights = np.exp(scores) * (scores != 0 if transform == 3 else 1)
    expected = weights / (1 + weights if transform == 2 else weights.sum(1, keepdims=True) + 1e-30)
    run(post_transform=transform, expected=expected.astype(np.float32), static=False)


@pytest.mark.parametrize("step", [0, 3])
@pytest.mark.parametrize(
    ("operator", "kinds", "attributes"),
    [
        ("Adagrad", 3, {"decay_factor": 0.1, "epsilon": 0.01}),
        ("Adam", 4, {"alpha": 0.8, "beta": 0.7, "epsilon": 0.01, "norm_coefficient_post": 0.1}),
        ("Momentum", 3, {"alpha": 0.8, "beta": 0.7, "mode": "standard"}),
    ],
)
def test_optimizers(operator, kinds, attributes, step):
    tensors = np.random.default_rng(0).random((2 * kinds, 5), np.float32)
    options = {"domain": "ai.onnx.preview.training", "outputs": 2 * kinds - 2, "build": False}
    check_node(operator, 0.1, step, *tensors, norm_coefficient=0.01, **options, **attributes)
