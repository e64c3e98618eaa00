import numpy as np
import onnx
import onnx_graphsurgeon
import pytest
from numpy.testing import assert_array_equal

import onnx2trt_py
from onnx2trt_py import Engine, Onnx2TrtError, build
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.testing.models import as_model

ADD = "g (float[batch, width] a, float[batch, width] b) => (y) { y = Add (a, b) }"


def model_of(text):
    return as_model(text)[0]


@pytest.mark.parametrize(
    ("shapes", "bounds"),
    [
        ({"shapes": {"batch": 2, "width": 3}}, [(2, 3), (2, 3), (2, 3)]),
        ({"shapes": {"width": 3}, "max_shapes": {"batch": 8}}, [(1, 3), (8, 3), (8, 3)]),
        ({"max_shapes": {"a": (8, 5)}, "min_shapes": {"width": 2}}, [(1, 2), (8, 5), (8, 5)]),
        ({"max_shapes": {"*": np.array([8, 5])}, "opt_shapes": {"b": [4, 5]}}, [(1, 1), (4, 5), (8, 5)]),
    ],
)
def test_shapes_by_input_or_dimension(shapes, bounds):
    assert build(model_of(ADD), **shapes).profiles == [{"a": tuple(bounds), "b": tuple(bounds)}]


def test_lists_make_several_profiles():
    engine = build(
        model_of(ADD), shapes={"width": 3}, min_shapes=[{}, {"batch": 5}], max_shapes=[{"batch": 4}, {"batch": 9}]
    )
    assert [(each["a"].min, each["a"].max) for each in engine.profiles] == [((1, 3), (4, 3)), ((5, 3), (9, 3))]


def test_the_smallest_size_follows_a_formula():
    engine = build(model_of('g (float["4*n"] x) => (y) { y = Neg (x) }'), max_shapes={"n": 3})
    assert engine.profiles == [{"x": ((4,), (12,), (12,))}]


def test_a_number_bounds_the_value_of_a_shape_input():
    text = "g (int64 n) => (y) <int64 a = {0}, int64 b = {1}> { y = Range (a, n, b) }"
    assert build(model_of(text), max_shapes={"n": 9}).profiles == [{"n": ((1,), (9,), (9,))}]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"shapes": {"btach": 2}}, "no dynamic dimension is named 'btach'; the named ones are 'batch', 'width'"),
        ({"shapes": {"a": (2,)}}, "does not fit"),
        ({"shapes": {"batch": 2.5}}, "whole number"),
        ({"shapes": (1, 3)}, "shapes go by name"),
        ({"min_shapes": [{}, {}], "max_shapes": [{}, {}, {}]}, "equally long"),
        ({"min_shapes": {"batch": 9}, "max_shapes": {"batch": 2}}, "from min through opt to max"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(Onnx2TrtError, match=message):
        build(model_of(ADD), **shapes)


def test_takes_what_parse_takes(tmp_path):
    model = model_of("g (float[2] x) => (y) { y = Add (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    sources = [
        (model.SerializeToString(),),
        (onnx_graphsurgeon.import_onnx(onnx.load_from_string(model.SerializeToString())),),
    ]
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for source in [*sources, (path,), (str(path),), (path.read_bytes(), path)]:
        assert build(*source).outputs == {"y": (np.float32, (2,))}


def test_takes_the_parsers_keywords_and_no_others():
    @onnx2trt_py.converter("Halve", domain="test.build", register=False)
    def halve(ctx, x):
        return x / 2

    model = model_of("g (float[2] x) => (y) { y = test.build.Halve (x) }")
    assert list(build(model, converters=[halve], fuse=False, precision="fp16").outputs) == ["y"]
    with pytest.raises(TypeError, match="passes"):
        build(model, passes=[])


def test_a_failure_names_every_problem():
    with pytest.raises(Onnx2TrtError, match=r"(?s)First.*Second"):
        build(model_of("g (float[2] x) => (y, z) { y = test.build.First (x)  z = test.build.Second (x) }"))


def test_saves_a_plan(tmp_path):
    build(model_of(ADD), shapes={"*": 2}).save(tmp_path / "e")
    assert (tmp_path / "e").read_bytes()[1:4] == b"trt"


def test_calls_run_on_the_cpu_only_when_asked(tmp_path):
    model = as_model("g (double[n] x) => (y) { y = Neg (x) }")[0]
    engine = build(model, max_shapes={"n": 4}, device="cpu")
    assert_array_equal(engine(x=np.float64([1, 2]))["y"], np.float64([-1, -2]), strict=True)
    with pytest.raises(Onnx2TrtError, match="profile"):
        engine(x=np.zeros(5))
    engine.save(tmp_path / "e")
    with pytest.raises(ValueError, match="only on a GPU"):
        Engine.load(tmp_path / "e", device="cpu")
    if not find_gpu(load_backend()).usable:
        with pytest.raises(Onnx2TrtError, match="cannot load the engine"):
            build(model)(x=np.zeros(1))


def test_a_gpu_that_does_not_exist():
    with pytest.raises(Onnx2TrtError, match="there is no GPU 99"):
        build(as_model("g (float[2] x) => (y) { y = Neg (x) }")[0], device=99)


def test_saving_spares_the_model(tmp_path):
    onnx.save(as_model("g (float[2] x) => (y) { y = Neg (x) }")[0], path := tmp_path / "m.onnx")
    with pytest.raises(Onnx2TrtError, match="would overwrite"):
        build(path).save(path)
    assert onnx.load(path).graph.node
