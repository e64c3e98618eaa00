"""Scripts for TensorRT 8 to 10, on the module that `exec` gives them."""

import gc
import types
import weakref

import numpy as np
import pytest
import tensorrt_rtx
from helpers import Recorder, model_from

from onnx2trt_py import Onnx2TrtError, replace_stock_parser
from onnx2trt_py.backend.api import inputs_of, outputs_of
from onnx2trt_py.engine.gpu import Gpu, find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.legacy import builder as legacy_builder
from onnx2trt_py.legacy import calibrators, serve_old_scripts
from onnx2trt_py.testing.execution import run_on_cpu

PATCHED = "Builder IBuilderConfig INetworkDefinition ILayer ITensor ICudaEngine IExecutionContext"
RANDOM = np.random.default_rng(0)
V, W = (RANDOM.standard_normal((256, 256), np.float32) / 16 for _ in range(2))
X = RANDOM.standard_normal((4, 256), np.float32)
HIDDEN = np.maximum(X @ V, 0)
MODEL = """g (float[4,256] x) => (float[4,256] y) {
    [first] p = MatMul(x, v) [relu] hidden = Relu(p) [second] y = MatMul(hidden, w) }"""
LOGGER = Recorder()


@pytest.fixture
def options():
    """Those of `exec`."""
    return {}


@pytest.fixture
def trt(options):
    classes = {cls: dict(vars(cls)) for cls in (getattr(tensorrt_rtx, name) for name in PATCHED.split())}
    module = types.SimpleNamespace(**vars(tensorrt_rtx))
    with replace_stock_parser(module, **options):
        serve_old_scripts(module)
        yield module
    for cls, members in classes.items():
        for name, member in dict(vars(cls)).items():
            if member is not members.get(name):
                setattr(cls, name, members[name]) if name in members else delattr(cls, name)


class Script:
    def __init__(self, trt, *flags, text=MODEL):
        self.trt, self.builder = trt, trt.Builder(LOGGER)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        if text:
            assert trt.OnnxParser(self.network, LOGGER).parse(model_from(text, v=V, w=W).SerializeToString())
        self.config = self.builder.create_builder_config()
        for flag in flags:
            self.config.set_flag(trt.BuilderFlag[flag])

    def layer(self, name):
        return next(layer for layer in self.network if layer.name == name)

    def built(self):
        """The network that goes to TensorRT."""
        return self.builder._prepared(self.network, self.config)

    def products(self):
        layers = [layer for layer in self.built() if layer.type == self.trt.LayerType.MATRIX_MULTIPLY]
        return [layer.get_output(0).dtype.name for layer in layers]

    def plan(self):
        return self.builder.build_serialized_network(self.network, self.config)

    def run(self, **feeds):
        plan = self.plan()
        assert plan is not None, LOGGER.at("ERROR")
        if find_gpu(tensorrt_rtx).usable:
            return Runner(Plan(tensorrt_rtx, memoryview(plan).cast("B"))).run(feeds)
        return run_on_cpu(self.built(), feeds)


def error(result, expected):
    return np.linalg.norm(result.astype(np.float32) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("flag", "dtype", "least", "most"), [("FP16", "HALF", 1e-4, 3e-3), ("BF16", "BF16", 1e-3, 2e-2)]
)
def test_a_flag_after_the_parse_gives_half_precision(trt, flag, dtype, least, most):
    script = Script(trt, flag)
    assert script.builder.platform_has_fast_fp16 and script.products() == [dtype, dtype]
    y = script.run(x=X)["y"]
    assert y.dtype == np.float32 and least < error(y, HIDDEN @ W) < most


def test_one_network_builds_in_both_precisions(trt):
    script = Script(trt)
    script.config.flags |= 1 << int(trt.BuilderFlag.FP16)
    assert script.config.get_flag(trt.BuilderFlag.FP16) and script.plan().nbytes < V.nbytes + W.nbytes
    script.config.clear_flag(trt.BuilderFlag.FP16)
    assert script.built() is script.network and script.plan().nbytes > V.nbytes + W.nbytes


