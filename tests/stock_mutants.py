"""Makes ONNX's node tests slightly invalid, and lists the mutants that the stock parser gets right and we do not.

    python tests/stock_mutants.py [REGEX]

Both networks run on the CPU evaluator, and the stock parser's must also build.
"""

import json
import logging
import multiprocessing
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import captured_errors, log, logger_of
from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.conformance.cases import load_case, operators_of
from onnx2trt_py.testing.conformance.verdicts import judge
from onnx2trt_py.testing.execution import build_for, run_on_cpu

OTHER_TYPES = {"float32": ["float16", "float64"], "int64": ["int32"], "int32": ["int64"], "float16": ["float32"]}


def seeds(pattern=""):
    """The first and last test of each operator that the stock parser passes."""
    stock = json.loads(Path(__file__).with_name("stock-conformance.json").read_text())
    by_operator = {}
    for name in sorted(name for name, verdict in stock.items() if verdict == "ok" and re.search(pattern, name)):
        if len(operators := operators_of(name)) == 1 and "expanded" not in name:
            by_operator.setdefault(operators[0], []).append(name)
    return [name for names in by_operator.values() for name in dict.fromkeys([names[0], names[-1]])]


def with_weights(case):
    """As in real models, every input but the first is a constant."""
    graph, (first, *others) = case.model.graph, [port.name for port in case.model.graph.input] or [None]
    graph.initializer.extend(numpy_helper.from_array(case.feeds[name], name) for name in others)
    del graph.input[1:]
    return replace(case, feeds={first: case.feeds[first]} if first else {}, rtol=1e-2, atol=1e-2)


def mutations(model):
    """Pairs of a label and a function that edits a copy."""
    node = model.graph.node[0]
    yield "foreign attribute", lambda m: m.graph.node[0].attribute.append(helper.make_attribute("engine", "CUDNN"))
    yield "empty extra input", lambda m: m.graph.node[0].input.append("")
    yield "attributes without types", lambda m: [one.ClearField("type") for one in m.graph.node[0].attribute]
    for domain in ("trt", "com.microsoft"):
        yield f"domain {domain}", lambda m, domain=domain: _move(m, domain)
    for opset in (6, 9, 11, 13, 18, 21):
        yield f"opset {opset}", lambda m, opset=opset: setattr(m.opset_import[0], "version", opset)
    history = [one for one in onnx.defs.get_all_schemas_with_history() if one.name == node.op_type]
    current = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).attributes
    stale = {name: one for schema in history for name, one in schema.attributes.items() if name not in current}
    for name, attribute in stale.items():
        if attribute.default_value.type or name == "consumed_inputs":
            given = attribute.default_value if attribute.default_value.type else helper.make_attribute(name, [0])
            yield f"stale {name}", lambda m, given=given: m.graph.node[0].attribute.append(given)
    for index, attribute in enumerate(node.attribute):
        if attribute.type in (AttributeProto.INT, AttributeProto.FLOAT):
            listed = helper.make_attribute(attribute.name, [helper.get_attribute_value(attribute)])
            yield f"listed {attribute.name}", lambda m, i=index, a=listed: m.graph.node[0].attribute[i].CopyFrom(a)
        if attribute.type == AttributeProto.FLOAT and attribute.f == int(attribute.f):
            whole = helper.make_attribute(attribute.name, int(attribute.f))
            yield f"integer {attribute.name}", lambda m, i=index, a=whole: m.graph.node[0].attribute[i].CopyFrom(a)
    for index, tensor in enumerate(model.graph.initializer):
        array = numpy_helper.to_array(tensor)
        variants = {dtype: array.astype(dtype) for dtype in OTHER_TYPES.get(array.dtype.name, ())}
        variants |= {"a vector" if array.ndim == 0 else "one more axis": array[None]}
        variants |= {"a scalar": array.reshape(())} if array.shape == (1,) else {}
        for label, variant in variants.items():
            changed = numpy_helper.from_array(variant, tensor.name)
            yield f"{tensor.name} as {label}", lambda m, i=index, t=changed: m.graph.initializer[i].CopyFrom(t)


def _move(model, domain):
    model.graph.node[0].domain = domain
    model.opset_import.append(helper.make_opsetid(domain, 1))


def _exit_with_stock_verdict(case):
    trt = load_backend()
    network = new_network(trt)
    parser = trt.OnnxParser(network, logger_of(trt))
    try:
        with captured_errors():
            assert parser.parse(case.model.SerializeToString())
            assert not first_mismatch(run_on_cpu(network, case.feeds), case.expected, rtol=case.rtol, atol=case.atol)
            build_for(network, case.feeds)
    except Exception:
        sys.exit(1)


def stock_is_right(case):
    """In a process of its own, since it crashes on some of these."""
    process = multiprocessing.get_context("fork").Process(target=_exit_with_stock_verdict, args=(case,))
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == 0


def misses(name):
    """For each mutant: None, or what we say where the stock parser is right."""
    case = with_weights(load_case(name))
    for label, mutate in mutations(case.model):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        mutate(model)
        mutant = replace(case, model=model)
        with np.errstate(all="ignore"):
            verdict = judge(mutant, lambda _: None, build=False, gpu=False)
        is_miss = verdict.kind != "ok" and stock_is_right(mutant)
        yield f"{name}, {label}: {verdict.kind}: {verdict.detail}" if is_miss else None


if __name__ == "__main__":
    log.setLevel(logging.CRITICAL)
    results = []
    for seed in seeds(*sys.argv[1:]):
        for miss in misses(seed):
            results.append(miss)
            if miss:
                print(miss, flush=True)
    print(f"{sum(map(bool, results))} misses in {len(results)} mutants")
