"""One record serves Python, the commands and refit. These tests fail when they drift apart."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import typer
from helpers import model_from, new_parser

from onnx2trt_py import build
from onnx2trt_py.cli import app, options
from onnx2trt_py.compiler.importing import with_chosen_nodes
from onnx2trt_py.compiler.refit_note import Note
from onnx2trt_py.errors import UsageError
from onnx2trt_py.model.reader import load_model
from onnx2trt_py.settings.record import InRefit, Scope, Settings

MODEL = model_from(
    "g (float[1,32] x) => (y) { [first] a = MatMul (x, w)  [second] y = Relu (a) }", w=np.eye(32, dtype=np.float32)
)
# For each setting that an engine's note holds, a value other than its default.
NOTED = {
    "outputs": ["a"],
    "constants": {"x": np.float32([1, 0.1])},
    "io_types": {"x": np.uint8},
    "precision": "bf16",
    "tf32": False,
    "int64": "keep",
    "fuse": False,
    "barriers": ["first"],
    "respell": ["first"],
    "runtime_checks": True,
    "sparsity": "force",
    "workspace": "64M",
    "optimization_level": 0,
    "profiling_verbosity": "detailed",
    "input_formats": "fp16:chw",
    "output_formats": ["chw"],
    "compute_capabilities": "86,120",
    "refit": True,
    "strip_weights": True,
    "version_compatible": True,
    "exclude_lean_runtime": True,
    "dla_core": 0,
    "allow_gpu_fallback": True,
}


def refitted(settings, given=None):
    model = load_model(MODEL)
    note = Note.read("name" + str(Note.of(with_chosen_nodes(model, settings), model)))
    return note.applied_to(given or Settings(), model)


def test_every_flag_of_build_has_a_keyword_and_every_keyword_a_flag():
    flags = {one.name: one.opts[0] for one in typer.main.get_command(app).load("build").params}
    own = {flag for name, flag in flags.items() if name not in options.FLAGS}
    # The files, the report, and trtexec's own meanings for shapes and types.
    assert own == {"model", "--output", "--json", "--verbose", "--maxShapes", "--profile"}
    keywords = {options.FLAGS[name].keyword for name in flags if name in options.FLAGS}
    assert keywords == set(Settings.keywords(Scope.BUILD)) - {"shapes", "copy_weights"}


def test_every_keyword_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    assert [name for name in Settings.keywords(Scope.BUILD) if f"`{name}`" not in page] == []


def test_every_noted_setting_reaches_a_refit():
    assert set(Settings.names(InRefit.NOTED)) == NOTED.keys()
    built = Settings.of(NOTED)
    again = refitted(built)
    for name in NOTED.keys() - {"constants"}:
        assert getattr(again, name) == getattr(built, name) != getattr(Settings(), name), name
    assert again.constants["x"].astype(np.float32).tolist() == built.constants["x"].tolist()


def test_every_other_setting_that_is_no_file_or_machine_reaches_a_refit():
    assert Settings.names(InRefit.SETTLED) == [
        "keep_fp32",
        "samples",
        "save_scales",
        "max_error",
        "kept",
        "ranges_measured",
    ]
    assert Settings.names(InRefit.SHOWN) == [
        "seed_input",
        "state",
        "profiles",
        "input_shapes",
        "state_layout",
        "trusts_maxima",
    ]
    assert list(refitted(Settings(precision="fp16", keep_fp32="sec*")).kept) == ["second"]
    overflowing = Settings(precision="fp16", samples={"x": np.full((1, 32), 9e4, np.float32)})
    assert "first" in refitted(overflowing).kept


def test_a_refit_takes_the_rest_as_given():
    given = Settings(converters="mine.py", device=1, timing_cache="cache", precision="bf16")
    again = refitted(Settings(precision="fp16"), given)
    assert (again.converters, again.device, again.timing_cache) == (("mine.py",), 1, Path("cache"))
    assert again.precision == "fp16"


def test_what_is_too_long_for_the_note_must_be_given_again():
    built = Settings(constants={"x": np.arange(999.0)})
    with pytest.raises(UsageError, match="built with --constant"):
        refitted(built)
    assert refitted(built, built).constants["x"].size == 999


def test_the_record_is_frozen_and_can_be_pickled():
    settings = Settings.of(NOTED | {"max_shapes": [{"n": 4}, "x:8x3"]})
    assert repr(pickle.loads(pickle.dumps(settings))) == repr(settings)
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.refit = False


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"worksapce": 1}, TypeError, "'workspace'"),
        ({"kept": {}}, TypeError, "unexpected keyword"),
        ({"outputs": [1]}, TypeError, "outputs takes names"),
        ({"constants": ["x"]}, TypeError, "constants takes a dictionary"),
        ({"constants": {0: 1}}, TypeError, "constants takes a dictionary"),
        ({"constants": {"x": [[1], []]}}, ValueError, "constants takes .* 'x' has"),
        ({"io_types": {"x": 3}}, ValueError, "io_types takes .* 'x' has 3"),
        ({"calibration_table": {"x": "a"}}, ValueError, "calibration_table takes .* 'x' has 'a'"),
        ({"tf32": "false"}, TypeError, "tf32 takes True or False"),
        ({"max_error": "1e-2"}, TypeError, "max_error takes a number"),
        ({"dla_core": "0"}, TypeError, "dla_core takes the number"),
        ({"optimization_level": 9}, ValueError, "optimization_level must be one of"),
        ({"device": "gpu"}, ValueError, "number of a GPU"),
        ({"max_error": 0.1}, ValueError, "needs samples"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        build(MODEL, **keywords)


def test_the_parser_takes_no_keyword_of_the_builder():
    with pytest.raises(TypeError, match="workspace"):
        new_parser(workspace=1)