def test_changes_to_inputs_and_outputs_carry_over(trt):
    script = Script(trt, "FP16")
    network, x, y = script.network, script.network.get_input(0), script.network.get_output(0)
    network.unmark_output(y)
    network.mark_output(hidden := script.layer("relu").get_output(0))
    network.mark_output(y)
    x.name, x.shape, x.dtype, hidden.name, y.dtype = "images", (-1, 256), trt.float16, "features", trt.float16
    profile = script.builder.create_optimization_profile()
    profile.set_shape("images", (1, 256), (2, 256), (4, 256))
    script.config.add_optimization_profile(profile)
    built = script.built()
    assert [(one.name, one.dtype.name, one.shape[0]) for one in (*inputs_of(built), *outputs_of(built))] == [
        ("images", "HALF", -1),
        ("features", "FLOAT", -1),
        ("y", "HALF", -1),
    ]
    results = script.run(images=X[:3].astype(np.float16))
    assert error(results["features"], HIDDEN[:3]) < 3e-3 and error(results["y"], HIDDEN[:3] @ W) < 3e-3


def test_a_size_that_the_import_has_built_in_can_change(trt):
    text = "g (float[2,256] x) => (float[2,256] y) { s = Size(x) n = Cast<to=1>(s) y = Mul(x, n) }"
    script = Script(trt, text=text)
    script.network.get_input(0).shape = X.shape
    np.testing.assert_array_equal(script.run(x=X)["y"], X * X.size)


def add_a_layer(script):
    script.network.mark_output(script.network.add_softmax(script.network.get_output(0)).get_output(0))


def change_a_setting(script):
    (layer := script.layer("relu")).__class__ = script.trt.IActivationLayer
    layer.type = script.trt.ActivationType.TANH


def change_weights(script):
    (layer := script.layer("v")).__class__ = script.trt.IConstantLayer
    layer.weights = W


def skip_a_layer(script):
    script.layer("second").set_input(0, script.layer("first").get_output(0))


def watch_a_tensor(script):
    script.network.mark_debug(script.layer("relu").get_output(0))


EDITS = [add_a_layer, change_a_setting, change_weights, skip_a_layer, watch_a_tensor]


@pytest.mark.parametrize("edit", EDITS)
def test_other_changes_are_refused(trt, edit):
    edit(script := Script(trt, "FP16"))
    with pytest.raises(Onnx2TrtError, match=r"BuilderFlag.FP16.*the script has.*With --fp16,"):
        script.plan()


@pytest.mark.parametrize("options", [{"precision": "fp16"}])
def test_the_advised_option_serves_them(trt):
    add_a_layer(script := Script(trt, "FP16"))
    assert script.built() is script.network and script.products() == ["HALF", "HALF"]


def test_a_network_without_a_model_is_refused(trt):
    script = Script(trt, "FP16", text=None)
    x = script.network.add_input("x", trt.float32, (2, 2))
    script.network.mark_output(script.network.add_softmax(x).get_output(0))
    with pytest.raises(Onnx2TrtError, match="no parser has filled"):
        script.plan()


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}])
def test_a_constraint_keeps_a_node_in_float32(trt):
    script = Script(trt, "FP16", "OBEY_PRECISION_CONSTRAINTS")
    script.layer("first").precision = trt.float16
    script.layer("second").precision = trt.float32
    script.layer("second").set_output_type(0, trt.float32)
    assert script.layer("first").precision == trt.float16 and not script.layer("relu").precision_is_set
    assert script.products() == ["HALF", "FLOAT"]
    script.layer("second").reset_precision()
    script.layer("second").reset_output_type(0)
    assert script.products() == ["HALF", "HALF"]


def test_a_constraint_that_cannot_be_met(trt):
    script = Script(trt, "PREFER_PRECISION_CONSTRAINTS")
    script.layer("first").precision = trt.float16
    assert script.products() == ["FLOAT", "FLOAT"]
    script.config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    with pytest.raises(Onnx2TrtError, match="HALF in layer 'first', which computes in FLOAT"):
        script.plan()


def test_an_identity_that_is_meant_as_a_cast_is_refused(trt):
    script = Script(trt)
    script.network.add_identity(script.network.get_output(0)).set_output_type(0, trt.int32)
    with pytest.raises(Onnx2TrtError, match="asks for INT32"):
        script.plan()


