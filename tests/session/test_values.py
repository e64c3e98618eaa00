import numpy as np
import onnxruntime
import pytest
from helpers import model_from
from numpy.testing import assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from onnx2trt_py import InferenceSession, OrtValue

GROWS = (
    "g (float[p] past, float[1] x) => (float[t] present, float[1] y) { present = Concat<axis=0>(past, x) y = Neg(x) }"
)
places = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@places
def test_an_ortvalue_describes_itself_as_onnxruntimes_does(place):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    ours, theirs = (
        OrtValue.ortvalue_from_numpy(array.T, place),
        onnxruntime.OrtValue.ortvalue_from_numpy(array.T.copy()),
    )
    for method in ("shape", "data_type", "element_type", "is_tensor", "has_value"):
        assert getattr(ours, method)() == getattr(theirs, method)()
    assert ours.device_name() == place
    assert_array_equal(ours.numpy(), array.T, strict=True)
    ours.update_inplace(-array.T)
    assert_array_equal(ours.numpy(), -array.T)
    with pytest.raises(InvalidArgument, match=r"int32\[3, 2\], not int32\[2, 3\]"):
        ours.update_inplace(array)


@places
def test_an_output_is_bound_as_the_next_input(device, place):
    session = InferenceSession(model_from(GROWS), device=device)
    binding, past = session.io_binding(), OrtValue.ortvalue_from_shape_and_type([0], np.float32, place)
    for step in range(6):
        binding.bind_ortvalue_input("past", past)
        binding.bind_cpu_input("x", np.float32([step]))
        binding.bind_output("y")
        binding.bind_output("present", place)
        session.run_with_iobinding(binding)
        y, past = binding.get_outputs()
        assert (y.device_name(), past.device_name()) == ("cpu", place)
    assert [x.tolist() for x in binding.copy_outputs_to_cpu()] == [[-5], [0, 1, 2, 3, 4, 5]]


@places
@pytest.mark.parametrize(("name", "dtype"), [("int64", np.int64), ("double", np.float64), ("bool", np.bool_)])
def test_the_callers_own_memory(device, place, name, dtype):
    model = model_from(f"g ({name}[n] x) => ({name}[m] y) {{ y = Concat<axis=0>(x, x) }}")
    session = InferenceSession(model, device=device)
    x = OrtValue.ortvalue_from_numpy(np.array([1, 0], dtype), place)
    y = OrtValue.ortvalue_from_shape_and_type([4], dtype, place)
    binding = session.io_binding()
    binding.bind_input("x", place, 0, dtype, [2], x.data_ptr())
    binding.bind_output("y", place, 0, y.element_type(), [4], y.data_ptr())
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert y.numpy().tolist() == [1, 0, 1, 0]
    binding.bind_output("y", place, 0, dtype, [3], y.data_ptr())
    with pytest.raises(InvalidArgument, match=r"\[3\], not .*\[4\]"):
        session.run_with_iobinding(binding)


@places
def test_a_size_that_depends_on_data(device, place):
    session = InferenceSession(model_from("g (float[4] x) => (int64[1, k] y) { y = NonZero(x) }"), device=device)
    binding = session.io_binding()
    binding.bind_output("y", place)
    for x in np.float32([[0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]]):
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(x, place))
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], np.nonzero(x))


def test_onnxruntimes_own_values_serve_too(device):
    session, wrap = InferenceSession(model_from(GROWS), device=device), onnxruntime.OrtValue.ortvalue_from_numpy
    feeds = {"past": wrap(np.float32([1])), "x": OrtValue.ortvalue_from_numpy(np.float32([2]))}
    assert session.run_with_ort_values(["present"], feeds)[0].numpy().tolist() == [1, 2]
    binding, y = session.io_binding(), np.zeros(1, np.float32)
    for name, value in feeds.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("y", wrap(y))
    session.run_with_iobinding(binding)
    assert y == -2


@pytest.mark.gpu
def test_torchs_tensors():
    torch = pytest.importorskip("torch")
    session = InferenceSession(model_from(GROWS))
    binding = session.io_binding()
    for step in range(1, 5):
        past, x = torch.arange(step, device="cuda").float(), torch.full((1,), 7.0, device="cuda")
        for name, tensor in (("past", past), ("x", x)):
            binding.bind_input(name, "cuda", 0, np.float32, tensor.shape, tensor.data_ptr())
        binding.bind_output("present", "cuda")
        session.run_with_iobinding(binding)
        assert torch.equal(torch.as_tensor(binding.get_outputs()[0], device="cuda"), torch.cat([past, x]))
