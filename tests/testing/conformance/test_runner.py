import dataclasses
import json
import subprocess
import sys

from testing.conformance.jobs import misbehave

from onnx2trt_py.testing.conformance.cases import load_case
from onnx2trt_py.testing.conformance.refusals import Miss, read_refusals, surprises, update_refusals
from onnx2trt_py.testing.conformance.verdicts import Verdict, judge
from onnx2trt_py.testing.conformance.workers import run_isolated


def test_a_crash_or_a_hang_costs_only_its_own_item():
    results = dict(run_isolated(misbehave, ["a", "b", "crash", "c", "hang", "d"], workers=1, timeout=1))
    assert results["a"] == results["b"]
    assert len({results["a"], results["c"], results["d"]}) == 3
    assert (results["hang"].timed_out, results["hang"].stage) == (True, "stage of hang")
    assert (results["crash"].timed_out, results["crash"].last_words) == (False, "exit status 7: famous last words")


def test_verdicts():
    def kind(case):
        return judge(case, lambda stage: None, build=True, gpu=False).kind

    case = load_case("test_add")
    assert kind(case) == "ok"
    assert kind(dataclasses.replace(case, expected={"sum": case.expected["sum"] * 1.002})) == "wrong"
    case.model.graph.node[0].op_type = "Mystery"
    assert kind(case) == "refused"


def test_the_refusal_list(tmp_path):
    path = tmp_path / "refusals.json"
    path.write_text(json.dumps({"fixed": "old", "not_run": "old", "known": "old", "now_wrong": "old"}))
    kinds = {"fixed": "ok", "fine": "ok", "known": "refused", "new": "build", "now_wrong": "wrong"}
    verdicts = {name: Verdict(kind, "why") for name, kind in kinds.items()}
    lines = surprises(verdicts, read_refusals(path), {})
    assert [line.split(":")[0] for line in lines] == ["fixed", "new", "now_wrong"]
    update_refusals(path, verdicts)
    assert read_refusals(path) == {"not_run": "old", "known": "why", "new": "TensorRT builds no engine: why"}


def test_a_known_miss_excuses_only_its_own_mismatch():
    def fails(verdict, miss, gpu=False):
        return bool(surprises({"case": verdict}, {}, {"case": miss}, gpu=gpu))

    everywhere, on_gpu = Miss("noise", ["is 0.1"]), Miss("noise", ["is 0.1"], only_on_gpu=True)
    assert not fails(Verdict("wrong", "y is 0.1"), everywhere)
    assert fails(Verdict("wrong", "y is 0.15"), everywhere)
    assert fails(Verdict("ok"), everywhere)
    assert not fails(Verdict("ok"), on_gpu)
    assert fails(Verdict("wrong", "y is 0.1"), on_gpu)
    assert not fails(Verdict("wrong", "y is 0.1"), on_gpu, gpu=True)


def test_the_command(tmp_path):
    arguments = ["--op", "Add", "-k", "^test_add(_bcast)?$", "--json", tmp_path / "verdicts.json"]
    command = [sys.executable, "-m", "onnx2trt_py.testing.conformance", *arguments]
    assert "node: 2 of 2 ok" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert list(json.loads((tmp_path / "verdicts.json").read_text())) == ["test_add", "test_add_bcast"]
    (tmp_path / "earlier.json").write_text(json.dumps({"test_add": {"kind": "ok"}, "test_add_bcast": {"kind": "hang"}}))
    subprocess.run([*command, "--only-from", tmp_path / "earlier.json"], capture_output=True, check=True)
    assert list(json.loads((tmp_path / "verdicts.json").read_text())) == ["test_add_bcast"]