def test_clearing_tf32_gives_float32(trt, monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    script = Script(trt)
    assert error(run_on_cpu(script.built(), {"x": X}, tf32=True)["y"], HIDDEN @ W) > 1e-4
    script.config.clear_flag(trt.BuilderFlag.TF32)
    assert error(run_on_cpu(script.built(), {"x": X}, tf32=True)["y"], HIDDEN @ W) < 2e-6


def test_a_calibrator_feeds_the_quantizer_and_its_cache_serves_again(trt, monkeypatch):
    batches = [RANDOM.standard_normal((4, 256), np.float32) for _ in range(16)]
    if not find_gpu(tensorrt_rtx).usable:  # On a GPU, CUDA copies from the host's addresses too.
        at = {batch.ctypes.data: batch for batch in batches}
        monkeypatch.setattr(calibrators, "download", lambda address, shape, dtype: at[address].reshape(shape))

    class Calibrator(trt.IInt8EntropyCalibrator2):
        def __init__(self, batches, cache=None):
            trt.IInt8EntropyCalibrator2.__init__(self)
            self.batches, self.cache = list(batches), cache

        def get_batch(self, names):
            assert names == ["renamed"]
            return [self.batches.pop().ctypes.data] if self.batches else None

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

    def result(calibrator):
        script = Script(trt, "INT8", text=MODEL.replace("[4,256]", "[n,256]"))
        script.network.get_input(0).name = "renamed"
        profile = script.builder.create_optimization_profile()
        profile.set_shape("renamed", (1, 256), (4, 256), (8, 256))
        script.config.add_optimization_profile(profile)
        script.config.int8_calibrator = calibrator
        return run_on_cpu(script.built(), {"renamed": X})["y"]

    y = result(first := Calibrator(batches, b"what TensorRT would not read either"))
    assert 2e-3 < error(y, HIDDEN @ W) < 3e-2 and not first.batches
    np.testing.assert_array_equal(result(Calibrator([], first.cache)), y)
    assert 2e-3 < error(result(Calibrator([], b"TRT-8601-EntropyCalibration2\nx: 3d000000\n")), HIDDEN @ W) < 3e-2


def test_int8_needs_a_calibrator_or_the_models_own_scales(trt):
    class Calibrator(trt.IInt8EntropyCalibrator2):
        def __init__(self):
            trt.IInt8EntropyCalibrator2.__init__(self)

    script = Script(trt, "INT8")
    script.config.int8_calibrator = Calibrator()
    with pytest.raises(Onnx2TrtError, match="neither a batch nor a cache"):
        script.plan()
    text = """g (float[4,256] x) => (float[4,256] y) <float s = {0.125}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"""
    np.testing.assert_array_equal(Script(trt, "INT8", text=text).run(x=X)["y"], np.rint(X * 8) / 8)


def test_a_gpu_outside_the_portable_set_becomes_the_target(trt, monkeypatch):
    monkeypatch.setattr(legacy_builder, "find_gpu", lambda _: Gpu("H100", needs_own_target=True))
    script, choosing = Script(trt), Script(trt)
    choosing.config.num_compute_capabilities = 1
    choosing.config.set_compute_capability(trt.ComputeCapability.SM86, 0)
    script.built(), choosing.built()
    assert [one.config.get_compute_capability(0).name for one in (script, choosing)] == ["CURRENT", "SM86"]


def test_names_of_release_8_and_none_of_7(trt):
    script = Script(trt)
    script.config.max_workspace_size, script.builder.max_batch_size = 1 << 28, 8
    assert script.config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE) == 1 << 28
    with pytest.raises(AttributeError):
        script.builder.fp16_mode = True


def test_the_notes_keep_no_network_alive(trt):
    script = Script(trt, "FP16")
    script.network.get_output(0).dtype, script.layer("first").precision = trt.float16, trt.float32
    script.built()
    network = weakref.ref(script.network)
    del script
    gc.collect()
    assert network() is None


@pytest.mark.gpu
def test_bindings_by_index(trt):
    torch = pytest.importorskip("torch")
    script = Script(trt, "FP16", text=MODEL.replace("[4,", "[n,"))
    profile = script.builder.create_optimization_profile()
    profile.set_shape("x", (1, 256), (2, 256), (8, 256))
    script.config.add_optimization_profile(profile)
    engine = script.builder.build_engine(script.network, script.config)
    gc.collect()
    assert [(engine.get_binding_index(name), engine.binding_is_input(name)) for name in engine] == [
        (0, True),
        (1, False),
    ]
    assert engine.num_bindings == 2 and engine.get_binding_dtype(1) == trt.float32
    assert engine.get_binding_shape(0) == (-1, 256) and engine.get_profile_shape(0, 0)[2] == (8, 256)
    context = engine.create_execution_context()
    assert context.set_binding_shape(0, X.shape)
    x, stream = torch.from_numpy(X).cuda(), torch.cuda.current_stream().cuda_stream
    for run in (lambda at: context.execute(1, at), lambda at: context.execute_async_v2(at, stream)):
        y = torch.zeros(tuple(context.get_binding_shape(1)), device="cuda")
        torch.cuda.synchronize()
        assert run([x.data_ptr(), y.data_ptr()]) and error(y.cpu().numpy(), HIDDEN @ W) < 3e-3
