"""Each operator against its numpy reference and, where torch is installed, the reference against ATen itself."""

import numpy as np
import pytest
from detectors import check_plugin, normal, uniform

from onnx2trt_py.importer.registry import ATEN, BUILT_IN

X, GRID, TABLE = normal(2, 4, 5, 6), normal(2, 3, 3, 2), normal(6, 3)
BAGS = TABLE, np.int64([5, 1, 1, 0, 2, 4]), np.int64([0, 3, 3, 6])
CALLS = [  # Arrays are fed, and the other arguments are constants.
    ("layer_norm", X, [5, 6], normal(5, 6), uniform(5, 6), 0.1, False),
    ("layer_norm", X, [6], None, None, 1e-5, True),
    ("group_norm", X, 2, normal(4), None, 0.1, False),
    *(("grid_sampler", X, GRID, mode, padding, mode == padding) for mode in range(3) for padding in range(3)),
    ("upsample_bilinear2d", X, [7, 4], False, None),
    ("upsample_bilinear2d", X, None, True, [1.5, 2.0]),
    ("upsample_bicubic2d", X, None, False, [1.5, 2.0]),
    ("upsample_bicubic2d", X, [8, 9], True, None),
    ("adaptive_avg_pool2d", X, [3, 8]),
    ("embedding_bag", *BAGS, False, 0, False, normal(6), True),
    ("embedding_bag", *BAGS, False, 1, False, None, False, 1),
    ("embedding_bag", *BAGS, False, 2),
    ("triu", X, 1),
    ("tril", X > 0, -1),
    ("cumsum", X, -2),
    ("cumsum", X > 0, 1),
    ("roll", X, [1, -2], [1, 3]),
    ("roll", X, [7]),
    ("unfold", X, -2, 2, 2),
    ("atan2", X, normal(6)),
    ("expm1", X / 1e3),
    ("log1p", abs(X)),
]
each_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])


@each_call
def test_arguments_as_inputs(call):
    operator, *arguments = call
    constants = [i for i, item in enumerate(arguments) if not isinstance(item, np.ndarray | None)]
    dynamic = {0: [0]} if operator != "embedding_bag" else False
    check_plugin("ATen", *arguments, domain=ATEN, operator=operator, constants=constants, dynamic=dynamic)


@each_call
def test_reference_against_torch(call):
    torch = pytest.importorskip("torch")
    operator, *arguments = call
    theirs = getattr(torch.ops.aten, operator)(
        *(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments)
    )
    ours = BUILT_IN.find(ATEN, operator, 1).reference(*arguments)
    np.testing.assert_allclose(ours, theirs[0] if operator == "embedding_bag" else theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("layer_norm", [X, normal(6), uniform(6)], {"normalized_shape": [6], "eps": 0.1, "cudnn_enable": 1}),
        ("group_norm", [X, normal(4), uniform(4)], {"num_groups": 2, "eps": 0.1, "cudnn_enabled": 1}),
        ("embedding_bag", BAGS, {"mode": 1, "sparse": 0, "scale_grad_by_freq": 0, "outputs": [True, False, False]}),
        ("unfold", [X], {"dimension": 3, "size": 3, "step": 2}),
        ("cumsum", [X], {"dim": 1}),
        ("index", [X, np.int64([1, 0]), np.int64([[3], [-1]])], {}),
        ("index_put", [TABLE, np.int64([1, 1, 4]), normal(3), True], {"constants": [3]}),
        ("index_put", [TABLE, np.uint8(TABLE > 0), 7.0, False], {"constants": [3]}),
    ],
)
def test_the_older_form(operator, inputs, attributes):
    check_plugin("ATen", *inputs, operator=operator, dynamic=False, **attributes)


def test_an_argument_that_is_not_served_is_refused():
    with pytest.raises(AssertionError, match="does not fit ATen's cumsum"):
        check_plugin("ATen", X, 1, 7, operator="cumsum", constants=[1, 2])
    with pytest.raises(AssertionError, match="cumsum's 'dim' must be known"):
        check_plugin("ATen", X, 1, operator="cumsum")
