"""The manual's code and commands run, as far as this machine's GPU allows, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from onnx2trt_py import Onnx2TrtError, build
from onnx2trt_py.cli import app
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.importer.registry import USER
from onnx2trt_py.model.proto import read_proto

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RUN = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in ("api", "engines", "pytorch", "runtime-checks", "self-check", "testing", "troubleshooting")
    ),
]


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", RUN)
def test_the_code_runs(page, trt, tmp_path, monkeypatch):
    if "pytorch" in page and not (find_spec("torch") and find_spec("onnxscript")):
        pytest.skip("needs torch and onnxscript")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(USER, "_table", {})
    Path("examples").symlink_to(ROOT / "examples")
    onnx.save(read_proto(ROOT / "examples/classifier.onnxtxt"), "model.onnx")
    blocks, names = re.findall(r"```(python|sh)\n(.*?)```", read(ROOT / page), re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "sh":
            for script in re.findall(r"^python (\w+\.py)$", code, re.MULTILINE):
                subprocess.run([sys.executable, script], check=True)
            for command in re.findall(r"^onnx2trt-py (.*)", code, re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(command, comments=True), catch_exceptions=False)
                assert result.exit_code == 0, result.output
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            try:
                exec(code, names)
            except Onnx2TrtError as error:
                if str(error) != f"cannot load the engine: {find_gpu(trt).problem}":
                    raise


@pytest.mark.gpu
def test_the_loader_for_ones_own_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine, names = build(ROOT / "examples/classifier.onnxtxt", max_shapes={"batch": 8}), {}
    engine.save("model.engine")
    exec(re.search(r"```python\n(.*?)```", read(ROOT / "docs/own-runtime.md"), re.DOTALL)[1], names)
    feeds = {"image": np.random.default_rng(0).random((3, 1, 8, 8), np.float32)}
    np.testing.assert_array_equal(names["run"]("model.engine", feeds)["scores"], engine(feeds)["scores"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "code", read(page), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in read(PAGES[0])] == []
