from contextlib import ExitStack
from types import ModuleType

import pytest
from helpers import imported
from reproduce import verdict
from reproducers import REPRODUCERS

from onnx2trt_py.backend.quirks import Harm, Quirk
from onnx2trt_py.compiler.builder import refittable
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.model.reader import load_model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.execution import run_on_cpu

ON_LAYERS = [quirk for quirk, case in REPRODUCERS.items() if not case.refittable]
each_quirk = pytest.mark.parametrize("quirk", ON_LAYERS, ids=lambda quirk: quirk.name)


def network_of(quirk, case, *, workaround):
    with quirk.forced(on=workaround), ExitStack() as switches:
        for other in case.hidden_by:
            switches.enter_context(Quirk[other].forced(on=False))
        return imported(case.model())


def package(version, *, rtx):
    """Only the label of a release."""
    module = ModuleType("release")
    vars(module).update({"__version__": version} | ({"ComputeCapability": None} if rtx else {}))
    return module


def test_each_fault_has_a_reproducer():
    assert set(REPRODUCERS) == set(Quirk)


def test_which_releases_get_a_workaround():
    old, new, classic = package("1.6.1.120", rtx=True), package("1.10.0", rtx=True), package("10.3.0", rtx=False)
    assert [Quirk.INT8_CONVOLUTION.affects(one) for one in (old, new, classic)] == [True, False, False]
    assert [Quirk.SCALAR_BIAS.affects(one) for one in (old, new, classic)] == [True, True, False]
    assert [Quirk.FUSED_REDUCTIONS.affects(one) for one in (old, new, classic)] == [True, True, True]


@each_quirk
def test_the_workaround_changes_the_layers_and_not_the_values(quirk):
    case = REPRODUCERS[quirk]
    plain, mended = (network_of(quirk, case, workaround=on) for on in (False, True))
    assert Inventory(plain).fingerprint([]) != Inventory(mended).fingerprint([])
    assert not case.mismatch(run_on_cpu(mended, case.feeds))
    if quirk.harm is Harm.FAILURE:  # This is what classic TensorRT gets.
        assert not case.mismatch(run_on_cpu(plain, case.feeds))


@pytest.mark.parametrize("on", [False, True])
def test_a_trip_count_is_not_left_refittable(on, monkeypatch):
    quirk = Quirk.REFITTABLE_TRIP_COUNT
    network = imported(model := REPRODUCERS[quirk].model())

    def stop(*_):
        raise InterruptedError  # Without the workaround, a build would spoil this process.

    monkeypatch.setattr(refittable, "build_plan", stop)
    with quirk.forced(on=on), pytest.raises(InterruptedError):
        refittable.build_with_note(network, [], Settings(refit=True), load_model(model))
    assert record_of(network).has_refit_marks == on
    assert [network.are_weights_marked_refittable(name) for name in ("turn", "n")] == [on, False]


@pytest.mark.gpu
@each_quirk
def test_the_workaround_works(quirk):
    assert verdict(quirk, REPRODUCERS[quirk], workaround=True) == "is right"
