"""Fuzzes the wire reader against onnx: `pip install atheris`, then `python fuzz_wire.py -max_total_time=600`."""

import sys
import tempfile
from pathlib import Path

import atheris
import onnx
from onnx import helper
from wire_oracle import assert_same_reading

from onnx2trt_py.model import wire

if __name__ == "__main__":
    # So that short inputs take the same paths as large models.
    wire.SMALL_FIELD_BYTES = wire.SMALL_NODE_BYTES = 4
    for method in (wire.SplitModel._strip, wire.SplitModel._varint, wire.SplitModel.redeem):
        atheris.instrument_func(method)
    tensor = onnx.TensorProto(name="w", data_type=2, dims=[8], raw_data=bytes(8))
    inner = helper.make_graph([], "h", [], [], [tensor])
    node = helper.make_node("If", [], ["y"], t=tensor, ts=[tensor], g=inner, gs=[inner])
    seed = helper.make_model(
        helper.make_graph([node], "g", [], [], [tensor]), functions=[onnx.FunctionProto(node=[node])]
    )
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "seed").write_bytes(seed.SerializeToString())
        atheris.Setup([*sys.argv, corpus], assert_same_reading)
        atheris.Fuzz()
