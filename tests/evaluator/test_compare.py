import numpy as np
import pytest

from onnx2trt_py.evaluator.compare import Verdict, judge, overall


def verdict(expected, actual, nudged=(), tolerance=1e-3):
    return judge({"y": expected}, {"y": actual}, tolerance=tolerance, nudged=[{"y": x} for x in nudged])["y"]


def noisy(array, amount, seed):
    return (array + amount * np.random.default_rng(seed).standard_normal(array.shape)).astype(array.dtype)


def detections(seed=None, rows=100, threshold=0.0):
    """Pixel boxes, a score and a class, by falling score. A seed adds float16's rounding."""
    generator = np.random.default_rng(0)
    table = np.column_stack(
        [generator.uniform(0, 640, (400, 4)), generator.uniform(0.1, 0.3, 400), generator.integers(0, 80, 400)]
    ).astype(np.float32)
    if seed is not None:
        table = noisy(table, np.array([0.2, 0.2, 0.2, 0.2, 5e-4, 0]), seed)
    table = table[np.argsort(-table[:, 4])][:rows]
    return table[table[:, 4] > threshold]


@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T[None]], ids=["fields last", "fields first"])
def test_scores_are_judged_apart_from_pixels(layout):
    found = verdict(layout(detections()), layout(detections() * np.float32([1, 1, 1, 1, 0, 1])))
    assert found.verdict is Verdict.MISMATCH
    assert found.error < 1e-3


def test_a_single_row_may_span_many_orders_of_magnitude():
    row = np.float32([[500, 20, 1, 1e-3]])
    assert verdict(row, row * np.float32([1, 1, 1, 1.02]), [row * np.float32(1.000001)]).verdict is Verdict.MISMATCH


def test_one_wrong_element_among_many_is_found_beside_a_mask():
    expected = noisy(np.zeros((300, 300), np.float32), 1, 0)
    expected[np.triu_indices(300, 1)] = np.finfo(np.float32).min
    actual = expected.copy()
    actual[7, 3] += 0.02
    assert "at [7, 3]" in verdict(expected, actual).reason


@pytest.mark.parametrize("array", [np.full(3, np.nan, np.float32), np.zeros((0, 6), np.float32)])
def test_nan_and_emptiness_show_nothing(array):
    assert verdict(array, array).verdict is Verdict.NOTHING_SHOWN


@pytest.mark.parametrize("actual", [np.float32([1, np.nan]), np.float32([1]), np.float16([1, 2])])
def test_a_nan_a_shape_or_a_type_is_a_mismatch(actual):
    assert verdict(np.float32([1, 2]), actual).verdict is Verdict.MISMATCH


@pytest.mark.parametrize("shape", [(), (1, 1000), (2, 500), (1, 256, 3, 3)])
@pytest.mark.parametrize("last", [lambda x: x, lambda x: np.maximum(x - 1, 0), lambda x: np.exp(4 * x)])
def test_rounding_is_not_blamed(shape, last):
    for seed in range(0, 100, 5):
        x = noisy(np.zeros(shape, np.float32), 1, seed)
        actual, *nudged = (np.asarray(last(noisy(x, 1e-3, seed + run))) for run in range(1, 5))
        assert verdict(np.asarray(last(x)), actual, nudged, 2e-2).verdict is Verdict.MATCH


def test_ill_conditioned_inputs_show_nothing():
    x = noisy(np.zeros((8, 100), np.float32), 1, 0)
    found = verdict(x, noisy(x, 0.5, 1), [noisy(x, 0.5, 2), noisy(x, 0.5, 3)])
    assert found.verdict is Verdict.NOTHING_SHOWN
    assert "ill-conditioned" in found.reason


def test_a_tie_excuses_itself_and_not_the_rest():
    labels = np.arange(100)
    tied = np.where(labels == 5, 9, labels)
    assert verdict(labels, tied).verdict is Verdict.MISMATCH
    assert verdict(labels, tied, [tied]).verdict is Verdict.MATCH
    assert verdict(labels, labels + (labels > 80), [tied]).verdict is Verdict.MISMATCH


@pytest.mark.parametrize("cut", [{"rows": 100}, {"rows": 400, "threshold": 0.25}])
@pytest.mark.parametrize(
    "split",
    [lambda x: {"y": x}, lambda x: {"box": x[None, :, :4], "score": x[None, :, 4], "label": x[None, :, 5].astype(int)}],
)
def test_detections_are_a_set_where_rounding_orders_them(cut, split):
    def verdicts(actual, seeds=(2, 3, 4)):
        nudged = [split(detections(seed, **cut)) for seed in seeds]
        found = judge(split(detections(**cut)), split(actual), tolerance=1e-2, nudged=nudged)
        return overall(one.verdict for one in found.values())

    actual = detections(1, **cut)
    assert verdicts(actual) is Verdict.MATCH
    assert verdicts(actual, seeds=()) is Verdict.MISMATCH
    assert verdicts(actual * np.float32([1, 1, 1, 1, 0, 1])) is Verdict.MISMATCH
    assert verdicts(actual * np.float32([1, 1.05, 1, 1, 1, 1])) is Verdict.MISMATCH
    assert verdicts(actual[::-1]) is Verdict.MISMATCH


def test_noise_and_ties_do_not_make_a_set_of_logits_or_labels():
    logits = noisy(np.zeros((2, 500), np.float32), 1, 0)
    nudged = [noisy(logits, 1e-2, seed) for seed in (1, 2, 3)]
    assert verdict(logits, logits[:, ::-1], nudged).verdict is Verdict.MISMATCH
    labels = [np.digitize(x, [-1, 0, 1]) for x in (logits, *nudged)]
    assert verdict(labels[0], labels[0][:, ::-1], labels[1:]).verdict is Verdict.MISMATCH
