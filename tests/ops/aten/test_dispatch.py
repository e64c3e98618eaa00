"""An ATen node is served, or refused, by its `operator`."""

import numpy as np
import pytest

from onnx2trt_py import converter
from onnx2trt_py.testing import check_node

ATEN = "org.pytorch.aten"
X = np.float32([[1, -2], [3, 4]])


@converter("neg", domain=ATEN, register=False, reference=lambda x: np.negative(x))
def negate(ctx, x):
    return -x


@pytest.mark.parametrize("domain", ["", ATEN])
def test_a_converter_serves_one_operator(domain):
    settings = {"domain": domain, "converters": [negate], "build": False, "overload_name": ""}
    (y,) = check_node("ATen", X, operator="neg", **settings)
    assert y.tolist() == [[-1, 2], [-3, -4]]
    with pytest.raises(AssertionError, match="ATen operator 'digamma'"):
        check_node("ATen", X, operator="digamma", **settings)


@pytest.mark.parametrize("domain", ["", ATEN])
def test_a_converter_for_all_gets_the_rest(domain):
    @converter("ATen", domain=domain, register=False)
    def any_operator(ctx, x, **attributes):
        return x * len(attributes["operator"])

    settings = {"domain": domain, "converters": [negate, any_operator], "build": False}
    check_node("ATen", X, operator="neg", expected=-X, **settings)
    check_node("ATen", X, operator="triu", expected=X * 4, **settings)


def test_inspect_names_each_operator(cli, save):
    save("""<ir_version: 8, opset_import: ["": 13]> g (float[2] x) => (float[2] z) {
        y = ATen<operator = "digamma">(x)  z = ATen<operator = "polygamma", n = 2>(y) }""")
    first, second = cli("inspect m.onnx --json", status=1)["problems"]
    assert "'digamma'" in first["cause"]
    assert "'polygamma'" in second["cause"]
    assert f"converter('digamma', domain='{ATEN}')\ndef digamma(ctx, x0):" in first["skeleton"]
    assert "def polygamma(ctx, x0, *, n: int):" in second["skeleton"]
